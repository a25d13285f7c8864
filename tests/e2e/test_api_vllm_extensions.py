"""vLLM's additions to requests, responses and headers."""

import json
import re
import shutil

import pytest
import tokenizers
import torch
import transformers

from support.checkpoints import RECIPES, write_checkpoint
from support.parity import token_id
from support.server import DEVICE, TINY, Server

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3, "ignore_eos": True}
AS_IDS = {"return_tokens_as_token_ids": True}


@pytest.fixture(scope="module")
def flagged(model, tmp_path_factory):
    """Has the optional features on, and a tokenizer that puts a token at each end of a text."""
    folder = tmp_path_factory.mktemp("framed")
    for name in ("config.json", "tokenizer_config.json"):
        shutil.copy(f"{model}/{name}", folder)
    framed = tokenizers.Tokenizer.from_file(f"{model}/tokenizer.json")
    framed.post_processor = tokenizers.processors.TemplateProcessing(
        "<|im_start|> $A <|im_end|>", special_tokens=[("<|im_start|>", 1), ("<|im_end|>", 2)]
    )
    framed.save(str(folder / "tokenizer.json"))
    flags = ["--enable-request-id-headers", "--enable-per-request-metrics"]
    flags += ["--enable-prompt-token-ids", "--trust-request-chat-template"]
    flags += ["--reasoning-effort-map", '{"xhigh": "high", "minimal": "none"}']
    flags += ["--max-tokenize-tokens", 8, "--max-num-batched-tokens", 16]
    with Server(folder, *TINY, *flags) as server:
        yield server


def refusal(server, route, **fields):
    response = server.http.post(route, json=fields)
    assert response.status_code == 400, response.text
    return response.json()["error"]


def test_named_tokens_have_the_logprobs_of_transformers(tmp_path):
    write_checkpoint(RECIPES["llama2"], tmp_path)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, dtype="float32")
    # With their named tokens, the prompts fill the rows of several steps.
    prompts, named = [[5], list(range(10, 40)), [9, 8, 7]], [3, 50, 20]
    flags = ["--dtype", "float32" if DEVICE == "cpu" else "float16", "--max-num-batched-tokens", 12]
    with Server(tmp_path, "--device", DEVICE, "--num-gpu-blocks-override", 32, *flags) as server:
        fields = {"max_tokens": 6, "ignore_eos": True, "logprobs": 2, "seed": 1, **AS_IDS}
        reply = server.post(COMPLETIONS, prompt=prompts, logprob_token_ids=named, **fields)
    for prompt, choice in zip(prompts, reply["choices"], strict=True):
        tokens = [token_id(name) for name in choice["logprobs"]["tokens"]]
        with torch.no_grad():
            logits = reference(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
        rows = zip(tokens, choice["logprobs"]["top_logprobs"], logits.log_softmax(-1), strict=True)
        for token, top, due in rows:
            wanted = {f"token_id:{each}": due[each].item() for each in (token, *named)}
            assert top == pytest.approx(wanted, abs=1e-3 if DEVICE == "cpu" else 5e-2)


@pytest.mark.parametrize("sampled", [42, 500])
def test_a_chat_lists_the_named_tokens_and_its_own_once(tiny, sampled):
    fields = {"logprob_token_ids": [500, 100, 500], "allowed_token_ids": [sampled], **AS_IDS}
    for chunk in tiny.stream(CHAT, **HELLO, logprobs=True, top_logprobs=5, **fields):
        for position in chunk["choices"][0]["logprobs"]["content"]:
            top = position["top_logprobs"]
            assert sorted(token_id(entry["token"]) for entry in top) == sorted({100, 500, sampled})
            assert top == sorted(top, key=lambda entry: -entry["logprob"])


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"logprobs": None}, "needs logprobs"),
        ({"echo": True, "max_tokens": 0}, "to be generated"),
        ({"logprob_token_ids": [49152]}, "out of vocabulary"),
        ({"logprob_token_ids": list(range(16))}, "--max-num-batched-tokens"),
        ({"logprob_token_ids": list(range(257))}, "at most 256"),
    ],
)
def test_named_tokens_that_cannot_be_scored_are_refused(flagged, fields, words):
    good = {"prompt": "a", "logprobs": 0, "logprob_token_ids": list(range(15)), "max_tokens": 2}
    error = refusal(flagged, COMPLETIONS, **good | fields)
    assert error["param"] == "logprob_token_ids" and words in error["message"]
    flagged.post(COMPLETIONS, **good)


@pytest.mark.parametrize(
    ("kept", "side", "tokens"),
    [(4, "right", ["One", " two"]), (4, "left", [" three", " four"]), (2, "left", [])],
)
def test_the_echo_of_a_truncated_text_has_only_its_own_tokens(flagged, kept, side, tokens):
    fields = {"truncate_prompt_tokens": kept, "truncation_side": side, "return_token_ids": True}
    fields |= {"echo": True, "logprobs": 0, "max_tokens": 0}
    (choice,) = flagged.post(COMPLETIONS, prompt="One two three four", **fields)["choices"]
    assert (choice["text"], choice["logprobs"]["tokens"]) == ("".join(tokens), tokens)
    (whole,) = flagged.post(COMPLETIONS, prompt=choice["prompt_token_ids"], **fields)["choices"]
    assert whole["logprobs"]["tokens"] == ["<|im_start|>", *tokens, "<|im_end|>"]
    scores = whole["logprobs"]["token_logprobs"][1:-1]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(scores, abs=1e-2)


def test_what_was_not_asked_for_is_null_outside_a_stream(tiny):
    (choice,) = tiny.post(COMPLETIONS, prompt="a", max_tokens=1)["choices"]
    assert choice["token_ids"] is choice["prompt_token_ids"] is choice["prompt_logprobs"] is None
    chat = tiny.post(CHAT, **HELLO)
    assert chat["prompt_token_ids"] is chat["prompt_logprobs"] is chat["prompt_text"] is None
    assert chat["choices"][0]["token_ids"] is None
    assert "metrics" not in chat
    assert "token_ids" not in json.dumps(tiny.stream(CHAT, **HELLO))


def test_tokens_are_spelled_as_in_the_tokenizer(tiny, tokenizer):
    text = "A sailfin 🐟<|im_end|>"
    reply = tiny.post("/tokenize", prompt=text, return_token_strs=True)
    assert reply["token_strs"] == tokenizer.encode(text).tokens
    assert tiny.post("/tokenize", prompt=text)["token_strs"] is None


def test_tokenize_keeps_to_its_limit(flagged):
    assert flagged.post("/tokenize", prompt=" a" * 6)["count"] == 8
    assert "--max-tokenize-tokens" in refusal(flagged, "/tokenize", prompt=" a" * 7)["message"]


def test_a_chat_gives_its_prompt_and_takes_forwarded_ids(tiny, flagged, tokenizer):
    asks = {"return_token_ids": True, "return_prompt_text": True}
    first = tiny.post(CHAT, **HELLO, **asks)
    assert tokenizer.encode(first["prompt_text"]).ids == first["prompt_token_ids"]
    ids = tokenizer.encode("Other words").ids
    forwarded = {"kv_transfer_params": {"prompt_token_ids": ids}}
    assert "--enable-prompt-token-ids" in refusal(tiny, CHAT, **HELLO, **forwarded)["message"]
    second = flagged.post(CHAT, **HELLO, **asks, **forwarded)
    assert (second["prompt_token_ids"], second["prompt_text"]) == (ids, "Other words")
    more = {"prompt_token_ids": ids, "do_remote_prefill": True}
    assert "may only" in refusal(flagged, CHAT, **HELLO, kv_transfer_params=more)["message"]


def test_errors_name_every_bad_key(tiny):
    message = refusal(tiny, CHAT, **HELLO, logit_bias={"x": 1, "5": 1, "y": 1})["message"]
    assert message.endswith("'x', 'y'")
    assert "padding" in refusal(tiny, CHAT, **HELLO, chat_template_kwargs={"padding": 1})["message"]


def test_a_reply_of_one_choice_is_timed(flagged):
    timings = flagged.post(CHAT, **HELLO)["metrics"]
    assert timings.pop("time_to_first_content_token_ms") is None
    assert min(timings.values()) >= 0 and timings["time_to_first_token_ms"] > 0
    assert timings["generation_time_ms"] == pytest.approx(2 * timings["mean_itl_ms"])
    took = timings["time_to_first_token_ms"] + timings["generation_time_ms"]
    assert timings["tokens_per_second"] == pytest.approx(3000 / took)
    assert "metrics" not in flagged.post(CHAT, **HELLO, n=2)

    fields = {"allowed_token_ids": [500], "stream_options": {"include_usage": True}}
    *chunks, last = flagged.stream(CHAT, **HELLO | {"max_tokens": 1}, **fields)
    timings = last["metrics"]
    assert timings["time_to_first_content_token_ms"] == timings["time_to_first_token_ms"]
    assert "mean_itl_ms" not in timings and "metrics" not in chunks[0]


def test_a_request_brings_its_template_only_if_the_flag_trusts_it(flagged, tiny):
    own = {"chat_template": "{{ eos_token }}{{ messages[0].content }}!"}
    reply = flagged.post(CHAT, **HELLO, **own, return_prompt_text=True, return_token_ids=True)
    assert reply["prompt_text"] == "<|im_end|>Hello!"
    assert flagged.post("/tokenize", **HELLO, **own)["tokens"] == reply["prompt_token_ids"]
    usage = flagged.post("/v1/responses", input="Hello", max_output_tokens=1, **own)["usage"]
    assert usage["input_tokens"] == len(reply["prompt_token_ids"])
    assert refusal(flagged, CHAT, **HELLO, chat_template="{% if %}")["param"] == "chat_template"
    assert "--trust-request-chat-template" in refusal(tiny, CHAT, **HELLO, **own)["message"]
    hidden = refusal(tiny, CHAT, **HELLO, chat_template_kwargs=own)
    assert hidden["param"] == "chat_template_kwargs"


@pytest.mark.parametrize(
    ("effort", "told"), [("xhigh", "high True"), ("minimal", "none False"), ("low", "low True")]
)
def test_the_template_gets_the_effort_that_the_map_names(flagged, effort, told):
    template = "{{ messages[0].content }} {{ reasoning_effort }} {{ enable_thinking }}"
    fields = {"chat_template": template, "reasoning_effort": effort, "return_prompt_text": True}
    assert flagged.post(CHAT, **HELLO, **fields)["prompt_text"] == f"Hello {told}"


def test_request_ids_are_made_if_the_flag_asks(flagged, tiny):
    made = {flagged.http.get(path).headers["x-request-id"] for path in ("/health", "/nowhere")}
    assert len(made) == 2 and all(re.fullmatch("[0-9a-f]{32}", each) for each in made)
    assert flagged.http.get("/health", headers={"X-Request-Id": "a"}).headers["x-request-id"] == "a"
    assert "x-request-id" not in tiny.http.get("/health").headers


def test_a_load_balancer_gets_the_load_in_a_header(tiny):
    def report(kind):
        response = tiny.http.post(CHAT, json=HELLO, headers={"endpoint-load-metrics-format": kind})
        return response.headers.get("endpoint-load-metrics")

    idle = {"kv_cache_usage_perc": 0, "num_requests_waiting": 0}
    assert report("TEXT") == "TEXT " + ", ".join(f"named_metrics.{name}=0" for name in idle)
    assert json.loads(report("json").removeprefix("JSON ")) == {"named_metrics": idle}
    assert report("BIN") is None
