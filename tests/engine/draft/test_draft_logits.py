"""What drafters compute, against speculators and transformers. A wrong one spoils no reply."""

import copy
import json
import subprocess

import pytest
import torch
import transformers

from support.checkpoints import VOCAB_SIZE
from support.drafters import FAVOURED, head_logits, make_head, save_head
from support.parity import (
    ALLOWED_ERROR_RATIO,
    ALLOWED_PEAK_RATIO,
    FLOAT32_TOLERANCE,
    WideProducts,
    random_prompts,
)
from support.programs import program
from support.server import DEVICE

DTYPE = "float32" if DEVICE == "cpu" else "float16"
(PROMPT,) = random_prompts(1, [110], VOCAB_SIZE)
TAPS = [1, 4, 9]


def load(folder, dtype="float32"):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def draft(target, drafter):
    """Gives the prompt with its reply, and what the drafter had and gave for each draft."""
    config = json.dumps({"model": str(drafter)})
    wish = json.dumps({"prompt": PROMPT, "favoured": FAVOURED})
    command = [program("draft_probe"), DEVICE, DTYPE, target, config, wish]
    probe = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert probe.returncode == 0, probe.stderr
    *drafts, reply = map(json.loads, probe.stdout.splitlines())
    text = PROMPT + reply
    # The host may have been a step ahead when the reply ended.
    return text, [row for row in drafts if row["position"] < len(text)]


@torch.no_grad()
def share_of_limit(drafts, oracle):
    """The largest error, over what the parity tests allow. `oracle(dtype)` gives all the logits."""
    exact = oracle("float32")
    error = (torch.tensor([row["logits"] for row in drafts]) - exact).abs().max()
    limit = FLOAT32_TOLERANCE
    if DTYPE != "float32":
        with WideProducts():
            limit = ALLOWED_PEAK_RATIO * ALLOWED_ERROR_RATIO * (oracle(DTYPE) - exact).abs().max()
    print(f"largest error {error:.2e}, limit {limit:.2e}")
    return error / limit


def check_head(target, head, folder):
    text, drafts = draft(target, folder)
    assert max(len(row["newest"]) for row in drafts) > (3 if len(head.layers) == 1 else 2)
    positions = sorted({row["position"] for row in drafts})
    assert positions != list(range(positions[0], positions[-1] + 1)), "no draft was accepted"
    for row in drafts:
        best = torch.tensor(row["logits"]).argmax()
        assert row["newest"][-1] == best + head.d2t[best]
    drafts = drafts[:12] + drafts[12::4]

    def oracle(dtype):
        states = load(target, dtype)(torch.tensor([text]), output_hidden_states=True).hidden_states
        own = copy.deepcopy(head)
        # As in a model that transformers loads, RoPE's frequencies stay in float32.
        for parameter in own.parameters():
            parameter.data = parameter.data.to(getattr(torch, dtype))
        asked = [(text[: row["position"]], row["newest"][:-1]) for row in drafts]
        return torch.stack([head_logits(own, states, *context) for context in asked])

    return share_of_limit(drafts, oracle)


QWEN3_LAYERS = {"model_type": "qwen3", "num_hidden_layers": 2}


@pytest.mark.parametrize(
    ("dialect", "taps", "has_embeddings", "settings"),
    [
        ("original", None, False, {}),
        ("specforge", TAPS, True, {"norm_before_fc": True}),
        ("speculators", TAPS, True, {"norm_before_residual": True, "layers": QWEN3_LAYERS}),
        ("speculators", [0, 3], False, {"fc_norm": True, "norm_output": True}),
    ],
)
def test_eagle3(model, tmp_path, dialect, taps, has_embeddings, settings):
    head = make_head(load(model("llama")), taps or [2, 5, 7], **settings)
    if has_embeddings:
        head.embed_tokens.weight.data = head.embed_tokens.weight.data.flip(0)
    save_head(head, tmp_path, dialect, taps, has_embeddings)
    assert check_head(model("llama"), head, tmp_path) < 1


def test_a_tap_that_is_off_by_one_fails_the_check(model, tmp_path):
    head = make_head(load(model("llama")), TAPS)
    save_head(head, tmp_path, "speculators", [1, 5, 9])
    assert check_head(model("llama"), head, tmp_path) > 1


def test_a_draft_model(model):
    text, drafts = draft(model("windows"), model("small"))
    assert max(len(row["newest"]) for row in drafts) > 3

    def oracle(dtype):
        small = load(model("small"), dtype)
        asked = [text[: row["position"]] + row["newest"][:-1] for row in drafts]
        return torch.stack([small(torch.tensor([tokens])).logits[0, -1] for tokens in asked])

    assert share_of_limit(drafts, oracle) < 1
