"""Experts in each quantized format, against transformers' model of the dequantized checkpoint."""

import json
import math
import re
from collections.abc import Callable
from pathlib import Path

import pytest
from safetensors.torch import load_file
from torch import Tensor

from support import packers
from support.checkpoints import (
    VOCAB_SIZE,
    Recipe,
    edit_config,
    edit_tensors,
    experts,
    write_checkpoint,
)
from support.loading import refusal
from support.packers import FP8, Packer, Tensors
from support.parity import complete, random_prompts
from support.quantized import (
    BY_ROW,
    CASES,
    INT4,
    QWEN3_MOE,
    assert_matches,
    by_module,
    gptq_settings,
    serve,
)

Base = Callable[[str], Path]
# Both projections of each expert, in two layers.
EXPERT_LAYERS = {"mixtral": 2 * 4 * 2, "qwen3_moe": 2 * 8 * 2}
EXPERTS = "model.layers.1.block_sparse_moe.experts"
BY_ROWS = packers.fp8(BY_ROW, None)


def written(folder: Path) -> tuple[Path, Path]:
    return folder / "quantized", folder / "dequantized"


def write_case(base: Base, family: str, name: str, folder: Path) -> tuple[Path, Path]:
    """Attention stays plain. In FP8 on a GPU, its errors would hide those of the experts."""
    plain = base(f"{family}-{CASES[name].base}")
    CASES[name].write(plain, folder)

    def restore_attention(tensors: Tensors) -> None:
        for key in [key for key in tensors if "self_attn" in key]:
            del tensors[key]
        originals = load_file(plain / "model.safetensors")
        tensors.update({key: value for key, value in originals.items() if "self_attn" in key})

    for checkpoint in written(folder):
        edit_tensors(checkpoint / "model.safetensors", restore_attention)
    return written(folder)


def write_narrow_experts(count: int, top_k: int, folder: Path) -> Path:
    shape = {**QWEN3_MOE, **experts(count, top_k), "moe_intermediate_size": 64}
    return write_checkpoint(Recipe("qwen3_moe", shape), folder)


def assert_counts_experts(log: str, family: str, name: str) -> None:
    counts = dict(re.findall(r"Experts' layers in (.*): (\d+)", log))
    assert sum(map(int, counts.values())) == EXPERT_LAYERS[family]
    assert any(CASES[name].scheme.partition(":")[0] in scheme for scheme in counts)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("family", EXPERT_LAYERS)
def test_experts_match(base: Base, family: str, name: str, tmp_path: Path) -> None:
    log = assert_matches(*write_case(base, family, name, tmp_path))
    assert_counts_experts(log, family, name)


@pytest.mark.parametrize("name", ["fp8-tensors", "gptq"])
def test_attention_may_be_quantized_too(base: Base, name: str, tmp_path: Path) -> None:
    """The first is laid out as neuralmagic/Mixtral-8x7B-Instruct-v0.1-FP8."""
    CASES[name].write(base("mixtral-whole"), tmp_path)
    log = assert_matches(*written(tmp_path))
    assert f"Linear layers in {CASES[name].scheme}: 4" in log
    assert_counts_experts(log, "mixtral", name)


@pytest.mark.parametrize(("bits", "count", "top_k"), [(4, 1, 1), (8, 3, 2), (4, 67, 5), (8, 67, 5)])
def test_channelwise_experts_of_any_number(
    bits: int, count: int, top_k: int, tmp_path: Path
) -> None:
    plain = write_narrow_experts(count, top_k, tmp_path / "plain")
    settings = gptq_settings(bits, -1, sym=True, desc_act=False)
    packers.pack_layers(plain, tmp_path, packers.gptq(settings), settings)
    assert f"Experts' layers in int{bits}: {4 * count}" in assert_matches(*written(tmp_path))


@pytest.mark.parametrize(
    ("packer", "settings"),
    [
        (packers.gptq(INT4), INT4),
        (packers.awq(32), {"quant_method": "awq", "bits": 4, "group_size": 32}),
        (BY_ROWS, {"quant_method": "fp8"}),
    ],
    ids=["gptq", "awq", "fp8"],
)
def test_a_router_may_be_quantized(
    packer: Packer, settings: packers.Settings, tmp_path: Path
) -> None:
    # The libraries pack whole sets of 32 rows.
    plain = write_narrow_experts(32, 3, tmp_path / "plain")
    packers.pack_layers(plain, tmp_path, packer, settings, (".gate",))
    log = assert_matches(*written(tmp_path))
    assert re.search(r"Linear layers in .*: 2\n", log)
    assert "Experts' layers" not in log


def test_another_experts_scale_fails_the_check(base: Base, tmp_path: Path) -> None:
    folder, dequantized = write_case(base, "mixtral", "fp8-tensors", tmp_path)

    def share(tensors: Tensors) -> None:
        tensors[f"{EXPERTS}.3.w2.weight_scale"] = tensors[f"{EXPERTS}.0.w2.weight_scale"].clone()

    edit_tensors(folder / "model.safetensors", share)
    with pytest.raises(AssertionError, match="mean error"):
        assert_matches(folder, dequantized)


@pytest.mark.parametrize("name", ["gptq-act-order", "fp8-tensors", "fp8-blocks", "quark-mxfp4"])
def test_dummy_experts_take_the_configs_scheme(base: Base, name: str, tmp_path: Path) -> None:
    folder, _ = write_case(base, "mixtral", name, tmp_path)
    (folder / "model.safetensors").unlink()
    with serve(folder, "--load-format", "dummy") as server:
        (sequence,), _ = complete(server, random_prompts(0, [20], VOCAB_SIZE), 4)
    assert_counts_experts(server.log, "mixtral", name)
    flat = -math.log(VOCAB_SIZE)
    assert all(flat + 1 < max(row.values()) < flat + 6 for row in sequence.logprobs)


def test_quantization_fp8_leaves_the_router(base: Base, tmp_path: Path) -> None:
    packers.pack_layers(base("qwen3_moe-ragged"), tmp_path, BY_ROWS, {})
    log = assert_matches(base("qwen3_moe-ragged"), written(tmp_path)[1], "--quantization", "fp8")
    assert "6 to ptpc_fp8, 0 left" in log
    assert "Linear layers in FP8 (dynamic): 4" in log


def test_atoms_patterns_match_experts_and_routers(base: Base, tmp_path: Path) -> None:
    def pack(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
        is_chosen = module.startswith("model.layers.0.block_sparse_moe.experts")
        return (packers.mxfp8 if is_chosen else packers.unquantized)(module, weight)

    settings = {
        "layer_quant_config": {"*.block_sparse_moe.experts*": "mxfp8"},
        "exclude_layer": ["lm_head", "*.gate.*", EXPERTS],
    }
    packers.pack_layers(base("mixtral-ragged"), tmp_path, pack, {})
    flags = "--online-quant-config", json.dumps(settings)
    log = assert_matches(base("mixtral-ragged"), written(tmp_path)[1], *flags)
    assert "1 to mxfp8, 5 left" in log
    assert "matches no layer" not in log


def test_experts_whose_schemes_differ_are_named(base: Base, tmp_path: Path) -> None:
    def pack(module: str, weight: Tensor) -> tuple[Tensors, Tensor]:
        packer = by_module(BY_ROWS, down_proj=packers.unquantized)
        return (packer if module.startswith(f"{EXPERTS}.2.") else BY_ROWS)(module, weight)

    packers.pack_layers(base("mixtral-whole"), tmp_path, pack, {"quant_method": "fp8"})
    message = refusal(written(tmp_path)[0])
    assert f"{EXPERTS}.0.w2 are FP8 (dynamic) and those of {EXPERTS}.2.w2 are not quant" in message


def test_a_quantized_stack_is_refused(tmp_path: Path) -> None:
    shape = {**QWEN3_MOE, "moe_intermediate_size": 64}
    folder = write_checkpoint(Recipe("qwen3_moe", shape, has_stacked_experts=True), tmp_path)
    name = "model.layers.0.mlp.experts.down_proj"
    edit_tensors(folder / "model.safetensors", lambda all: all.update({name: all[name].to(FP8)}))
    edit_config(folder, {"quantization_config": {"quant_method": "fp8"}})
    message = refusal(folder)
    assert name in message
    assert "has the type F8_E4M3" in message
