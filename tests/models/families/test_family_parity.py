"""Gemma, gpt-oss and their relatives against transformers, with each feature of the engine."""

import json

import pytest

from support.checkpoints import MAX_LENGTH, VOCAB_SIZE
from support.drafters import FAVOURED, counter
from support.families import FAMILIES, has_experts
from support.parallel import (
    DTYPE,
    KINDS_OF_LAYOUT,
    SHARES_ALWAYS,
    Layout,
    assert_serves,
    case,
    serve,
)
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

DTYPES = ["bfloat16", "float32" if DEVICE == "cpu" else "float16"]
EXACT = () if DEVICE == "cpu" else ("--deterministic",)
# Each token is the toss of a coin, so many drafts are right and many are wrong.
FEW_TOKENS = {"allowed_token_ids": FAVOURED, "temperature": 1000}
WITH_NEW_KERNELS = ["gemma4", "gemma4_e2b", "gpt_oss", "deepseek_v3"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", FAMILIES)
def test_chunks_prefix_hits_and_preemption(family, name, dtype):
    with Server(
        family(name),
        *("--device", DEVICE, "--dtype", dtype, "--max-model-len", MAX_LENGTH),
        *("--max-num-seqs", 16, "--max-num-batched-tokens", 128),
        *("--block-size", 16, "--num-gpu-blocks-override", 40),
        env=SHARES_ALWAYS,
    ) as server:
        sequences, _ = complete(server, random_prompts(1, [1, 17, 389], VOCAB_SIZE), 12)
        (first,), _ = complete(server, random_prompts(2, [280], VOCAB_SIZE), 20)
        branches, usage = complete(server, [first.tokens[:290]], 8, echo=False, n=3)
        assert usage["prompt_tokens_details"]["cached_tokens"] >= 272
        crowd, _ = complete(server, random_prompts(3, range(2, 34, 2), VOCAB_SIZE), 50)
        assert server.info()["preemptions"] > 0
    Reference(family(name), dtype).check([*sequences, first, *branches, *crowd[-4:]])


SELECTED = {
    "minimax_m2": [KINDS_OF_LAYOUT[0]],
    "gemma4": [KINDS_OF_LAYOUT[0]],
    "gemma4_moe": [KINDS_OF_LAYOUT[0], KINDS_OF_LAYOUT[4], KINDS_OF_LAYOUT[5]],
    "gemma4_e2b": [KINDS_OF_LAYOUT[0]],
    "gpt_oss": [KINDS_OF_LAYOUT[0], KINDS_OF_LAYOUT[4]],
    "deepseek_v3": [KINDS_OF_LAYOUT[0]],
}


def layouts():
    for name in FAMILIES:
        for layout in KINDS_OF_LAYOUT:
            if layout.ep and not has_experts(name):
                continue
            each = case(name, layout)
            marks = [] if layout in SELECTED.get(name, []) else [pytest.mark.full_matrix]
            yield pytest.param(*each.values, id=each.id, marks=[*each.marks, *marks])


@pytest.mark.parametrize(("name", "layout"), list(layouts()))
def test_layouts(family, name, layout):
    with serve(family(name), layout) as server:
        assert_serves(server, family(name), layout)


@pytest.mark.parametrize("name", WITH_NEW_KERNELS)
@pytest.mark.parametrize("cache", ["auto", "fp8"])
def test_drafts_and_other_requests_change_no_bit(family, name, cache):
    prompts = random_prompts(1, [140, 3, 40], VOCAB_SIZE)
    flags = *EXACT, "--kv-cache-dtype", cache, "--speculative-config"
    config = {"method": "ngram", "num_speculative_tokens": 3, "enable_adaptive_verification": False}
    with serve(family(name), Layout(runs_ahead=True), *flags, json.dumps(config)) as server:
        crowd, _ = complete(server, prompts, 40, echo=False, **FEW_TOKENS)
        assert 0 < counter(server, "accepted_tokens") < counter(server, "draft_tokens")
    with serve(family(name), Layout(), *flags, "none", "--max-num-batched-tokens", 48) as server:
        assert complete(server, prompts, 40, echo=False, **FEW_TOKENS)[0] == crowd
    if cache == "auto":
        Reference(family(name), DTYPE).check(crowd)
