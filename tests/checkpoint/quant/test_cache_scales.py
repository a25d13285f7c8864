"""An FP8 cache, against transformers with keys and values that are rounded likewise."""

import pytest
import torch

from support.checkpoints import edit_tensors
from support.loading import refusal
from support.quantized import assert_matches
from support.rounding import RoundedCache

# For each layer's keys and values. With 5 small values are subnormal, and 0.004 clips large keys.
SCALES = [(0.03, 5.0), (0.004, 0.011)]
FP8_CACHE = ("--kv-cache-dtype", "fp8")


def add_scales(folder, names, shape=()):
    scales = {
        f"model.layers.{layer}.self_attn.{name}": torch.full(shape, scale)
        for layer, pair in enumerate(SCALES)
        for name, scale in zip(names, pair, strict=True)
    }
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors.update(scales))


@pytest.mark.parametrize(
    "names",
    [
        ("k_scale", "v_scale"),
        ("k_proj.output_scale", "v_proj.output_scale"),
        ("k_proj.k_scale", "v_proj.v_scale"),
    ],
)
@pytest.mark.known_fault
def test_the_checkpoints_scales_are_applied(case, names):
    folder, dequantized = case("ct-w8a16")
    add_scales(folder, names)
    assert_matches(folder, dequantized, *FP8_CACHE, rounding=RoundedCache(SCALES))


@pytest.mark.known_fault
def test_unused_scales_are_reported(case):
    folder, dequantized = case("ct-w8a16")
    add_scales(folder, ("k_scale", "v_scale"))
    add_scales(folder, ("q_scale", "prob_output_scale"))
    log = assert_matches(folder, dequantized)
    assert log.count("unused without --kv-cache-dtype fp8") == 1
    assert log.count("4 scales of queries or attention weights are unused") == 1


def test_missing_scales_are_one(base):
    assert_matches(base("whole"), base("whole"), *FP8_CACHE, rounding=RoundedCache([(1, 1)]))


def test_scales_for_each_head_suit_only_the_models_type(case):
    folder, dequantized = case("ct-w8a16")
    add_scales(folder, ("k_scale", "v_scale"), shape=(2, 1, 1))
    assert_matches(folder, dequantized)
    message = refusal(folder, *FP8_CACHE)
    assert "self_attn.k_scale" in message
    assert "use --kv-cache-dtype auto" in message


def test_another_type_is_refused(base):
    assert "or fp8 or fp8_e4m3" in refusal(base("whole"), "--kv-cache-dtype", "fp8_e5m2")
