"""Tiny random EAGLE-3 heads, made and run by speculators, and saved in each dialect."""

import functools
import importlib
import sys
from unittest import mock

import torch
from prometheus_client.parser import text_string_to_metric_families
from safetensors.torch import save_file

from support.checkpoints import SHARED_SETTINGS, VOCAB_SIZE, heads, rope, scaled, write_config
from support.packages import package_wheel

# A target that is made to choose between these two accepts about half of a random head's drafts.
FAVOURED = [17, 400]
HEAD_SIZE = 64
TAPS_KEY = "eagle_aux_hidden_state_layer_ids"


def counter(server, name):
    for family in text_string_to_metric_families(server.http.get("/metrics").text):
        if family.name == f"vllm:spec_decode_num_{name}":
            return sum(sample.value for sample in family.samples)
    raise KeyError(name)


@functools.cache
def speculators():
    sys.path.append(str(package_wheel("speculators==0.9.0")))
    # Only its trainer needs this module, which would import several large packages.
    sys.modules["speculators.train.data"] = mock.MagicMock()
    return importlib.import_module("speculators.models")


def randomized(drafter):
    generator = torch.Generator().manual_seed(1)
    for name, parameter in drafter.named_parameters():
        noise = torch.randn(parameter.shape, generator=generator)
        parameter.data = scaled(name, noise).bfloat16().float()
    return drafter.eval()


def to_favoured(draft_vocab_size):
    """A `d2t` by which every draft is one of FAVOURED."""
    rows = torch.arange(draft_vocab_size)
    return torch.tensor(FAVOURED)[rows % 2] - rows


def make_head(target, taps, layers=None, draft_vocab_size=HEAD_SIZE, **settings):
    layers = {
        "model_type": "llama",
        **SHARED_SETTINGS,
        **heads(4, 2, 64),
        **rope("default", 3e4),
        "num_hidden_layers": 1,
        **(layers or {}),
    }
    config = speculators().Eagle3SpeculatorConfig(
        transformer_layer_config=layers,
        draft_vocab_size=draft_vocab_size,
        **{TAPS_KEY: taps},
        **settings,
    )
    config.transformer_layer_config._attn_implementation = "eager"
    head = randomized(speculators().Eagle3DraftModel(config))
    head.embed_tokens.weight.data = target.get_input_embeddings().weight.data.float()
    if draft_vocab_size != VOCAB_SIZE:
        head.d2t = to_favoured(draft_vocab_size)
    head.settings = {"draft_vocab_size": draft_vocab_size, **settings}
    return head


def save_head(head, folder, dialect, taps, has_embeddings=True):
    """`taps` are the layers whose inputs the config is to name, if any."""
    folder.mkdir(exist_ok=True)
    layers = head.config.transformer_layer_config.to_diff_dict()
    tensors = {
        name: tensor.clone()
        for name, tensor in head.state_dict().items()
        if not name.startswith("verifier") and (has_embeddings or "embed_tokens" not in name)
    }
    if dialect == "speculators":
        config = {"speculators_model_type": "eagle3", "transformer_layer_config": layers}
        config[TAPS_KEY] = taps
    else:
        tensors = {name.replace("layers.0", "midlayer"): value for name, value in tensors.items()}
        architecture = {"specforge": "LlamaForCausalLMEagle3", "original": "LlamaForCausalLM"}
        config = {**layers, "architectures": [architecture[dialect]]}
        if taps:
            config["eagle_config"] = {TAPS_KEY: [tap - 1 for tap in taps]}
    write_config(folder, config | head.settings)
    save_file(tensors, folder / "model.safetensors")
    return folder


@torch.no_grad()
def head_logits(head, states, text, newest):
    """Those for the draft after `newest`, whose first token follows `text`.

    `states` are the target's inputs to its layers, for that text or a longer one.
    """
    drafts = len(newest) - 1
    taps = torch.cat([states[layer][:, : len(text)] for layer in head.target_layer_ids], dim=-1)
    tokens = torch.tensor([text[1:] + newest])
    passes = []
    hook = head.lm_head.register_forward_hook(lambda _, __, logits: passes.append(logits))
    with hook, torch.compiler.set_stance("force_eager"):
        head(
            torch.nn.functional.pad(taps, (0, 0, 0, drafts)),
            tokens,
            torch.zeros_like(tokens),
            ttt_steps=drafts + 1,
        )
    return passes[-1][0, len(text) - 1]
