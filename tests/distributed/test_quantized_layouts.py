"""Quantized attention and experts: cut within their groups of scales, or whole on a rank."""

import functools

import pytest

pytest.importorskip("compressed_tensors")

from support import packers
from support.checkpoints import VOCAB_SIZE, write_checkpoint
from support.parallel import (
    DTYPE,
    Layout,
    apply_load,
    assert_as_on_one_rank,
    assert_reports_layout,
    case,
    in_every_layout,
    on_one_device,
    serve,
)
from support.parity import Reference, complete, random_prompts
from support.quantized import BASES, BY_ROW, CASES, MOE_BASES, round_fp8_inputs
from support.server import DEVICE, Server


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return functools.cache(
        lambda name: write_checkpoint((BASES | MOE_BASES)[name], tmp_path_factory.mktemp(name))
    )


@pytest.fixture(scope="module")
def written(base, tmp_path_factory):
    """Gives the folder with `quantized` and `dequantized` for "family:format"."""

    @functools.cache
    def write(name):
        family, form = name.split(":")
        folder = tmp_path_factory.mktemp(form)
        prefix = "" if family == "dense" else f"{family}-"
        CASES[form].write(base(prefix + CASES[form].base), folder)
        return folder

    return write


@functools.cache
def reference(folder):
    result = Reference(folder / "dequantized", DTYPE)
    if DEVICE != "cpu":
        round_fp8_inputs(result.models[DTYPE], folder / "quantized")
    return result


def check(source, folder, layout, *flags):
    with serve(source, layout, *flags) as server:
        sequences = apply_load(server)
        assert_reports_layout(server, source, layout)
    assert_as_on_one_rank(sequences, source, *flags)
    reference(folder).check(sequences)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("mixtral:fp8-tensors", Layout(tp=4, overlap="all")),
        case("mixtral:fp8-tensors", Layout(tp=3, dp_attention=True, ep=True)),
        case("mixtral:fp8-blocks", Layout(tp=2)),
        case("qwen3_moe:fp8-blocks", Layout(tp=4, dp=2, ep=True, overlap="prefill")),
        case("qwen3_moe:mxfp8", Layout(tp=4, dp_attention=True)),
        case("mixtral:gptq", Layout(tp=4)),
        case("mixtral:gptq", Layout(tp=2, dp_attention=True, ep=True, overlap="all")),
        case("mixtral:gptq-act-order", Layout(tp=2, overlap="prefill")),
        case("mixtral:gptq-act-order", Layout(tp=3, dp_attention=True)),
        case("mixtral:gptq-act-order", Layout(tp=4, ep=True)),
        case("qwen3_moe:gptq-8-bits", Layout(tp=2, dp=2)),
        case("mixtral:gptq-channels", Layout(tp=8, dp_attention=True, overlap="all")),
        case("mixtral:awq", Layout(tp=8, dp_attention=True)),
        case("mixtral:awq", Layout(tp=2, runs_ahead=True)),
        case("mixtral:awq", Layout(dp=3, ep=True, overlap="prefill")),
        case("qwen3_moe:ct-w4a16-zero-points-head", Layout(tp=2, overlap="all")),
        case("qwen3_moe:ct-w4a16", Layout(tp=8, dp_attention=True, ep=True)),
        case("mixtral:ct-fp8-channels", Layout(tp=3, dp_attention=True, overlap="prefill")),
        case("mixtral:ct-fp8-static", Layout(tp=2, dp=2, ep=True)),
        case("mixtral:quark-fp8", Layout(tp=2, ep=True, overlap="all")),
        case("mixtral:quark-mxfp4", Layout(tp=4)),
        case("qwen3_moe:quark-mxfp4", Layout(tp=3, dp_attention=True, ep=True, runs_ahead=True)),
        case("dense:gptq-act-order", Layout(tp=4, overlap="all")),
        case("dense:ct-fp8-blocks", Layout(tp=2)),
    ],
)
def test_logprobs(written, name, layout):
    check(written(name) / "quantized", written(name), layout)


@pytest.mark.full_matrix
@pytest.mark.parametrize(
    ("name", "layout"),
    [
        each
        for family in ("dense", "mixtral", "qwen3_moe")
        for form in CASES
        for each in in_every_layout(f"{family}:{form}", has_experts=family != "dense")
    ],
)
def test_every_format_in_every_layout(written, name, layout):
    test_logprobs(written, name, layout)


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        case("mixtral-ragged", Layout(tp=4)),
        case("qwen3_moe-ragged", Layout(tp=2, dp_attention=True, ep=True, overlap="all")),
    ],
)
def test_quantizing_while_loading(base, name, layout, tmp_path):
    """A row's scale must be that of the whole row, whichever columns a rank keeps."""
    packers.pack_layers(base(name), tmp_path, packers.fp8(BY_ROW, None), {})
    check(base(name), tmp_path, layout, "--quantization", "fp8")


def test_the_command_that_crashed_vllm(written):
    """The checkpoint is laid out as neuralmagic/Mixtral-8x7B-Instruct-v0.1-FP8."""
    folder = written("mixtral:fp8-tensors")
    flags = ("--tensor-parallel-size", 2, "--device", DEVICE, "--dtype", DTYPE, *on_one_device(2))
    small = ("--num-gpu-blocks-override", 32)
    with Server(folder / "quantized", *flags, *small, env={"VLLM_TEST_ENABLE_EP": "1"}) as server:
        assert [rank["local_experts"] for rank in server.info()["ranks"]] == [2, 2]
        sequences, _ = complete(server, random_prompts(0, [3, 100], VOCAB_SIZE), 24)
    reference(folder).check(sequences)
