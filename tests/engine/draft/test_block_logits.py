"""What block drafters compute, against dflash and speculators."""

import copy
import functools

import pytest
import torch

from support.block_drafters import SELECTOR, SpeculatorsDrafter, ZLabDrafter, windows
from support.checkpoints import MAX_LENGTH, edit_config, read_config
from support.draft_probe import DTYPE, converted, draft, has_accepted, load, share_of_limit
from support.parity import WideProducts

TAPS = [1, 4, 9]
OUTPUTS = {"target_layer_ids": [0, 3, 8, 5]}
# speculators trains with a window that starts from the anchor, but is served with a sliding one.
WIDE_WINDOWS = windows(MAX_LENGTH)


@torch.no_grad()
def check(target, drafter, folder):
    """Gives the logits' error as a share of its limit, and the shares of our drafts and of the
    oracle's own in DTYPE that differ from the exact ones."""
    text, passes = draft(target, folder)
    assert has_accepted(passes)
    passes = passes[:4] + passes[4::3]

    @functools.cache
    def run(dtype):
        model = load(target, dtype)
        states = model(torch.tensor([text]), output_hidden_states=True).hidden_states
        own = copy.copy(drafter)
        own.model = converted(drafter.model, dtype)
        blocks = [own.draft(model, states, each["position"], each["newest"]) for each in passes]
        return [torch.cat(parts) for parts in zip(*blocks, strict=True)]

    drafts = torch.tensor([token for each in passes for token in each["newest"][1:]])
    exact = run("float32")[1]
    with WideProducts():
        differing = [(exact != each).float().mean() for each in (drafts, run(DTYPE)[1])]
    return share_of_limit(passes, lambda dtype: run(dtype)[0]), *differing


def assert_matches(target, drafter, folder):
    error, differing, oracle_differing = check(target, drafter, folder)
    assert error < 1
    # Rounding decides between drafts that are nearly as good.
    assert differing <= (0 if DTYPE == "float32" else max(0.1, oracle_differing))


@pytest.mark.parametrize(
    ("layers", "keys"),
    [
        pytest.param({}, {}, id="default taps"),
        pytest.param(windows(20), OUTPUTS, id="causal windows"),
        pytest.param({"is_causal": True, "attention_bias": True}, OUTPUTS, id="causal"),
        pytest.param({**windows(20), "is_causal": False}, OUTPUTS | SELECTOR, id="DFlash2"),
    ],
)
def test_z_lab(model, tmp_path, layers, keys):
    drafter = ZLabDrafter(load(model("keen")), layers, keys)
    assert_matches(model("keen"), drafter, drafter.save(tmp_path))


@pytest.mark.parametrize(
    ("method", "architecture", "layers", "keys"),
    [
        ("DFlash", None, WIDE_WINDOWS, {"draft_vocab_size": 64}),
        ("DFlash2", None, WIDE_WINDOWS, SELECTOR),
        ("DSpark", None, None, {"markov_rank": 16, "draft_vocab_size": 64}),
        ("DSpark", "DSparkDraftModel", None, {"markov_rank": 8, "markov_head_type": "gated"}),
        ("DSpark", "Qwen3DSparkModel", None, {"markov_rank": 16, "markov_head_type": "rnn"}),
        (
            "DSpark",
            None,
            None,
            {"markov_rank": 16, "markov_head_type": "rnn", "sample_from_anchor": False},
        ),
    ],
)
def test_speculators(model, tmp_path, method, architecture, layers, keys):
    drafter = SpeculatorsDrafter(load(model("keen")), method, TAPS, layers, **keys)
    assert_matches(model("keen"), drafter, drafter.save(tmp_path, architecture))


def test_a_tap_that_is_off_by_one_fails_the_check(model, tmp_path):
    drafter = ZLabDrafter(load(model("keen")), {}, OUTPUTS)
    keys = read_config(drafter.save(tmp_path))["dflash_config"]
    edit_config(tmp_path, {"dflash_config": keys | {"target_layer_ids": [0, 4, 8, 5]}})
    error, *_ = check(model("keen"), drafter, tmp_path)
    assert error > 1
