"""A model in which one token brings NaN or infinity. It must harm only requests that have it."""

import json
import math
import shutil

import pytest

from support.checkpoints import RECIPES, VOCAB_SIZE, edit_tensors, write_checkpoint
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

pytestmark = pytest.mark.known_fault

ROUTE = "/v1/completions"
DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"
NAN_TOKEN, INFINITE_TOKEN = VOCAB_SIZE - 1, VOCAB_SIZE - 2
PAGE = 16
PAGES = 16
STEP_TOKENS = 128
LIMITS = ["--block-size", PAGE, "--num-gpu-blocks-override", PAGES]
LIMITS += ["--max-num-seqs", 8, "--max-num-batched-tokens", STEP_TOKENS]
SOUND = {"ignore_eos": True, "temperature": 0}
# Sound requests must not draw a spoilt token by chance.
NEITHER = {"logit_bias": {NAN_TOKEN: -100, INFINITE_TOKEN: -100}}


def spoilt_copy(folder, parent, change):
    copy = shutil.copytree(folder, parent / "model")
    for file in copy.glob("*.safetensors"):
        edit_tensors(file, change)
    return copy


def spoil(tensors):
    if (embeddings := tensors.get("model.embed_tokens.weight")) is not None:
        embeddings[NAN_TOKEN] = math.nan
        embeddings[INFINITE_TOKEN, 0] = math.inf


@pytest.fixture(scope="module", params=["mistral", "qwen3_moe"])
def folder(request, tmp_path_factory):
    """A sound checkpoint, whose head is apart from its embeddings."""
    return write_checkpoint(RECIPES[request.param], tmp_path_factory.mktemp("sound"))


@pytest.fixture(scope="module")
def server(folder, tmp_path_factory):
    spoilt = spoilt_copy(folder, tmp_path_factory.mktemp("spoilt"), spoil)
    with Server(spoilt, "--device", DEVICE, "--dtype", DTYPE, *LIMITS) as running:
        yield running


@pytest.fixture(scope="module")
def assert_sound(server, folder):
    reference = Reference(folder, DTYPE)

    def check(prompts, echo=False):
        sequences, usage = complete(server, prompts, 12, echo=echo, **NEITHER)
        reference.check(sequences)
        return usage

    return check


def sound_prompts(seed, *lengths):
    return random_prompts(seed, lengths, INFINITE_TOKEN)


def assert_fails(server, prompt, **fields):
    response = server.http.post(ROUTE, json={"prompt": prompt, **fields})
    assert response.status_code == 500, response.text
    assert "NaN or infinity" in response.json()["error"]["message"]


@pytest.mark.parametrize("token", [NAN_TOKEN, INFINITE_TOKEN], ids=["nan", "infinity"])
def test_no_way_of_sampling_hides_broken_logits(server, token):
    for fields in [
        {"temperature": 0},
        {"top_k": 3, "top_p": 0.5, "min_p": 0.1, "logprobs": 2},
        {"logit_bias": {7: 100}, "repetition_penalty": 2},
        {"allowed_token_ids": [7]},
        {"echo": True, "logprobs": 0, "max_tokens": 0},
    ]:
        assert_fails(server, [5, token, 6], **fields)


def test_a_fault_in_mid_stream_is_an_event_with_an_error(server):
    fields = {"prompt": [5], "logit_bias": {NAN_TOKEN: 100}, "return_token_ids": True}
    first, last = server.stream(ROUTE, **fields)
    assert first["choices"][0]["token_ids"] == [NAN_TOKEN]
    assert "NaN or infinity" in last["error"]["message"]


def test_neighbours_in_the_batch_are_unharmed(server):
    request = {"prompt": [5], "max_tokens": 200, "logprobs": 1, **SOUND, **NEITHER}
    alone = server.post(ROUTE, **request)["choices"][0]["logprobs"]["token_logprobs"]
    with server.http.stream("POST", ROUTE, json={**request, "stream": True}) as neighbour:
        for _ in range(5):
            assert_fails(server, [NAN_TOKEN] * 9)
        events = [line.removeprefix("data: ") for line in neighbour.iter_lines() if "{" in line]
    chunks = [json.loads(event)["choices"][0]["logprobs"] for event in events]
    beside = [logprob for chunk in chunks for logprob in chunk["token_logprobs"]]
    assert len(beside) == len(alone)
    # On a GPU the batch changes the rounding.
    assert DEVICE != "cpu" or beside == alone


def test_pages_that_were_full_of_nan_serve_again(server, assert_sound):
    for seed, lengths in enumerate([[1], [1, 3, PAGE - 1, PAGE + 1, 2 * PAGE], [STEP_TOKENS + 5]]):
        assert_fails(server, [NAN_TOKEN] * (PAGE * PAGES - 1), max_tokens=1)
        assert_sound(sound_prompts(seed, *lengths), echo=True)


@pytest.mark.parametrize("length", [PAGE, 2 * PAGE, 2 * PAGE + 1, 3 * PAGE + 7, 6 * PAGE])
def test_a_prefix_that_was_computed_beside_nan_serves_again(server, assert_sound, length):
    """A kernel that masks later keys with a weight of zero lets their NaN into earlier rows."""
    prefix, tail = sound_prompts(length, length, 5)
    assert_fails(server, prefix + [NAN_TOKEN] * 9)
    usage = assert_sound([prefix + tail])
    assert usage["prompt_tokens_details"]["cached_tokens"] == length // PAGE * PAGE
    assert_fails(server, prefix + [NAN_TOKEN] * 9)


def test_a_value_that_overflows_float16_fails_the_rows_that_see_it(folder, tmp_path):
    """Here the keys and the residual stream are finite, so only the value tells of the fault."""

    def overflow(tensors):
        if (embeddings := tensors.get("model.embed_tokens.weight")) is not None:
            embeddings[:, 0] = 0
            embeddings[INFINITE_TOKEN, 0] = 100
        if (norm := tensors.get("model.layers.0.input_layernorm.weight")) is not None:
            norm[0] = 1
        if (weight := tensors.get("model.layers.0.self_attn.v_proj.weight")) is not None:
            weight[3, 0] = 60000

    spoilt = spoilt_copy(folder, tmp_path, overflow)
    (prefix,) = sound_prompts(0, PAGE)
    with Server(spoilt, "--device", DEVICE, "--dtype", "float16", *LIMITS) as server:
        assert_fails(server, prefix + [INFINITE_TOKEN] + prefix)
        _, usage = complete(server, [prefix + [5]], 4, echo=False, **NEITHER)
        assert usage["prompt_tokens_details"]["cached_tokens"] == PAGE


@pytest.mark.parametrize(
    ("flags", "tuning"),
    [((), "")] + ([] if DEVICE == "cpu" else [(("--deterministic",), ""), ((), "portable=1")]),
)
def test_an_fp8_cache_hides_no_nan(folder, tmp_path, flags, tuning):
    """Its kernels widen codes by moving bits, which would make 480 of NaN."""
    spoilt = spoilt_copy(folder, tmp_path, spoil)
    prefix, tail = sound_prompts(0, PAGE + 3, PAGE - 4)
    cache = ("--device", DEVICE, "--kv-cache-dtype", "fp8", *LIMITS)
    with Server(spoilt, *cache, *flags, env={"SAILFIN_CUDA_TUNING": tuning}) as server:
        for token in (NAN_TOKEN, INFINITE_TOKEN):
            # The second time all but the last token is cached, so that one is decoded.
            for _ in range(2):
                assert_fails(server, prefix + [token] + tail + [5], max_tokens=1)
        _, usage = complete(server, [prefix + tail], 4, echo=False, **NEITHER)
        assert usage["prompt_tokens_details"]["cached_tokens"] == PAGE
