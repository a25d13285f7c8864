"""Each quantized format, against transformers' model of the dequantized checkpoint."""

import functools
import json
import re
from dataclasses import replace

import pytest

from support import packers
from support.checkpoints import write_checkpoint
from support.hybrid import with_settings
from support.parallel import Layout
from support.quantized import BY_ROW, BY_TENSOR, CASES, assert_matches

WIDTHS = {"hidden_size": 256, "intermediate_size": 256, "tie_word_embeddings": False}
WIDTHS |= {"moe_intermediate_size": 256, "shared_expert_intermediate_size": 256}
WIDTHS |= {"num_experts": 4, "attention_bias": False}
# One for each way in which a format lays out rows, which these families pick and reorder.
SELECTED = [
    ("qwen3_5", "fp8-blocks"),
    ("qwen3_5", "gptq-act-order"),
    ("qwen3_5_moe", "ct-w4a16-zero-points-head"),
    ("qwen3_next", "awq"),
    ("qwen3_next", "fp8-tensors"),
]
ROOM = "--num-gpu-blocks-override", 200
FAMILIES = dict.fromkeys(family for family, _ in SELECTED)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    @functools.cache
    def write(name):
        recipe = replace(with_settings(name, **WIDTHS), outer_type=None, has_stacked_experts=False)
        return write_checkpoint(recipe, tmp_path_factory.mktemp(name))

    return write


@pytest.mark.parametrize(
    ("family", "name"),
    [
        pytest.param(*pair, marks=[] if pair in SELECTED else [pytest.mark.full_matrix])
        for pair in ((family, name) for family in FAMILIES for name in CASES)
    ],
)
def test_formats(base, family, name, tmp_path):
    CASES[name].write(base(family), tmp_path)
    for layout in Layout(), Layout(tp=2):
        flags = *layout.flags(), *ROOM
        log = assert_matches(tmp_path / "quantized", tmp_path / "dequantized", *flags)
        assert CASES[name].scheme.partition(":")[0] in log


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_next"])
def test_quantizing_while_loading_leaves_the_gates(base, family, tmp_path):
    packers.pack_layers(base(family), tmp_path, packers.fp8(BY_ROW, None), {})
    flags = "--quantization", "fp8", *Layout(tp=2).flags(), *ROOM
    assert_matches(base(family), tmp_path / "dequantized", *flags)


def test_modelopts_mixed_precision_as_nvidia_releases_it(base, tmp_path):
    """Attention of both kinds is in FP8, and the experts and lm_head are in NVFP4."""
    layers = {}

    def pack(module, weight):
        is_fp8 = "_attn." in module
        name = re.sub(r"(?<=\.experts)\..*", "", module.replace("model.", "model.language_model."))
        layers[name] = {"quant_algo": "FP8" if is_fp8 else "W4A16_NVFP4"}
        packer = packers.fp8(BY_TENSOR, (), is_static=True) if is_fp8 else packers.modelopt_nvfp4
        return packer(module, weight)

    packers.pack_layers(base("qwen3_5_moe"), tmp_path, pack, {}, (*packers.LAYERS, "lm_head"))
    settings = {"quant_algo": "MIXED_PRECISION", "quantized_layers": layers}
    side = {"quantization": settings | {"exclude_modules": ["mtp*"]}}
    (tmp_path / "quantized/hf_quant_config.json").write_text(json.dumps(side))
    log = assert_matches(tmp_path / "quantized", tmp_path / "dequantized", *ROOM)
    assert "Linear layers in NVFP4: 7" in log and "Linear layers in FP8 (static): 6" in log
    assert "Experts' layers in NVFP4: 24" in log
