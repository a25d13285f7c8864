"""What drafters compute, against speculators and transformers. A wrong one spoils no reply."""

import json
import subprocess

import pytest
import torch
import transformers

from support.checkpoints import VOCAB_SIZE
from support.drafters import FAVOURED, head_logits, make_head, save_head
from support.parity import random_prompts
from support.programs import program
from support.server import DEVICE

DTYPE = "float32" if DEVICE == "cpu" else "float16"
# Of logits whose deviation is 3. A GPU has rounded to 16 bits in each of a dozen layers.
TOLERANCE = 2e-3 if DEVICE == "cpu" else 0.25
(PROMPT,) = random_prompts(1, [110], VOCAB_SIZE)
TAPS = [1, 4, 9]


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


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


def largest_error(target, head, folder):
    text, drafts = draft(target, folder)
    assert max(len(row["newest"]) for row in drafts) > (3 if len(head.layers) == 1 else 2)
    positions = sorted({row["position"] for row in drafts})
    assert positions != list(range(positions[0], positions[-1] + 1)), "no draft was accepted"
    with torch.no_grad():
        states = load(target)(torch.tensor([text]), output_hidden_states=True).hidden_states
    errors = []
    for row in drafts[:12] + drafts[12::4]:
        *newest, token = row["newest"]
        logits = torch.tensor(row["logits"])
        best = logits.argmax()
        assert token == best + (0 if head.d2t is None else head.d2t[best])
        errors.append((logits - head_logits(head, states, text[: row["position"]], newest)).abs())
    return torch.stack(errors).max().item()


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
    assert largest_error(model("llama"), head, tmp_path) < TOLERANCE


def test_a_tap_that_is_off_by_one_fails_the_check(model, tmp_path):
    head = make_head(load(model("llama")), TAPS)
    save_head(head, tmp_path, "speculators", [1, 5, 9])
    assert largest_error(model("llama"), head, tmp_path) > 4 * TOLERANCE


def test_a_draft_model(model):
    text, drafts = draft(model("windows"), model("small"))
    assert max(len(row["newest"]) for row in drafts) > 3
    small = load(model("small"))
    for row in drafts:
        tokens = torch.tensor([text[: row["position"]] + row["newest"][:-1]])
        with torch.no_grad():
            error = small(tokens).logits[0, -1] - torch.tensor(row["logits"])
        assert error.abs().max() < TOLERANCE
