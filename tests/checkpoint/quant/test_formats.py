"""Each quantized format against transformers' model of the dequantized checkpoint."""

import json
import math
import re

import pytest
import torch

from support import packers
from support.checkpoints import VOCAB_SIZE, edit_config, edit_tensors, read_config
from support.loading import assert_inspect_says, inspection, refusal
from support.parallel import Layout
from support.parity import complete, random_prompts
from support.quantized import CASES, assert_matches, by_module, gptq_settings, serve

LAYER = "model.layers.1"


@pytest.mark.parametrize("name", CASES)
def test_matches_the_dequantized_checkpoint(case, name):
    folder, dequantized = case(name)
    assert CASES[name].scheme in assert_matches(folder, dequantized)
    assert "shapes are right" in inspection(folder)


def test_a_shifted_zero_point_fails(case):
    folder, dequantized = case("gptq-8-bits")
    settings = {**read_config(folder)["quantization_config"], "checkpoint_format": "gptq_v2"}
    edit_config(folder, {"quantization_config": settings})
    with pytest.raises(AssertionError, match="mean error"):
        assert_matches(folder, dequantized)


def test_compressed_tensors_in_act_order(case):
    """The library no longer writes it. Its layout is that of GPTQ, transposed."""
    folder, dequantized = case("gptq-v2")

    def transpose(tensors):
        for module in [name.removesuffix(".qweight") for name in tensors if "qweight" in name]:
            tensors[f"{module}.weight_g_idx"] = tensors.pop(f"{module}.g_idx")
            for old, new in {
                "qweight": "packed",
                "scales": "scale",
                "qzeros": "zero_point",
            }.items():
                tensors[f"{module}.weight_{new}"] = tensors.pop(f"{module}.{old}").T.contiguous()

    edit_tensors(folder / "model.safetensors", transpose)
    weights = {"num_bits": 4, "group_size": 64, "symmetric": False, "actorder": "group"}
    groups = {"all": {"targets": ["Linear"], "weights": weights}}
    settings = {"quant_method": "compressed-tensors", "config_groups": groups}
    edit_config(folder, {"quantization_config": settings})
    assert "in act-order: 8" in assert_matches(folder, dequantized)


@pytest.mark.parametrize(
    ("name", "file", "settings"),
    [
        ("gptq-zero-points", "quantize_config.json", {"bits": 4, "group_size": 32, "sym": False}),
        ("awq", "quant_config.json", {"w_bit": 4, "q_group_size": 32, "zero_point": True}),
    ],
)
def test_settings_may_be_in_a_file_of_their_own(case, name, file, settings):
    folder, dequantized = case(name)
    edit_config(folder, {"quantization_config": ...})
    (folder / file).write_text(json.dumps(settings))
    assert_matches(folder, dequantized)


def test_the_flag_may_name_the_checkpoints_method(case):
    folder, dequantized = case("gptq")
    assert_matches(folder, dequantized, "--quantization", "gptq_marlin")
    assert "--quantization is awq, but the checkpoint is gptq" in refusal(
        folder, "--quantization", "awq"
    )


@pytest.mark.parametrize("name", CASES)
def test_dummy_weights_take_the_configs_scheme(case, name):
    folder, _ = case(name)
    (folder / "model.safetensors").unlink()
    with serve(folder, "--load-format", "dummy") as server:
        (sequence,), _ = complete(server, random_prompts(0, [20], VOCAB_SIZE), 4)
    assert CASES[name].scheme in server.log
    # Logits of about unit variance: neither overflowed nor all alike.
    flat = -math.log(VOCAB_SIZE)
    assert all(flat + 1 < max(row.values()) < flat + 6 for row in sequence.logprobs)


def test_the_memory_plan_counts_compressed_sizes(case):
    folder, _ = case("gptq")
    width, layers = 1 << 20, 4096
    edit_config(
        folder,
        {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": layers}
        | {"layer_types": ...},
    )
    message = refusal(folder, "--load-format", "dummy")
    gibibytes = float(re.search(r"need ([\d.]+) GiB", message)[1])
    assert gibibytes == pytest.approx(layers * 3 * width**2 * (1 / 2 + 2 / 128) / 2**30, rel=0.01)


def filled(value):
    return lambda tensor: torch.full(tensor.shape, value).to(tensor.dtype)


BAD_TENSORS = [
    ("gptq", "mlp.up_proj.qweight", lambda t: t.T.contiguous(), "calls for [32, 384]"),
    ("gptq", "mlp.up_proj.qweight", lambda t: t.long(), "type I64, but only I32 is"),
    ("gptq", "mlp.up_proj.scales", lambda t: t[:1].clone(), "calls for [2, 384]"),
    ("gptq", "mlp.up_proj.scales", filled(math.inf), "not finite"),
    ("gptq", "mlp.up_proj.qzeros", filled(0x76543210), "sym is true"),
    ("gptq", "mlp.up_proj.qzeros", None, "lack tensor"),
    ("gptq", "mlp.up_proj.bias", filled(1), "has no place"),
    ("gptq", "mlp.up_proj.g_idx", filled(0), "column 128 does not fit group 0"),
    ("gptq", "mlp.up_proj.g_idx", filled(-1), "does not fit group -1"),
    ("gptq-act-order", "mlp.down_proj.g_idx", None, "lack tensor"),
    ("awq", "mlp.up_proj.qzeros", lambda t: t[1:].clone(), "calls for [8, 44]"),
    ("ct-w4a16", "mlp.up_proj.weight_scale", lambda t: t[:, :1].clone(), "calls for [384, 2]"),
    ("ct-mxfp8", "mlp.up_proj.weight_scale", filled(255), "not finite"),
    ("ct-nvfp4", "mlp.up_proj.weight_scale", filled(math.nan), "not finite"),
    ("ct-nvfp4", "mlp.up_proj.weight_global_scale", filled(0), "must be a positive number"),
    ("modelopt-nvfp4", "mlp.up_proj.weight_scale", lambda t: t.half(), "only F8_E4M3"),
    ("modelopt-nvfp4", "mlp.up_proj.weight_scale_2", None, "lack tensor"),
    ("fp8-tensors", "mlp.up_proj.weight", filled(math.nan), "holds a NaN"),
    ("fp8-tensors", "mlp.up_proj.weight", lambda t: t.to(torch.float8_e5m2), "only F8_E4M3"),
    ("fp8-tensors", "mlp.up_proj.input_scale", filled(0), "must be a positive number"),
    ("fp8-tensors", "mlp.up_proj.input_scale", None, "lack tensor"),
    ("fp8-blocks", "mlp.up_proj.weight_scale_inv", lambda t: t.T.contiguous(), "for [3, 2]"),
]


@pytest.mark.parametrize(("name", "tensor", "change", "reason"), BAD_TENSORS)
def test_a_bad_tensor_is_named(case, name, tensor, change, reason):
    folder, _ = case(name)

    def damage(tensors):
        old = tensors.pop(f"{LAYER}.{tensor}")
        if change:
            tensors[f"{LAYER}.{tensor}"] = change(old)

    edit_tensors(folder / "model.safetensors", damage)
    message = refusal(folder)
    assert f"{LAYER}.{tensor}" in message
    assert reason in message
    # Only the start reads the weights' values.
    if reason not in ("not finite", "sym is true", "holds a NaN"):
        assert_inspect_says(message, folder)


def test_parts_with_different_act_orders_are_named(case):
    folder, _ = case("gptq-act-order")
    key = f"{LAYER}.self_attn.k_proj.g_idx"
    edit_tensors(folder / "model.safetensors", lambda all: all.update({key: all[key].roll(1)}))
    attention = f"{LAYER}.self_attn"
    assert f"g_idx tensors of {attention}.q_proj and {attention}.k_proj" in refusal(folder)


@pytest.mark.parametrize("layout", [Layout(), Layout(tp=2)], ids=["whole", "divided"])
def test_the_parts_of_a_fused_layer_may_have_different_schemes(base, tmp_path, layout):
    settings = gptq_settings(4, 64, sym=False, desc_act=True)
    wide = packers.gptq(settings | {"bits": 8})
    packer = by_module(packers.gptq(settings), k_proj=packers.unquantized, up_proj=wide)
    settings["dynamic"] = {r".*\.up_proj": {"bits": 8}}
    packers.pack_layers(base("whole"), tmp_path, packer, settings)
    log = assert_matches(tmp_path / "quantized", tmp_path / "dequantized", *layout.flags())
    assert "qkv_proj have different schemes" in log
    assert "in act-order: 4" in log


WEIGHTS = "config_groups.group_0.weights"
BAD_SETTINGS = [
    ("gptq", "bits", 3, "only 4 and 8"),
    ("gptq", "group_size", 24, "a multiple of 16"),
    ("gptq", "checkpoint_format", "marlin", "only gptq and gptq_v2"),
    ("gptq", "rotation", "hadamard", "only plain quantized"),
    ("awq", "version", "gemv", "only gemm"),
    ("awq", "bits", 8, "only 4"),
    ("ct-w4a16", f"{WEIGHTS}.num_bits", 2, "only 4 and 8"),
    ("ct-w4a16", f"{WEIGHTS}.strategy", "tensor", "only group and channel"),
    ("ct-w8a16", "config_groups.group_0.input_activations", {"num_bits": 8}, "16-bit inputs"),
    ("ct-mxfp8", f"{WEIGHTS}.num_bits", 6, "only with 8"),
    ("ct-w4a16", "transform_config", {"config_groups": {}}, "not supported"),
    ("ct-w4a16", "sparsity_config.format", "sparse-24-bitmask", "only dense"),
    ("fp8-blocks", "weight_block_size", [64, 24], "a multiple of 16 columns"),
    ("fp8-tensors", "activation_scheme", "none", "only static and dynamic"),
    ("quark-mxfp4", "global_quant_config.weight.dtype", "uint4", "only fp8_e4m3 and fp4"),
    ("gptq", "pack_dtype", "int16", "only int32"),
    ("gptq", "act_bits", 8, "16-bit inputs"),
    ("gptq", "activation", "w4afp8", "only plain quantized"),
    ("gptq-v2", "format", "gptq", "another layout"),
    ("awq", "backend", "llm-awq", "only the layout gemm"),
    ("awq", "pack_method", "order", "only reorder"),
    ("fp8-blocks", "weight_scale_semantics", "logarithm", "only inverse"),
    ("fp8-blocks", "expert_dtype", "fp4", "only fp8"),
    ("ct-w4a16", "config_groups.group_0.format", "int-quantized", "only pack-quantized"),
    ("ct-w4a16", "config_groups.group_0.output_activations", {"num_bits": 8}, "outputs"),
    ("ct-w4a16", f"{WEIGHTS}.actorder", "random", "only weight"),
    ("quark-fp8", "global_quant_config.weight.is_scale_quant", True, "quantized scales"),
    *(
        (name, f"{place}scales_are_halved", False, "does not know this key")
        for name, place in [
            *((name, "") for name in ("gptq", "awq", "mxfp8", "ct-w4a16", "quark-fp8")),
            ("ct-w4a16", "config_groups.group_0."),
            ("ct-w4a16", f"{WEIGHTS}."),
            ("ct-fp8-static", "config_groups.group_0.input_activations."),
            ("quark-fp8", "global_quant_config."),
            ("quark-fp8", "layer_quant_config.*w2.input_tensors."),
        ]
    ),
]


@pytest.mark.parametrize(("name", "path", "value", "reason"), BAD_SETTINGS)
def test_an_unsupported_setting_is_named(case, name, path, value, reason):
    folder, _ = case(name)
    settings = section = read_config(folder)["quantization_config"]
    *parents, key = path.split(".")
    for parent in parents:
        section = section[parent]
    section[key] = value
    edit_config(folder, {"quantization_config": settings})
    message = refusal(folder)
    assert f"quantization_config.{path} is" in message
    assert reason in message
    assert_inspect_says(message, folder)
