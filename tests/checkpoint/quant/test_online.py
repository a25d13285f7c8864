"""Quantizing while loading, against checkpoints that were rounded the same way by torch."""

import json

import pytest
import torch

from support import packers
from support.checkpoints import edit_tensors
from support.loading import refusal
from support.quantized import BY_ROW, assert_matches, by_module, serve

BY_ROWS = packers.fp8(BY_ROW, None)
BY_BLOCKS = packers.fp8((128, 128), None)


def kept(module, weight):
    return {"weight": weight}, weight


def rounded(source, folder, packer):
    packers.pack_layers(source, folder, packer, {})
    return folder / "dequantized"


def online(**settings):
    return "--online_quant_config", json.dumps(settings)


def test_quantization_fp8_scales_each_row(base, tmp_path):
    meant = rounded(base("ragged"), tmp_path, BY_ROWS)
    log = assert_matches(base("ragged"), meant, "--quantization", "fp8")
    assert "8 to ptpc_fp8, 0 left" in log


PER_ROW = json.dumps({"online_quant_config": {"global_quant_config": "ptpc_fp8"}})


@pytest.mark.parametrize(
    ("flag", "value", "made"),
    [
        ("--quantization", "fp8_per_channel", "ptpc_fp8"),
        ("--quantization", "fp8_per_block", "per_block_fp8"),
        ("--quantization", "mxfp8", "mxfp8"),
        ("--additional-config", PER_ROW, "ptpc_fp8"),
        ("--model-loader-extra-config", PER_ROW, "ptpc_fp8"),
    ],
)
def test_other_engines_flags_choose_a_format(base, flag, value, made):
    with serve(base("ragged"), flag, value) as server:
        assert f"8 to {made}, 0 left" in server.log


def test_a_format_to_make_is_refused_for_a_quantized_checkpoint(case):
    folder, _ = case("fp8-blocks")
    assert "leave the flag out" in refusal(folder, "--quantization", "fp8_per_channel")


def test_each_layer_takes_the_format_of_its_first_pattern(base, tmp_path):
    packer = by_module(BY_BLOCKS, down_proj=packers.mxfp8, o_proj=BY_ROWS)

    def pack(module, weight):
        return (kept if module.startswith("model.layers.1.mlp") else packer)(module, weight)

    flags = online(
        global_quant_config="per_block_fp8",
        layer_quant_config={"*.down_proj": "mxfp8", "re:(o|down)_p": "ptpc_fp8", "*moe": "mxfp8"},
        exclude_layer=["lm_head", "model.embed_tokens", "model.layers.1.mlp", "model.layers.0.m"],
    )
    log = assert_matches(base("ragged"), rounded(base("ragged"), tmp_path, pack), *flags)
    assert "1 to mxfp8, 3 to per_block_fp8, 2 to ptpc_fp8, 2 left" in log
    unmatched = [line.split("'")[1] for line in log.splitlines() if "matches no layer" in line]
    assert unmatched == ["model.layers.0.m", "*moe"]


@pytest.mark.parametrize(("name", "scheme"), [("mxfp8", "MXFP8"), ("quark-mxfp4", "MXFP4")])
def test_an_excluded_layer_keeps_the_checkpoints_format(case, name, scheme, tmp_path):
    folder, dequantized = case(name)
    packer = by_module(BY_ROWS, gate_proj=kept, up_proj=kept, down_proj=kept)
    flags = online(global_quant_config="ptpc_fp8", exclude_layer="*mlp")
    log = assert_matches(folder, rounded(dequantized, tmp_path, packer), *flags)
    assert "4 to ptpc_fp8, 4 left" in log
    assert f"Linear layers in {scheme}" in log


def test_integer_layers_stay_as_they_are(case):
    log = assert_matches(*case("gptq"), *online(global_quant_config="ptpc_fp8"))
    assert "while loading: 8 left" in log


def test_dummy_weights_are_quantized_too(base):
    with serve(base("whole"), "--load-format", "dummy", "--quantization", "fp8") as server:
        assert "Linear layers in FP8 (dynamic): 8" in server.log


def test_a_value_that_is_not_finite_is_refused(checkpoint):
    folder = checkpoint("mistral")
    name = "model.layers.0.mlp.down_proj"
    edit_tensors(
        folder / "model.safetensors", lambda all: all[f"{name}.weight"][3].fill_(torch.nan)
    )
    assert f"{name} hold a value that is not finite" in refusal(folder, "--quantization", "fp8")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        (("--quantization", "int3"), "use one of fp8, auto-round"),
        (("--quantization", "gptq"), "the checkpoint is not quantized"),
        (("--quantization", "fp8", *online()), "do not go together"),
        (("--online-quant-config", "fp8"), "--online-quant-config is not valid JSON"),
        (online(global_quant_config="int8"), "are ptpc_fp8, per_block_fp8 and mxfp8"),
        (online(exclude_layers=["lm_head"]), "the only keys are"),
        (online(exclude_layer=[1]), "a list of strings"),
        (online(exclude_layer="re:("), "regular expression '('"),
    ],
)
def test_a_bad_flag_is_refused(base, flags, reason):
    assert reason in refusal(base("whole"), *flags)
