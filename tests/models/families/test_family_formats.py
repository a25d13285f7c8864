"""Quantized weights and caches, against transformers' model of the dequantized checkpoint."""

import functools
import shutil

import pytest
import torch
from safetensors.torch import load_file
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

from support import packers
from support.checkpoints import VOCAB_SIZE, edit_config, edit_tensors, write_checkpoint
from support.families import with_settings
from support.loading import refusal
from support.parallel import Layout
from support.parity import Reference, complete, random_prompts
from support.quantized import BY_ROW, CASES, assert_matches, round_fp8_inputs
from support.rounding import RoundedCache
from support.server import DEVICE, Server

WIDTHS = {"hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": False}
LAYOUTS = [Layout(), Layout(tp=2)]
# compressed-tensors is given a Llama, so these are the formats that the tests pack themselves.
FORMATS = [name for name in CASES if not name.startswith("ct-")]
SELECTED = [("gemma4", "gptq-act-order"), ("gemma4", "fp8-blocks"), ("gemma4_e2b", "awq")]
MXFP4 = {
    "quant_method": "mxfp4",
    "modules_to_not_convert": ["model.layers.*.self_attn", "model.layers.*.mlp.router", "lm_head"],
}


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return functools.cache(
        lambda name: write_checkpoint(with_settings(name, **WIDTHS), tmp_path_factory.mktemp(name))
    )


@pytest.mark.parametrize(
    ("name", "format_name"),
    [
        pytest.param(*pair, marks=[] if pair in SELECTED else [pytest.mark.full_matrix])
        for pair in ((name, each) for name in ("gemma4", "gemma4_e2b") for each in FORMATS)
    ],
)
def test_formats(base, name, format_name, tmp_path):
    CASES[format_name].write(base(name), tmp_path)
    for layout in LAYOUTS:
        log = assert_matches(tmp_path / "quantized", tmp_path / "dequantized", *layout.flags())
        assert CASES[format_name].scheme.partition(":")[0] in log


def test_quantizing_while_loading(base, tmp_path):
    packers.pack_layers(base("gemma4"), tmp_path, packers.fp8(BY_ROW, None), {})
    assert_matches(base("gemma4"), tmp_path / "dequantized", "--quantization", "fp8")


def test_a_layer_that_shares_an_fp8_cache_takes_its_scales(copy_of, family):
    scales = [(0.03, 5.0), (0.004, 0.011), (0.5, 0.02)]
    tensors = {
        f"model.layers.{layer}.self_attn.{name}": torch.tensor(scale)
        for layer, pair in enumerate(scales)
        for name, scale in zip(("k_scale", "v_scale"), pair, strict=True)
    }
    folder = copy_of("gemma4_e2b")
    edit_tensors(folder / "model.safetensors", lambda stored: stored.update(tensors))
    rounding = RoundedCache([*scales, scales[2], scales[1]])
    assert_matches(folder, family("gemma4_e2b"), "--kv-cache-dtype", "fp8", rounding=rounding)


@pytest.fixture(scope="module")
def mxfp4(family, tmp_path_factory):
    """gpt-oss with random codes, as it is released, and as transformers unpacks that."""
    root = tmp_path_factory.mktemp("mxfp4")
    generator = torch.Generator().manual_seed(0)
    packed, unpacked = {}, {}
    for name, stack in load_file(family("gpt_oss") / "model.safetensors").items():
        if not name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            continue
        groups = stack.float().transpose(1, 2).unflatten(-1, (-1, 32))
        blocks = torch.randint(256, (*groups.shape[:3], 16), generator=generator).byte()
        # Random codes have a deviation of about 3.
        scales = (127 + (groups.std(-1) / 3).log2().round()).byte()
        packed |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
        unpacked[name] = convert_moe_packed_tensors(blocks, scales).contiguous()

    def pack(tensors):
        for name in unpacked:
            del tensors[name]
        tensors.update(packed)

    for name, change in ("quantized", pack), ("unpacked", lambda stored: stored.update(unpacked)):
        edit_tensors(shutil.copytree(family("gpt_oss"), root / name) / "model.safetensors", change)
    edit_config(root / "quantized", {"quantization_config": MXFP4})
    return root


@pytest.mark.parametrize("layout", [*LAYOUTS, Layout(tp=2, ep=True), Layout(tp=2, dp=2)], ids=str)
def test_gpt_oss_in_mxfp4(mxfp4, layout):
    log = assert_matches(mxfp4 / "quantized", mxfp4 / "unpacked", *layout.flags())
    assert "Experts' layers in MXFP4: 32" in log and "Linear layers in" not in log


def test_gpt_oss_in_16_bits_meets_the_reference_that_a_gpu_gets(mxfp4):
    with Server(mxfp4 / "quantized", "--device", DEVICE, "--dtype", "bfloat16") as server:
        sequences, _ = complete(server, random_prompts(0, [3, 100], VOCAB_SIZE), 24)
    reference = Reference(mxfp4 / "unpacked", "bfloat16")
    round_fp8_inputs(reference.models["bfloat16"], mxfp4 / "quantized")
    reference.check(sequences)


@pytest.mark.parametrize("method", ["mxfp4", "gpt_oss_mxfp4"])
def test_vllms_names_for_that_format_are_taken(mxfp4, method):
    assert_matches(mxfp4 / "quantized", mxfp4 / "unpacked", "--quantization", method)


def test_a_faulty_stack_is_refused(mxfp4, tmp_path):
    name = "model.layers.1.mlp.experts.down_proj_scales"
    folder = shutil.copytree(mxfp4 / "quantized", tmp_path / "faulty")
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors[name][3, 5].fill_(255))
    assert f"{name} in" in (message := refusal(folder)) and "not finite" in message
    edit_config(folder, {"intermediate_size": 64})
    assert "calls for [8, 128, 5, 16]" in refusal(folder)
    edit_config(folder, {"hidden_size": 160, "quantization_config": ...})
    assert "says how they are quantized" in refusal(folder)
