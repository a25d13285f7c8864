"""Formats as other tools write them: packed and described by those tools' own code."""

import collections
import json
import logging

import pytest
import torch
import transformers
from safetensors.torch import load_file

from support import packers
from support.checkpoints import edit_config, edit_tensors, read_config
from support.loading import assert_inspect_says, inspection, refusal
from support.packers import MODELOPT, definitions
from support.quantized import BY_ROW, BY_TENSOR, INT4, assert_matches, by_module, preset

GPTQMODEL = "gptqmodel==7.7.0"
AUTO_ROUND = "auto-round==0.16.1"
GPTQMODEL_SETTINGS = {"desc_act": False, "lm_head": False, "pack_dtype": "int32"}
GPTQMODEL_SETTINGS |= {"meta": {"quantizer": ["gptqmodel:7.7.0"], "fallback": None}}


@pytest.fixture
def packed(base, tmp_path):
    """Gives the quantized folder and the dequantized one."""

    def write(packer, settings):
        packers.pack_layers(base("whole"), tmp_path, packer, settings)
        return tmp_path / "quantized", tmp_path / "dequantized"

    return write


def gptqmodel_fp8(method, block=None):
    member = "gptqmodel/nn_modules/qlinear/fp8.py"
    names = ("quantize_fp8_weight", "_compute_scale_inv", "_fp8_dtype_from_name")
    quantize = definitions(GPTQMODEL, member, *names).quantize_fp8_weight
    for name in ("fmt", "weight_block_size", "weight_scale_method"):
        quantize.__globals__[f"_normalize_fp8_{name}"] = lambda value, **_: value

    def pack(module, weight):
        codes, scales = quantize(weight, weight_scale_method=method, weight_block_size=block)
        spread = scales.kron(torch.ones(block)) if block else scales.view(-1, 1)
        meant = codes.float() / spread
        assert (meant - weight).norm() < 0.05 * weight.norm()
        return {"weight": codes, "weight_scale_inv": scales}, meant

    return pack


def gptqmodel_fp8_settings(method, block=None, **more):
    return GPTQMODEL_SETTINGS | {
        **dict.fromkeys(["method", "quant_method"], "fp8"),
        **dict.fromkeys(["format", "checkpoint_format"], "float8_e4m3fn"),
        **{"bits": 8, "group_size": -1, "weight_scale_semantics": "inverse"},
        **{"weight_scale_method": method, "weight_block_size": block, **more},
    }


@pytest.mark.parametrize(
    ("method", "block"),
    [("tensor", None), ("row", None), ("block", (128, 128)), ("block", (32, 64))],
)
def test_gptqmodels_fp8_scales_divide(packed, method, block):
    assert_matches(*packed(gptqmodel_fp8(method, block), gptqmodel_fp8_settings(method, block)))


def test_gptqmodels_fp8_may_differ_by_module(packed):
    packer = by_module(gptqmodel_fp8("block", (128, 128)), down_proj=gptqmodel_fp8("row"))
    rules = {"+:.*down_proj": {"weight_scale_method": "row"}}
    folder, dequantized = packed(packer, gptqmodel_fp8_settings("block", (128, 128), dynamic=rules))
    assert "in FP8: 2" in assert_matches(folder, dequantized)

    name = "model.layers.0.mlp.down_proj.weight_scale_inv"
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors[name].zero_())
    assert f"{name} in" in refusal(folder)


AWQ = {"quant_method": "awq", "bits": 4, "group_size": 32, "zero_point": False, "version": "gemm"}


def test_gptqmodels_symmetric_awq(packed):
    packer = by_module(packers.awq(32, True), down_proj=packers.awq(64, True))
    settings = AWQ | GPTQMODEL_SETTINGS | {"method": "awq", "format": "gemm"}
    settings |= {"checkpoint_format": "gemm", "dynamic": {".*down_proj": {"group_size": 64}}}
    assert_matches(*packed(packer, settings))


def test_quarks_symmetric_awq_is_another_format(packed):
    folder, _ = packed(packers.awq(32, True), AWQ | {"pack_method": "reorder"})
    assert "zero_point is false, but Quark then packs signed" in refusal(folder)


def auto_round_packer(file, bits):
    member = f"auto_round_extension/torch/{file}.py"
    pack_words = definitions(AUTO_ROUND, member, "pack_248_bits").pack_248_bits
    pack_words.__globals__["get_packing_device"] = lambda _: "cpu"

    def pack(module, weight):
        groups = packers.column_groups(weight.shape[1], 64)
        layer, scales, zeros = packers.round_to_integers(weight, groups, bits, is_symmetric=False)
        words = torch.nn.Module()
        vars(words).update(bits=bits, group_size=64, maxq=2**bits - 1, device="cpu")
        pack_words(words, layer, scales, zeros)
        tensors = {name: getattr(words, name) for name in ("qweight", "qzeros", "scales")}
        return tensors, layer.weight.data

    return pack


@pytest.mark.parametrize(
    ("packing", "file"),
    [("auto_round", "qlinear_torch"), ("auto_round:auto_gptq", "qlinear_torch_zp")],
)
def test_auto_round(packed, packing, file):
    packer = by_module(
        auto_round_packer(file, 4), down_proj=auto_round_packer(file, 8), o_proj=packers.unquantized
    )
    extra = {f"model.layers.{layer}.mlp.down_proj": {"bits": 8} for layer in range(2)}
    extra[r".*\.o_proj"] = {"bits": 16, "data_type": "float"}
    settings = {"quant_method": "auto-round", "packing_format": packing, "extra_config": extra}
    settings |= {"bits": 4, "group_size": 64, "sym": False, "data_type": "int", "iters": 0}
    log = assert_matches(*packed(packer, settings), "--quantization", "auto-round")
    assert "int8 in groups of 64 with zero points: 2" in log


def modelopt_blocks(module, weight):
    tensors, meant = packers.fp8((128, 128), None)(module, weight)
    grid = tensors["weight_scale"][:, None, :, None]
    return tensors | {"weight_scale": grid.squeeze() if grid.numel() == 1 else grid}, meant


MODELOPT_PACKERS = {
    "fp8": (packers.fp8(BY_TENSOR, (), is_static=True), 0),
    "fp8_pc_pt": (packers.fp8(BY_ROW, (-1,)), 0),
    "fp8_pb_wo": (modelopt_blocks, 128),
    "mxfp8": (packers.mxfp8, 32),
    "mxfp4": (packers.quark_mxfp4, 32),
    "w4a16_nvfp4": (packers.modelopt_nvfp4, 16),
}


def modelopt_settings(formats):
    """hf_quant_config.json, and what config.json says of it."""
    describe = definitions(
        MODELOPT,
        "modelopt/torch/export/quant_utils.py",
        *("process_layer_quant_config", "_prefix_wildcard_summarize_exclude_modules"),
    ).process_layer_quant_config
    convert = definitions(
        MODELOPT,
        "modelopt/torch/export/convert_hf_config.py",
        *("convert_hf_quant_config_format", "_quant_algo_to_group_config"),
    ).convert_hf_quant_config_format
    for function in (describe, convert):
        function.__globals__.update(
            GGML_FORMATS=(), QUANTIZATION_NONE=None, defaultdict=collections.defaultdict
        )
        function.__globals__["logger"] = logging.getLogger()
    layers = {"lm_head.quantization": None}
    for module, name in formats.items():
        layers[f"{module}.quantization"] = name
        layers[f"{module}.awq_block_size"] = MODELOPT_PACKERS[name][1]
    side = {"producer": {"name": "modelopt"}, "quantization": describe(layers)}
    side["quantization"]["kv_cache_quant_algo"] = "FP8"
    return side, convert(side)


@pytest.mark.parametrize(
    ("attention", "mlp", "place"),
    [
        ("fp8", "fp8", "side"),
        ("fp8", "fp8", "config"),
        ("fp8_pc_pt", "fp8_pb_wo", "side"),
        ("mxfp8", "mxfp4", "config"),
        ("fp8", "w4a16_nvfp4", "config"),
    ],
)
def test_modelopt(packed, attention, mlp, place):
    formats = {}

    def pack(module, weight):
        formats[module] = mlp if ".mlp." in module else attention
        return MODELOPT_PACKERS[formats[module]][0](module, weight)

    folder, dequantized = packed(pack, None)
    side, settings = modelopt_settings(formats)
    if place == "side":
        (folder / "hf_quant_config.json").write_text(json.dumps(side))
    else:
        edit_config(folder, {"quantization_config": settings})
    assert "shapes are right" in inspection(folder)
    assert_matches(folder, dequantized, "--quantization", "modelopt")


@pytest.mark.parametrize(
    "change",
    [{"quant_algo": "NVFP4_AWQ"}, {"kv_cache_quant_algo": "INT8"}, {"rotates": True}],
    ids=str,
)
def test_modelopts_other_settings_are_refused_without_the_weights(packed, change):
    folder, _ = packed(packers.unquantized, None)
    (folder / "model.safetensors").unlink()
    side = {"quantization": {"quant_algo": "FP8"} | change}
    (folder / "hf_quant_config.json").write_text(json.dumps(side))
    message = refusal(folder)
    assert f"hf_quant_config.json: quantization.{next(iter(change))} is" in message
    assert_inspect_says(message, folder)


def test_fbgemm(packed):
    settings = transformers.FbgemmFp8Config(modules_to_not_convert=["lm_head"]).to_dict()
    folders = packed(packers.fp8(BY_ROW, (-1, 1)), settings)
    assert "in FP8: 8" in assert_matches(*folders, "--quantization", "fbgemm_fp8")


def test_compressed_tensors_mxfp4(base, tmp_path):
    packers.compress(base("whole"), tmp_path, preset("MXFP4A16"), ["lm_head"])
    assert "weight_packed" in "".join(load_file(tmp_path / "quantized" / "model.safetensors"))
    assert "MXFP4: 8" in assert_matches(tmp_path / "quantized", tmp_path / "dequantized")


def test_autogptqs_own_folder(packed):
    """Its file is named after the bits, and config.json does not speak of them."""
    folder, dequantized = packed(packers.gptq(INT4), None)
    (folder / "model.safetensors").rename(folder / "gptq_model-4bit-128g.safetensors")
    settings = INT4 | {"model_file_base_name": "gptq_model-4bit-128g", "static_groups": False}
    (folder / "quantize_config.json").write_text(json.dumps(settings))
    assert_matches(folder, dequantized)


def test_the_settings_of_an_onnx_export_are_not_about_these_weights(packed):
    _, folder = packed(packers.unquantized, None)
    (folder / "quantize_config.json").write_text('{"per_channel": true, "reduce_range": true}')
    assert "shapes are right" in inspection(folder)


@pytest.mark.parametrize(
    ("algorithm", "cause"),
    [
        ({"name": "rotation", "r1": True, "r2": True}, None),
        ({"name": "rotation", "r4": True}, "algo_config[0].r4 is true"),
        ({"name": "svdquant"}, 'algo_config[0].name is "svdquant"'),
    ],
    ids=str,
)
def test_quarks_algorithms_must_leave_nothing_to_do(case, algorithm, cause):
    folder, _ = case("quark-fp8")
    settings = read_config(folder)["quantization_config"] | {"algo_config": [algorithm]}
    edit_config(folder, {"quantization_config": settings})
    assert (cause or "yes") in inspection(folder, status=2 if cause else 0)


@pytest.mark.parametrize(
    ("settings", "place"),
    [
        (INT4 | {"dynamic": {"up": {"halves": 1}}}, "dynamic.up"),
        (INT4 | {"extra_config": {"up": {"halves": 1}}}, "extra_config.up"),
        (INT4 | {"export": {"halves": 1}}, "export"),
        ({"quant_algo": "FP8", "quantized_layers": {"up": {"halves": 1}}}, "quantized_layers.up"),
    ],
)
def test_an_unknown_key_is_refused_for_a_module_too(base, settings, place):
    flags = ["--hf-overrides", json.dumps({"quantization_config": settings})]
    assert f"quantization_config.{place}.halves is 1, but" in refusal(base("whole"), *flags)
