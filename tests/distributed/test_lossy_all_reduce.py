"""Quantized all-reduces, seen in the logprobs of one step of 2 MiB or of one of 17 KiB."""

import functools

import pytest
import torch

from support.checkpoints import VOCAB_SIZE
from support.parallel import DTYPE, on_one_device
from support.parity import complete, random_prompts
from support.server import DEVICE, Server

PROMPTS = 64
LARGE, SMALL = 125, 1
FLAG = "--all-reduce-quantization"
ANY_SIZE = {"SAILFIN_COMPRESS_MIN_BYTES": "1"}


@pytest.fixture(scope="module")
def best_logprobs(model):
    """Of the token after each prompt. They are all in one step, so a run can be repeated."""

    @functools.cache
    def run(length, *flags, dtype=DTYPE, **env):
        limits = ("--max-num-seqs", PROMPTS, "--max-num-batched-tokens", PROMPTS * LARGE)
        cache = ("--max-model-len", 128, "--block-size", 64, "--num-gpu-blocks-override", 200)
        placement = ("--device", DEVICE, "--dtype", dtype, "--tp", 2, *on_one_device(2))
        prompts = random_prompts(0, [length] * PROMPTS, VOCAB_SIZE)
        with Server(model("mistral"), *limits, *cache, *placement, *flags, env=env) as server:
            sequences, _ = complete(server, prompts, 1, echo=False)
        return [max(sequence.logprobs[0].values()) for sequence in sequences]

    return run


def mean_error(values, exact):
    return (torch.tensor(values) - torch.tensor(exact)).abs().mean().item()


@pytest.mark.essential
def test_fewer_bits_lose_more_but_little(best_logprobs):
    exact = best_logprobs(LARGE)
    errors = {
        codec: mean_error(best_logprobs(LARGE, FLAG, codec), exact)
        for codec in ("fp", "fp8", "int6", "int4")
    }
    unrelated = mean_error(exact[1:], exact[:-1])
    print(f"{errors}, and {unrelated} between unrelated prompts")
    assert errors["fp"] < min(errors["fp8"], errors["int6"])
    assert max(errors["fp8"], errors["int6"]) < min(errors["int4"], unrelated / 4)
    assert errors["int4"] < unrelated / 2


def test_it_is_off_by_default(best_logprobs):
    exact = best_logprobs(SMALL, FLAG, "none")
    assert best_logprobs(SMALL, **ANY_SIZE) == exact
    assert best_logprobs(SMALL, AITER_QUICK_REDUCE_QUANTIZATION="NONE", **ANY_SIZE) == exact


def test_small_messages_stay_exact(best_logprobs):
    exact = best_logprobs(SMALL, FLAG, "none")
    assert best_logprobs(SMALL, FLAG, "int4") == exact
    assert best_logprobs(SMALL, FLAG, "int4", **ANY_SIZE) != exact


def test_messages_over_the_limit_stay_exact(best_logprobs):
    limited = best_logprobs(LARGE, FLAG, "int4", AITER_QUICK_REDUCE_MAX_SIZE_BYTES_MB="2")
    assert limited == best_logprobs(LARGE)


def test_the_variable_does_as_the_flag_and_yields_to_it(best_logprobs):
    env = {"AITER_QUICK_REDUCE_QUANTIZATION": "INT4", **ANY_SIZE}
    assert best_logprobs(SMALL, **env) == best_logprobs(SMALL, FLAG, "int4", **ANY_SIZE)
    assert best_logprobs(SMALL, FLAG, "none", **env) == best_logprobs(SMALL, FLAG, "none")


def test_the_cast_to_float16_may_be_turned_off(best_logprobs):
    run = functools.partial(best_logprobs, SMALL, FLAG, "int6", dtype="bfloat16", **ANY_SIZE)
    assert run(AITER_QUICK_REDUCE_CAST_BF16_TO_FP16="1") == run()
    assert run(AITER_QUICK_REDUCE_CAST_BF16_TO_FP16="0") != run()
