"""Mixtures of experts beyond test_parity.py: their files, their settings and their memory."""

import functools
import json
import re
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from support.checkpoints import (
    RECIPES,
    VOCAB_SIZE,
    Recipe,
    edit_config,
    edit_tensors,
    write_checkpoint,
)
from support.experts import moe_blocks
from support.loading import assert_served_as, refusal
from support.parity import Reference, complete, random_prompts
from support.server import DEVICE, Server

Checkpoint = Callable[[str], Path]
FAMILIES = ["mixtral", "qwen3_moe"]
PROMPTS = random_prompts(0, [3, 100], VOCAB_SIZE)


def variant(family: str, settings: dict[str, object] | None = None, **changes: bool) -> Recipe:
    recipe = RECIPES[family]
    return replace(recipe, settings=recipe.settings | (settings or {}), is_sharded=False, **changes)


VARIANTS = {
    **{family: variant(family) for family in FAMILIES},
    **{f"{family}-stacked": variant(family, has_stacked_experts=True) for family in FAMILIES},
    **{f"{family}-random": variant(family, has_random_routing=True) for family in FAMILIES},
    "sparse-step": variant(
        "qwen3_moe",
        {"num_hidden_layers": 6, "decoder_sparse_step": 2, "mlp_only_layers": [3]},
        has_old_spelling=False,
    ),
}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory: pytest.TempPathFactory) -> Checkpoint:
    """Gives a new copy of the named variant."""
    original = functools.cache(
        lambda name: write_checkpoint(VARIANTS[name], tmp_path_factory.mktemp(name))
    )
    return lambda name: shutil.copytree(original(name), tmp_path_factory.mktemp("copy") / name)


def assert_matches_in_bfloat16(folder: Path, meant: Path, *flags: object) -> None:
    limits = ("--max-model-len", 256, "--max-num-seqs", 2, "--num-gpu-blocks-override", 32)
    with Server(folder, "--device", DEVICE, "--dtype", "bfloat16", *limits, *flags) as server:
        sequences, _ = complete(server, PROMPTS, 24)
    Reference(meant, "bfloat16").check(sequences)


@pytest.mark.parametrize("family", FAMILIES)
def test_experts_may_be_stacked(checkpoint: Checkpoint, family: str) -> None:
    folder = checkpoint(f"{family}-stacked")
    assert (
        load_file(folder / "model.safetensors")["model.layers.0.mlp.experts.down_proj"].dim() == 3
    )
    assert_matches_in_bfloat16(folder, checkpoint(family))


def test_swapped_experts_fail_the_check(checkpoint: Checkpoint) -> None:
    def swap(tensors: dict[str, torch.Tensor]) -> None:
        for name in ("w1", "w2", "w3"):
            a, b = (f"model.layers.1.block_sparse_moe.experts.{i}.{name}.weight" for i in (2, 3))
            tensors[a], tensors[b] = tensors[b], tensors[a]

    swapped = checkpoint("mixtral")
    edit_tensors(swapped / "model.safetensors", swap)
    with pytest.raises(AssertionError, match="mean error"):
        assert_matches_in_bfloat16(swapped, checkpoint("mixtral"))


def test_missing_renormalization_fails_the_check(checkpoint: Checkpoint) -> None:
    meant = checkpoint("qwen3_moe")
    edit_config(meant, {"norm_topk_prob": True})
    assert_matches_in_bfloat16(meant, meant)
    with pytest.raises(AssertionError, match="mean error"):
        assert_matches_in_bfloat16(checkpoint("qwen3_moe"), meant)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_checkpoints_have_no_near_ties(checkpoint: Checkpoint, family: str) -> None:
    model = Reference(checkpoint(family), "float32").models["float32"]
    logits = []
    for block in moe_blocks(model):
        block.gate.register_forward_hook(lambda _, inputs, outputs: logits.append(outputs[0]))
    with torch.inference_mode():
        model(torch.tensor(random_prompts(0, [256] * 8, VOCAB_SIZE)))
    best = torch.cat(logits).topk(model.config.num_experts_per_tok + 1).values
    # Sixteen steps of bfloat16, at the size of a chosen expert's logit.
    assert (best[:, -2] - best[:, -1]).min() > 0.25


MIXTRAL_DEFAULTS = ["num_local_experts", "num_experts_per_tok", "rope_theta", "rms_norm_eps"]
WINDOW = {"use_sliding_window": True, "sliding_window": 20, "max_window_layers": 2}
READINGS = {
    "mixtral with random routing": ("mixtral-random", {}),
    "qwen3_moe with random routing": ("qwen3_moe-random", {}),
    "mixtral defaults": ("mixtral", dict.fromkeys([*MIXTRAL_DEFAULTS, "sliding_window"], ...)),
    "all experts": ("mixtral", {"num_experts_per_tok": 8}),
    "qwen3_moe defaults": (
        "qwen3_moe",
        dict.fromkeys(["norm_topk_prob", "num_experts_per_tok"], ...),
    ),
    "a window in all layers": ("qwen3_moe", WINDOW),
    "every other layer": ("sparse-step", {}),
}


@pytest.mark.parametrize(("name", "changes"), READINGS.values(), ids=READINGS)
def test_reads_as_transformers_does(
    checkpoint: Checkpoint, name: str, changes: dict[str, object]
) -> None:
    folder = checkpoint(name)
    edit_config(folder, changes)
    assert_served_as(folder, folder)


@pytest.mark.parametrize(
    ("name", "changes", "reason"),
    [
        ("mixtral", {"num_experts_per_tok": 9}, "cannot take 9 of 8 experts"),
        ("mixtral", {"num_local_experts": 0}, "an integer from 1 to 1024"),
        ("mixtral", {"num_experts": 4}, "num_local_experts is 8"),
        ("mixtral", {"num_local_experts": 4}, "block_sparse_moe.gate.weight in"),
        ("mixtral-stacked", {"intermediate_size": 8}, "calls for [8, 16, 136]"),
        ("qwen3_moe", {"moe_intermediate_size": ...}, "moe_intermediate_size is missing"),
        ("qwen3_moe", {"decoder_sparse_step": 0}, "decoder_sparse_step is 0"),
        ("qwen3_moe", {"mlp_only_layers": []}, "lack tensor model.layers.1.mlp.gate.weight"),
    ],
)
def test_a_bad_setting_is_refused(
    checkpoint: Checkpoint, name: str, changes: dict[str, object], reason: str
) -> None:
    folder = checkpoint(name)
    edit_config(folder, changes)
    assert reason in refusal(folder)


def test_a_step_too_large_is_refused_before_any_weight_is_read(checkpoint: Checkpoint) -> None:
    """The weights do not suit the config, and only the experts' workspace is wide."""
    width = 1 << 15
    flags = ("--hf-overrides", json.dumps({"intermediate_size": width}))
    message = refusal(checkpoint("mixtral"), *flags, "--max-num-batched-tokens", "2000m")
    free, unit, most = re.search(
        r"with ([\d.]+) (.)iB of .* lower --max-num-batched-tokens to (\d+)", message
    ).groups()
    free_bytes = float(free) * {"M": 2**20, "G": 2**30}[unit]
    weights = 2 * 8 * 3 * 136 * width * 4
    assert int(most) * width * 4 + weights == pytest.approx(free_bytes, rel=0.1)
