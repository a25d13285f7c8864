"""Reads what a drafter computes, and judges it as the parity tests judge a model."""

import copy
import json
import subprocess

import torch
import transformers

from support.checkpoints import VOCAB_SIZE
from support.drafters import FAVOURED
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


def load(folder, dtype="float32"):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def converted(drafter, dtype):
    """As in a model that transformers loads, RoPE's frequencies stay in float32."""
    drafter = copy.deepcopy(drafter)
    for parameter in drafter.parameters():
        parameter.data = parameter.data.to(getattr(torch, dtype))
    return drafter


def draft(target, drafter):
    """Gives the prompt with its reply, and the drafter's passes.

    Each has the `position` of the newest token, that token and all drafts so far as `newest`, and
    the `logits` of its own drafts. Without a `drafter`, the target's MTP head drafts.
    """
    source = {"model": str(drafter)} if drafter else {"method": "mtp"}
    config = json.dumps({**source, "quantization": "none", "enable_adaptive_verification": False})
    wish = json.dumps({"prompt": PROMPT, "favoured": FAVOURED})
    command = [program("draft_probe"), DEVICE, DTYPE, target, config, wish]
    probe = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert probe.returncode == 0, probe.stderr
    *passes, reply = map(json.loads, probe.stdout.splitlines())
    text = PROMPT + reply
    # The host may have been a step ahead when the reply ended.
    return text, [each for each in passes if each["position"] < len(text)]


def has_accepted(passes):
    positions = sorted({each["position"] for each in passes})
    return positions != list(range(positions[0], positions[-1] + 1))


@torch.no_grad()
def share_of_limit(passes, oracle):
    """The largest error, over what the parity tests allow. `oracle(dtype)` gives all the logits."""
    exact = oracle("float32")
    error = (torch.tensor([row for each in passes for row in each["logits"]]) - exact).abs().max()
    limit = FLOAT32_TOLERANCE
    if DTYPE != "float32":
        with WideProducts():
            limit = ALLOWED_PEAK_RATIO * ALLOWED_ERROR_RATIO * (oracle(DTYPE) - exact).abs().max()
    print(f"largest error {error:.2e}, limit {limit:.2e}")
    return error / limit
