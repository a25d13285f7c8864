"""Servers with tight limits or altered files. Their model is cut to one random layer, for speed."""

import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.server import DEVICE, Server

ROUTE = "/v1/completions"
CONTEXT = 64
IDLE = {"running": 0, "waiting": 0, "kv_cache_usage": 0}
TINY = ["--device", DEVICE, "--load-format", "dummy", "--hf-overrides", '{"num_hidden_layers": 1}']
TEMPLATE = "<|im_start|>{{ greeting }}{% for m in messages %}{{ m.content }}{% endfor %}"
SECOND_EOS = 1000


def edit_json(source, target, **changes):
    target.write_text(json.dumps({**json.loads(source.read_text()), **changes}))


@pytest.fixture(scope="module")
def bare(model, tmp_path_factory):
    """No tokenizer; a context of 64, a KV cache of 128 tokens and steps of 32."""
    folder = tmp_path_factory.mktemp("bare")
    shutil.copy(Path(model) / "config.json", folder)
    limits = ["--max_model_len", CONTEXT, "--max_num_batched_tokens=32", "--max-num-seqs", 8]
    with Server(folder, *TINY, *limits, "--block-size", 16, "--num-gpu-blocks-override", 8) as it:
        yield it


@pytest.fixture(scope="module")
def altered(model, tmp_path_factory):
    """Both its tokenizer and its template write a BOS token, and it has two EOS tokens."""
    from tokenizers import Tokenizer, processors

    source, folder = Path(model), tmp_path_factory.mktemp("altered")
    shutil.copy(source / "config.json", folder)
    tokenizer = Tokenizer.from_file(str(source / "tokenizer.json"))
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<|im_start|> $A", special_tokens=[("<|im_start|>", 1)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    for name, changes in {
        "tokenizer_config.json": {"chat_template": TEMPLATE},
        "generation_config.json": {"eos_token_id": [2, SECOND_EOS]},
    }.items():
        edit_json(source / name, folder / name, **changes)
    limits = ["--max-num-seqs", 1, "--max-num-batched-tokens", 1, "--num-gpu-blocks-override", 512]
    with Server(folder, *TINY, *limits, "--no-enable-prefix-caching") as it:
        yield it


@pytest.mark.parametrize("max_tokens", [1, None])
@pytest.mark.known_fault
def test_context_edge(bare, max_tokens):
    def complete(length):
        return bare.http.post(ROUTE, json={"prompt": [7] * length, "max_tokens": max_tokens})

    fits = complete(CONTEXT - 1).json()
    assert (fits["usage"]["completion_tokens"], fits["choices"][0]["finish_reason"]) == (
        1,
        "length",
    )
    assert complete(CONTEXT).status_code == 400
    message = complete(CONTEXT + 1).json()["error"]["message"]
    assert "64" in message and "65" in message


@pytest.mark.known_fault
def test_a_prompt_that_fills_the_context_can_be_scored(bare):
    reply = bare.post(ROUTE, prompt=[7] * CONTEXT, max_tokens=0, echo=True, logprobs=0)
    assert len(reply["choices"][0]["logprobs"]["token_logprobs"]) == CONTEXT


def test_without_a_tokenizer_ids_are_served_and_text_is_refused(bare):
    reply = bare.post(ROUTE, prompt=[5, 6], max_tokens=1, echo=True, logprobs=0, logit_bias={7: 99})
    (choice,) = reply["choices"]
    assert choice["text"] == ""
    assert choice["logprobs"]["tokens"] == ["token_id:5", "token_id:6", "token_id:7"]
    for route, field, value in [
        (ROUTE, "prompt", "Hello"),
        ("/v1/chat/completions", "messages", [{"role": "user", "content": "Hello"}]),
        ("/detokenize", "tokens", [7]),
    ]:
        error = bare.http.post(route, json={field: value}).json()["error"]
        assert (error["code"], error["param"]) == (400, field)


def test_preempted_requests_still_finish(bare):
    before = bare.info()["preemptions"]
    prompts = [[token] * 8 for token in range(10, 16)]
    reply = bare.post(ROUTE, prompt=prompts, max_tokens=40, ignore_eos=True)
    assert reply["usage"]["completion_tokens"] == 6 * 40
    bare.wait_for(**IDLE)
    assert bare.info()["preemptions"] > before


@pytest.mark.known_fault
def test_all_pages_come_back_when_a_third_of_the_clients_leave(bare):
    def visit(number):
        count = random.Random(number).randint(1, 5)
        request = {"prompt": [9] * 40 + [number], "max_tokens": count, "ignore_eos": True}
        if number % 3 == 0:
            with bare.http.stream("POST", ROUTE, json={**request, "stream": True}) as response:
                return response.status_code == 200
        return bare.post(ROUTE, **request)["usage"]["completion_tokens"] == count

    with ThreadPoolExecutor(16) as clients:
        assert all(clients.map(visit, range(300)))
    bare.wait_for(**IDLE)


@pytest.mark.known_fault
def test_leaving_during_prefill_cancels_it(altered):
    """At one token a step, these prompts would take far longer than wait_for allows."""
    request = {"prompt": [[7] * 8000] * 64, "max_tokens": 1, "stream": True}
    with altered.http.stream("POST", ROUTE, json=request):
        altered.wait_for(running=1, waiting=63)
    altered.wait_for(**IDLE)


@pytest.mark.known_fault
def test_either_eos_token_ends_the_text(altered):
    reply = altered.post(ROUTE, prompt="Hello", logit_bias={SECOND_EOS: 100})
    assert (reply["usage"]["completion_tokens"], reply["choices"][0]["finish_reason"]) == (
        1,
        "stop",
    )


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"prompt": "Hello"}, "<|im_start|>Hello"),
        ({"prompt": "Hello", "add_special_tokens": False}, "Hello"),
        ({}, "<|im_start|>Hello"),
        ({"add_special_tokens": True}, "<|im_start|><|im_start|>Hello"),
        ({"chat_template_kwargs": {"greeting": "Oh! "}}, "<|im_start|>Oh! Hello"),
    ],
)
@pytest.mark.known_fault
def test_prompt_has_one_bos_unless_told_otherwise(altered, tokenizer, fields, text):
    expected = tokenizer.encode(text).ids
    if "prompt" in fields:
        reply = altered.post(ROUTE, **fields, max_tokens=1, return_token_ids=True)["choices"][0]
    else:
        fields = {**fields, "messages": [{"role": "user", "content": "Hello"}]}
        reply = altered.post("/v1/chat/completions", **fields, max_tokens=1, return_token_ids=True)
    assert reply["prompt_token_ids"] == expected
    assert altered.post("/tokenize", **fields)["tokens"] == expected


def test_no_prefix_is_cached_when_caching_is_off(altered):
    for _ in range(2):
        usage = altered.post(ROUTE, prompt=[7] * 40, max_tokens=1)["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == 0
