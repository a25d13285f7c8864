"""With real weights, a drafter gains as many tokens a step as it does in a reference loop.

The loop replays the text that the server wrote, so rounding cannot make the two part ways.
"""

import functools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest
import torch
import transformers
from transformers.generation.candidate_generator import PromptLookupCandidateGenerator

from support.parity import Reference, complete
from support.programs import LARGER_MODEL, ROOT, real_model_folder
from support.server import DEVICE, Server
from support.trained_dflash import TrainedHead

needs_gpu = pytest.mark.skipif(
    DEVICE != "cuda", reason="too slow on a CPU; set SAILFIN_TEST_DEVICE=cuda"
)

CLIENTS = 32
NEW_TOKENS = 192 if DEVICE == "cuda" else 24
TRAINING_STEPS = 800
LOOKUP_DRAFTS, MODEL_DRAFTS = 7, 5
# Of the reference's accepted drafts. Rounding turns a few near ties the other way.
TOLERANCE = 0.02
MOST_LOST_TO_FP8 = 0.02
# A drafter that did worse would match the reference for want of anything to accept.
LEAST_TOKENS_PER_STEP = 1.3

QUESTIONS = [
    f"{verb} {form} about {{}}."
    for verb in ("Write", "Give me", "I need", "Please compose")
    for form in (
        *("a short story", "an essay", "five facts", "a poem"),
        *("a quiz", "an email to a friend", "a lesson for a child", "a Python program"),
    )
]
TRAINING_TOPICS = """
    rivers bread glaciers chess music trains bees cotton maps clocks deserts libraries football
    coffee bridges vaccines whales money forests robots stars paper winter islands painting salt
    airplanes gardens electricity castles sleep languages elections horses rain computers theatre
    rice mountains photography ships medicine cities fire spiders schools glass friendship
"""
TOPICS = ["the tide", "compilers", "volcanoes", "jazz", "bicycles", "owls", "cheese", "the moon"]
COPIED_FILES = sorted((ROOT / "bench/speed").glob("*_rows.py"))


class Reply(NamedTuple):
    tokens: list
    prompt_length: int


class Run(NamedTuple):
    replies: list
    steps: int

    @property
    def gained(self):
        """The first token of a reply comes from its prefill."""
        return sum(len(reply.tokens) - reply.prompt_length - 1 for reply in self.replies)

    @property
    def accepted(self):
        return self.gained - self.steps

    def __str__(self):
        return f"{self.gained / self.steps:.3f} tokens a step over {self.gained}"


@functools.cache
def tokenizer():
    """Both models have it."""
    return transformers.AutoTokenizer.from_pretrained(real_model_folder())


def chats(messages):
    turns = [[{"role": "user", "content": message}] for message in messages]
    return tokenizer().apply_chat_template(turns, add_generation_prompt=True)["input_ids"]


def questions(topics):
    return chats(question.format(topic) for question in QUESTIONS for topic in topics)


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype="float32").to(DEVICE)


def serve(target, drafter, *flags):
    limits = ["--max-model-len", 1024, "--max-num-seqs", CLIENTS]
    limits += ["--block-size", 16, "--num-gpu-blocks-override", 1024]
    config = json.dumps({**drafter, "enable_adaptive_verification": False}) if drafter else "none"
    flags = ["--device", DEVICE, "--dtype", "bfloat16", "--speculative-config", config, *flags]
    return Server(target, *limits, *flags)


def answer(server, prompts, temperature=0):
    def ask(seed, prompt):
        fields = {"max_tokens": NEW_TOKENS, "temperature": temperature, "seed": seed}
        reply = server.post("/v1/completions", prompt=prompt, return_token_ids=True, **fields)
        return Reply(prompt + reply["choices"][0]["token_ids"], len(prompt))

    with ThreadPoolExecutor(CLIENTS) as clients:
        return list(clients.map(ask, range(len(prompts)), prompts))


def run(server, prompts, temperature=0):
    before = server.draft_counter("steps")
    replies = answer(server, prompts, temperature)
    server.wait_for(running=0)
    return Run(replies, server.draft_counter("steps") - before)


def reference_steps(reply, drafts_after):
    """`drafts_after` gives the drafts that follow the token at a position."""
    steps, position = 0, reply.prompt_length
    while position < len(reply.tokens) - 1:
        for draft, token in zip(drafts_after(position), reply.tokens[position + 1 :], strict=False):
            if draft != token:
                break
            position += 1
        position += 1
        steps += 1
    return steps


def compare(target, drafter, prompts, reference_drafter):
    """Checks parity, and returns the server's run and that of the reference on the same text."""
    with serve(target, drafter) as server:
        ours = run(server, prompts)
        accepted = server.draft_counter("accepted_tokens")
        some = prompts[:: -(-len(prompts) // 16)]
        scored = complete(server, some, NEW_TOKENS // 3, temperature=0.5)[0]
        assert server.draft_counter("accepted_tokens") > accepted
    steps = sum(reference_steps(reply, reference_drafter(reply)) for reply in ours.replies)
    reference = Run(ours.replies, steps)
    print(f"Sailfin: {ours}. Reference: {reference}")
    Reference(target, "bfloat16", DEVICE).check(scored)
    assert ours.gained / ours.steps > LEAST_TOKENS_PER_STEP
    return ours, reference


def check_fp8_loses_little(target, drafter):
    """Both write the same text, so that its luck cancels out."""
    runs = []
    for quantization in ("none", "fp8"):
        with serve(target, {**drafter, "quantization": quantization}, "--deterministic") as server:
            runs.append([run(server, questions(TOPICS), heat) for heat in (0, 0.7)])
            assert ("drafter's layers quantized" in server.log) == (quantization == "fp8")
    for wide, narrow in zip(*runs, strict=True):
        print(f"16 bits: {wide}. FP8: {narrow}, {narrow.accepted / wide.accepted:.2%} as many")
    for wide, narrow in zip(*runs, strict=True):
        assert narrow.replies == wide.replies
        assert narrow.accepted > (1 - MOST_LOST_TO_FP8) * wide.accepted


@pytest.fixture(scope="module")
def larger():
    """On a CPU, the small model drafts for itself."""
    return real_model_folder(LARGER_MODEL) if DEVICE == "cuda" else real_model_folder()


@needs_gpu
def test_lookup_accepts_as_much_as_that_of_transformers(larger):
    longest_match = 16
    finder = PromptLookupCandidateGenerator(
        num_output_tokens=LOOKUP_DRAFTS, max_matching_ngram_size=longest_match, max_length=10**6
    )

    def reference_drafter(reply):
        text = torch.tensor([reply.tokens])
        return lambda at: finder.get_candidates(text[:, : at + 1])[0][0, at + 1 :].tolist()

    drafter = {"method": "ngram", "num_speculative_tokens": LOOKUP_DRAFTS}
    drafter |= {"prompt_lookup_min": 1, "prompt_lookup_max": longest_match}
    files = [path.read_text()[: 6 * NEW_TOKENS] for path in COPIED_FILES]
    prompts = chats(f"```python\n{text}\n```\n\nPrint this code again." for text in files)
    prompts += questions(TOPICS[:1])
    ours, reference = compare(larger, drafter, prompts, reference_drafter)
    # Among equal matches we take the latest, and transformers the first.
    assert ours.accepted > (1 - TOLERANCE) * reference.accepted


@pytest.fixture(scope="module")
def draft_model():
    return {"model": str(real_model_folder()), "num_speculative_tokens": MODEL_DRAFTS}


def test_a_draft_model_accepts_as_much_as_in_transformers(larger, draft_model):
    model = load(draft_model["model"])

    @torch.no_grad()
    def reference_drafter(reply):
        # As long as the drafts are right, the drafter reads the text itself.
        logits = model(torch.tensor([reply.tokens], device=DEVICE), use_cache=False).logits
        best = logits[0].argmax(-1).tolist()
        return lambda at: best[at : at + MODEL_DRAFTS]

    drafter = {**draft_model, "quantization": "none"}
    prompts = questions(TOPICS[:3])[: None if DEVICE == "cuda" else 2]
    ours, reference = compare(larger, drafter, prompts, reference_drafter)
    assert ours.accepted == pytest.approx(reference.accepted, rel=TOLERANCE)


@needs_gpu
def test_a_draft_model_loses_little_in_fp8(larger, draft_model):
    check_fp8_loses_little(larger, draft_model)


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    with serve(real_model_folder(), None) as server:
        replies = answer(server, questions(TRAINING_TOPICS.split()))
    trained = TrainedHead(load(real_model_folder()), replies, TRAINING_STEPS)
    return trained, {"model": str(trained.save(tmp_path_factory.mktemp("head")))}


@needs_gpu
def test_a_trained_head_accepts_as_much_as_in_dflash(head):
    trained, drafter = head

    def reference_drafter(reply):
        drafts = trained.drafts(reply)
        return lambda at: drafts[at - reply.prompt_length]

    drafter = {**drafter, "quantization": "none"}
    prompts = questions(TOPICS[:3])
    ours, reference = compare(real_model_folder(), drafter, prompts, reference_drafter)
    assert ours.accepted == pytest.approx(reference.accepted, rel=TOLERANCE)


@needs_gpu
def test_a_trained_head_loses_little_in_fp8(head):
    check_fp8_loses_little(real_model_folder(), head[1])
