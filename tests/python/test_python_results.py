"""What the package returns, against transformers and against the server."""

import json
import re

import pytest
import torch
import transformers
from sailfin import LLM, SamplingParams, StructuredOutputsParams

from python.scripts import TINY_KEYWORDS
from support.checkpoints import RECIPES, VOCAB_SIZE, write_checkpoint
from support.parity import Reference, Scored, random_prompts
from support.server import DEVICE, TINY, Server

GREEDY = SamplingParams(temperature=0, max_tokens=6)
HELLO = [{"role": "user", "content": "Héllo"}]
BEGUN = [*HELLO, {"role": "assistant", "content": "Well,"}]
TOOLS = [{"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}]
TEMPLATE = "{{ bos_token }}{{ tools | tojson }}{{ mood }}{{ messages[0].content }}"


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(RECIPES["llama3"], tmp_path_factory.mktemp("llama3"))


@pytest.fixture(scope="module")
def server(model):
    # If this process has ASan preloaded, the program has its own.
    with Server(model, *TINY, env={"LD_PRELOAD": ""}) as running:
        yield running


@pytest.fixture(scope="module")
def tokenizer(model):
    return transformers.AutoTokenizer.from_pretrained(model)


def test_greedy_tokens_and_logprobs_are_those_of_transformers(checkpoint):
    dtype = "float32" if DEVICE == "cpu" else "bfloat16"
    prompts = random_prompts(0, [1, 7, 40], VOCAB_SIZE)
    params = SamplingParams(temperature=0, ignore_eos=True, logprobs=3, prompt_logprobs=2)
    with LLM(
        checkpoint, device=DEVICE, dtype=getattr(torch, dtype), num_gpu_blocks_override=32
    ) as llm:
        results = llm.generate([{"prompt_token_ids": prompt} for prompt in prompts], params)

    reference = Reference(checkpoint, dtype)
    scored = []
    for prompt, result in zip(prompts, results, strict=True):
        (reply,) = result.outputs
        assert (result.prompt, result.prompt_token_ids, result.finished) == (None, prompt, True)
        assert (len(reply.token_ids), reply.finish_reason, reply.text) == (16, "length", "")
        chosen = [row[token] for token, row in zip(reply.token_ids, reply.logprobs, strict=True)]
        assert {entry.rank for entry in chosen} == {1}
        assert reply.cumulative_logprob == pytest.approx(sum(entry.logprob for entry in chosen))
        first, *rows = [*result.prompt_logprobs, *reply.logprobs]
        assert first is None
        values = [{token: entry.logprob for token, entry in row.items()} for row in rows]
        scored.append(Scored(prompt + reply.token_ids, len(prompt), values))
        if dtype == "float32":
            expected = reference.models[dtype].generate(
                torch.tensor([prompt]), do_sample=False, max_new_tokens=16, eos_token_id=None
            )
            assert prompt + reply.token_ids == expected[0].tolist()
    reference.check(scored)


def test_the_models_defaults_apply_only_without_sampling_params(checkpoint):
    advice = {"top_k": 1, "temperature": 0.5, "max_new_tokens": 5, "eos_token_id": []}
    (checkpoint / "generation_config.json").write_text(json.dumps(advice))
    keywords = {"device": DEVICE, "num_gpu_blocks_override": 32}
    with LLM(checkpoint, override_generation_config={"min_p": 0.25}, **keywords) as llm:
        expected = SamplingParams(top_k=1, temperature=0.5, max_tokens=5, min_p=0.25)
        assert llm.get_default_sampling_params() == expected
        (advised,) = llm.generate([1, 2, 3])
        (greedy,) = llm.generate([1, 2, 3], SamplingParams(temperature=0, max_tokens=5))
        assert advised.outputs == greedy.outputs
        (plain,) = llm.generate([1, 2, 3], SamplingParams(n=8, seed=0))
        assert len({tuple(reply.token_ids) for reply in plain.outputs}) > 1
    with LLM(checkpoint, generation_config="vllm", **keywords) as llm:
        assert llm.get_default_sampling_params() == SamplingParams()


@pytest.mark.parametrize(
    "fields",
    [
        {"n": 3, "temperature": 0.7, "top_p": 0.9, "top_k": 50, "min_p": 0.01},
        {"logit_bias": {40: 100, 41: 99}, "presence_penalty": 1.5, "frequency_penalty": 1},
        {"allowed_token_ids": [40, 41, 42], "repetition_penalty": 3, "bad_words": ["8"]},
        {"allowed_token_ids": [40, 41], "stop": ["89"], "include_stop_str_in_output": True},
        {"logit_bias": {40: 100}, "stop_token_ids": [40], "min_tokens": 3},
        {"logit_bias": {2: 100}},
        {"logit_bias": {2: 100}, "ignore_eos": True, "skip_special_tokens": False},
    ],
)
def test_a_completion_is_the_servers(llm, server, fields):
    fields = {"seed": 1, "max_tokens": 12, **fields}
    (result,) = llm.generate("Once upon a time", SamplingParams(**fields))
    reply = server.post(
        "/v1/completions", prompt="Once upon a time", return_token_ids=True, **fields
    )
    keys = ("index", "text", "token_ids", "finish_reason", "stop_reason")
    assert [[getattr(choice, key) for key in keys] for choice in result.outputs] == [
        [choice[key] for key in keys] for choice in reply["choices"]
    ]
    assert result.prompt == "Once upon a time"
    assert result.prompt_token_ids == reply["choices"][0]["prompt_token_ids"]
    assert result.prompt_logprobs is result.outputs[0].logprobs is None


def test_prompt_logprobs_are_the_servers(llm, server):
    (result,) = llm.generate("One two three", SamplingParams(prompt_logprobs=2))
    reply = server.post("/v1/completions", prompt="One two three", prompt_logprobs=2)
    given = [row and {str(k): vars(v) for k, v in row.items()} for row in result.prompt_logprobs]
    assert given == reply["choices"][0]["prompt_logprobs"]


def test_a_chat_is_the_servers(llm, server):
    (result,) = llm.chat(HELLO, GREEDY)
    reply = server.post("/v1/chat/completions", messages=HELLO, temperature=0, max_tokens=6)
    assert result.outputs[0].text == reply["choices"][0]["message"]["content"]
    assert "".join(piece.text for piece in llm.stream_chat(HELLO, GREEDY)) == result.outputs[0].text


@pytest.mark.parametrize(
    ("messages", "settings", "variables"),
    [
        (HELLO, {"add_generation_prompt": True}, {}),
        (BEGUN, {"add_generation_prompt": False, "continue_final_message": True}, {}),
        (HELLO, {"chat_template": TEMPLATE, "tools": TOOLS}, {"mood": "calm"}),
    ],
)
def test_chat_prompts_are_those_of_transformers(llm, tokenizer, messages, settings, variables):
    text = tokenizer.apply_chat_template(messages, tokenize=False, **settings, **variables)
    tokens = tokenizer.encode(text, add_special_tokens=False)
    results = llm.chat([messages] * 2, GREEDY, chat_template_kwargs=variables, **settings)
    assert [(result.prompt, result.prompt_token_ids) for result in results] == [(text, tokens)] * 2
    render = llm.get_tokenizer().apply_chat_template
    assert render(messages, tokenize=False, **settings, **variables) == text
    assert render(messages, **settings, **variables) == tokens


def test_a_chat_is_fitted_to_its_template(llm):
    refusal = {"role": "assistant", "content": None, "refusal": "No."}
    sent = [{"role": "developer", "content": "Be brief."}, *HELLO, refusal, *HELLO]
    (result,) = llm.chat(sent, GREEDY)
    assert result.prompt.startswith("<|im_start|>system\nBe brief.<|im_end|>")
    assert "assistant\nNo.<|im_end|>" in result.prompt
    cut = {"truncate_prompt_tokens": 3, "truncation_side": "right"}
    (short,) = llm.chat(sent, GREEDY, tokenization_kwargs=cut)
    assert short.prompt_token_ids == result.prompt_token_ids[:3]


def test_the_tokenizer_is_that_of_transformers(llm, tokenizer):
    own = llm.get_tokenizer()
    tokens = tokenizer.encode(text := "naïve \0 🐟<|im_end|>")
    assert own.encode(text) == tokens
    for skips in (False, True):
        assert own.decode(tokens, skips) == tokenizer.decode(tokens, skip_special_tokens=skips)
    assert own.decode(torch.tensor(tokens)[0]) == tokenizer.decode(tokens[0])
    for name in ("bos_token", "bos_token_id", "eos_token", "eos_token_id", "chat_template"):
        assert getattr(own, name) == getattr(tokenizer, name)


def test_each_prompt_gets_its_own_params_and_place(llm):
    prompts = ["a", {"prompt": "b"}, [5, 6], {"prompt_token_ids": torch.tensor([7]), "prompt": "c"}]
    params = [SamplingParams(max_tokens=count, ignore_eos=True) for count in (9, 1, 5, 2)]
    results = llm.generate(prompts, params, priority=[3, 2, 1, 0])
    assert [len(result.outputs[0].token_ids) for result in results] == [9, 1, 5, 2]
    assert [result.prompt for result in results] == ["a", "b", None, "c"]
    assert [result.prompt_token_ids for result in results[2:]] == [[5, 6], [7]]
    ids = [int(result.request_id) for result in results]
    assert ids == list(range(ids[0], ids[0] + 4))
    assert llm.generate([]) == llm.chat([]) == []


def test_a_stream_adds_up_to_the_whole(llm):
    params = SamplingParams(n=2, seed=3, max_tokens=40, logprobs=1, ignore_eos=True)
    (whole,) = llm.generate("Hi", params)
    stream = list(llm.stream("Hi", params))
    for reply in whole.outputs:
        *earlier, last = pieces = [piece for piece in stream if piece.index == reply.index]
        assert "".join(piece.text for piece in pieces) == reply.text
        assert [token for piece in pieces for token in piece.token_ids] == reply.token_ids
        assert [row for piece in pieces for row in piece.logprobs] == reply.logprobs
        assert last.cumulative_logprob == pytest.approx(reply.cumulative_logprob)
        assert last.finish_reason == "length" and not any(piece.finished() for piece in earlier)


@pytest.mark.parametrize(
    ("constraint", "pattern"),
    [
        ({"choice": ["yes", "no"]}, "yes|no"),
        ({"regex": "[0-9]{3}"}, "[0-9]{3}"),
        ({"grammar": 'root ::= "a" ("b" | "c")'}, "a[bc]"),
        ({"json": {"enum": [12, "x"]}}, '12|"x"'),
    ],
)
def test_a_reply_keeps_to_its_constraint(llm, constraint, pattern):
    params = SamplingParams(structured_outputs=StructuredOutputsParams(**constraint))
    assert re.fullmatch(pattern, llm.generate("Hi", params)[0].outputs[0].text)


def test_the_context_ends_a_reply_that_asks_for_more(model):
    with LLM(model, max_model_len=48, **TINY_KEYWORDS) as llm:
        for limit in (None, 8192):
            (result,) = llm.generate([5] * 8, SamplingParams(max_tokens=limit, ignore_eos=True))
            (reply,) = result.outputs
            assert (len(reply.token_ids), reply.finish_reason) == (40, "length")
        with pytest.raises(ValueError, match="prompt 1: .* too long: 60 tokens"):
            llm.generate([[5], [5] * 60])
        (cut,) = llm.generate(list(range(60)), tokenization_kwargs={"truncate_prompt_tokens": 3})
        assert cut.prompt_token_ids == [57, 58, 59]


def test_cached_tokens_follow_the_salt_and_a_reset(llm):
    def cached(**salt):
        prompt = {"prompt_token_ids": list(range(100, 140)), **salt}
        return llm.generate(prompt, GREEDY)[0].num_cached_tokens

    assert [cached(), cached(), cached(cache_salt="other")] == [0, 32, 0]
    assert llm.reset_prefix_cache()
    assert cached() == 0


def test_without_detokenize_there_is_no_text(llm):
    (reply,) = llm.generate("Hi", SamplingParams(detokenize=False, logprobs=0))[0].outputs
    assert reply.token_ids and reply.text == ""
    assert {entry.decoded_token for row in reply.logprobs for entry in row.values()} == {None}


def test_top_p_of_zero_takes_the_likeliest_token(llm):
    params = [SamplingParams(temperature=0), SamplingParams(temperature=2, top_p=0)]
    greedy, narrowest = llm.generate(["Hello"] * 2, params)
    assert greedy.outputs[0].token_ids == narrowest.outputs[0].token_ids


def test_a_prompt_beyond_the_context_gets_the_servers_words(llm):
    with pytest.raises(ValueError, match=r"prompt is too long: 100000 tokens > \d+ maximum"):
        llm.generate([7] * 100_000)


@pytest.mark.parametrize(("policy", "hits"), [("priority", [16, 0]), ("fcfs", [0, 16])])
def test_a_priority_counts_unless_the_policy_is_fcfs(model, policy, hits):
    """Whichever runs second finds the other's prompt in the cache."""
    with LLM(model, scheduling_policy=policy, max_num_seqs=1, **TINY_KEYWORDS) as llm:
        results = llm.generate([[7] * 20] * 2, SamplingParams(max_tokens=1), priority=[0, -1])
    assert [result.num_cached_tokens for result in results] == hits


def test_bad_words_that_leave_a_constraint_no_token_are_a_value_error(llm):
    params = SamplingParams(structured_outputs=StructuredOutputsParams(regex="12"), bad_words=["2"])
    with pytest.raises(ValueError, match="bad_words"):
        llm.generate("Hello", params)
