"""Quantized all-reduces, seen in the logprobs of one step of 2 MiB or of one of 17 KiB."""

import functools

import pytest
import torch

from support.checkpoints import VOCAB_SIZE
from support.parallel import DTYPE, on_one_device
from support.parity import ALLOWED_ERROR_RATIO, Reference, complete, random_prompts
from support.server import DEVICE, Server

PROMPTS = 64
LARGE, SMALL = 125, 1
FLAG = "--all-reduce-quantization"
ANY_SIZE = {"SAILFIN_COMPRESS_MIN_BYTES": "1"}


def prompts_of(length):
    return random_prompts(0, [length] * PROMPTS, VOCAB_SIZE)


@pytest.fixture(scope="module")
def best_logprobs(model):
    """Of the token after each prompt. They are all in one step, so a run can be repeated."""

    @functools.cache
    def run(length, *flags, dtype=DTYPE, **env):
        limits = ("--max-num-seqs", PROMPTS, "--max-num-batched-tokens", PROMPTS * LARGE)
        cache = ("--max-model-len", 128, "--block-size", 64, "--num-gpu-blocks-override", 200)
        placement = ("--device", DEVICE, "--dtype", dtype, "--tp", 2, *on_one_device(2))
        with Server(model("mistral"), *limits, *cache, *placement, *flags, env=env) as server:
            sequences, _ = complete(server, prompts_of(length), 1, echo=False)
        return [max(sequence.logprobs[0].values()) for sequence in sequences]

    return run


def mean_error(values, exact):
    return (torch.tensor(values) - torch.tensor(exact)).abs().mean().item()


def round_run(codec, values):
    """As AITER's quick-reduce defines it, for values that share a scale."""
    extreme = values.gather(-1, values.abs().argmax(-1, keepdim=True))
    if codec == "fp8":
        scale = extreme.abs() / 240
        return (values / scale).to(torch.float8_e4m3fn).float() * scale
    half = {"int6": 32, "int4": 8}[codec]
    scale = -extreme / half
    return (values / scale).clamp(-half, half - 1).round() * scale


def reduce_lossily(codec, layer, inputs, _):
    def encode(values):
        return torch.cat([round_run(codec, run) for run in values.split(32, -1)], -1)

    shares = zip(inputs[0].chunk(2, -1), layer.weight.chunk(2, -1), strict=True)
    return encode(sum(encode(columns @ weight.T) for columns, weight in shares))


@torch.inference_mode()
def simulated_logprobs(folder, codec):
    model = Reference(folder, "float32").models["float32"]
    for name, layer in model.named_modules():
        if codec and name.endswith(("o_proj", "down_proj")):
            layer.register_forward_hook(functools.partial(reduce_lossily, codec))
    logits = model(torch.tensor(prompts_of(LARGE)), logits_to_keep=1).logits[:, 0]
    return logits.log_softmax(-1).amax(-1).tolist()


@pytest.mark.essential
@pytest.mark.parametrize("codec", ["fp8", "int6", "int4"])
def test_a_codec_loses_as_much_as_it_does_in_torch(model, best_logprobs, codec):
    """Only the sizes of the errors can agree: one value that rounds the other way changes all."""
    exact = simulated_logprobs(model("mistral"), None)
    wanted = mean_error(simulated_logprobs(model("mistral"), codec), exact)
    error = mean_error(best_logprobs(LARGE, FLAG, codec, **ANY_SIZE), exact)
    print(f"{codec}: mean error {error:.3f}, and {wanted:.3f} in torch")
    assert wanted / ALLOWED_ERROR_RATIO < error < wanted * ALLOWED_ERROR_RATIO


def test_16_bits_lose_least(best_logprobs):
    exact = best_logprobs(LARGE)
    plain, int6 = (best_logprobs(LARGE, FLAG, codec) for codec in ("fp", "int6"))
    assert mean_error(plain, exact) < mean_error(int6, exact)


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
