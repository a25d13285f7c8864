"""Tiny random DFlash, DFlash2 and DSpark drafters, run by their makers' code."""

import functools
import importlib
import sys
from unittest import mock

import torch
import transformers
from safetensors.torch import save_file

from support.checkpoints import SHARED_SETTINGS, VOCAB_SIZE, heads, rope, write_config
from support.drafters import randomized, speculators, to_favoured
from support.packages import package_wheel

BLOCK = {"block_size": 6, "mask_token_id": 999}
LAYERS = {**SHARED_SETTINGS, **heads(4, 2, 64), **rope("default", 3e4), "num_hidden_layers": 3}
# A GPU needs the 2 x taps x groups deltas of a row to be a multiple of 8.
SELECTOR = {"conv_kernel_size": 4, "conv_group_size": 8, "selector_rank": 16, "selector_top_k": 4}


def windows(size):
    kinds = ["sliding_attention", "full_attention", "sliding_attention"]
    return {"use_sliding_window": True, "sliding_window": size, "layer_types": kinds}


@functools.cache
def dflash():
    sys.path.append(str(package_wheel("dflash==0.1.0")))
    return importlib.import_module("dflash.model")


def save(folder, config, tensors):
    folder.mkdir(exist_ok=True)
    write_config(folder, config)
    save_file({name: each.clone() for name, each in tensors.items()}, folder / "model.safetensors")
    return folder


def strengthen_selector(drafter):
    """So that it overrules the logits at times."""
    for name, parameter in drafter.named_parameters():
        if "codebook" in name:
            parameter.data *= 2


class ZLabDrafter:
    """It has no embeddings and no head. `layers` go on top, and `keys` in `dflash_config`."""

    def __init__(self, target, layers, keys):
        name = "DFlash2DraftModel" if "selector_rank" in keys else "DFlashDraftModel"
        config = transformers.Qwen3Config(
            **(LAYERS | layers),
            architectures=[name],
            num_target_layers=target.config.num_hidden_layers,
            dflash_config=BLOCK | keys,
        )
        self.model = randomized(getattr(dflash(), name)(config))
        strengthen_selector(self.model)

    def save(self, folder):
        tensors = self.model.state_dict().items()
        renamed = {name.replace("codebook.weight", "codebook"): each for name, each in tensors}
        return save(folder, self.model.config.to_diff_dict(), renamed)

    def draft(self, target, states, position, newest):
        """The logits and the drafts of the block at `position`. `newest` has ours."""
        model = self.model
        block = torch.tensor([[newest[0]] + [model.mask_token_id] * (model.block_size - 1)])
        hidden = model(
            target_hidden=dflash().extract_context_feature(states, model.target_layer_ids)[
                :, :position
            ],
            noise_embedding=target.get_input_embeddings()(block),
            position_ids=torch.arange(position + model.block_size)[None],
        )[:, 1:]
        logits = model.compute_logits(hidden, target.lm_head)
        if not hasattr(model, "candidate_selector"):
            return logits[0], logits[0].argmax(-1)
        return logits[0], model.propose(hidden, block[:, 0], target.lm_head, 0)[0][0]


class SpeculatorsDrafter:
    """`method` is DFlash, DFlash2 or DSpark. With a whole vocabulary it has the target's head."""

    def __init__(self, target, method, taps, layers=None, **keys):
        self.keys = {**BLOCK, "draft_vocab_size": VOCAB_SIZE, **keys}
        self.method = method
        config = getattr(speculators(), f"{method}SpeculatorConfig")(
            transformer_layer_config={"model_type": "qwen3", **LAYERS, **(layers or {})},
            aux_hidden_state_layer_ids=taps,
            **self.keys,
        )
        config.transformer_layer_config._attn_implementation = "eager"
        model = self.model = randomized(getattr(speculators(), f"{method}DraftModel")(config))
        strengthen_selector(model)
        model.embed_tokens.weight.data = target.get_input_embeddings().weight.data.clone()
        if model.use_draft_vocab:
            model.d2t = to_favoured(config.draft_vocab_size)
        else:
            model.lm_head.weight.data = target.lm_head.weight.data.clone()

    def save(self, folder, architecture=None):
        """In speculators' own dialect, or else in that of the architecture."""
        config = self.model.config
        layers = config.transformer_layer_config.to_diff_dict()
        left_out = self.model._keys_to_ignore_on_save
        outputs = {"target_layer_ids": [tap - 1 for tap in config.aux_hidden_state_layer_ids]}
        keys = {**layers, "architectures": [architecture]}
        if architecture is None:
            keys = config.to_dict() | {"transformer_layer_config": layers}
        elif architecture == "Qwen3DSparkModel":
            keys |= self.keys | outputs
            left_out = ["verifier_lm_head.weight", "verifier_norm.weight"]
        else:
            keys["dflash_config"] = self.keys | outputs
        tensors = self.model.state_dict().items()
        return save(folder, keys, {name: each for name, each in tensors if name not in left_out})

    def draft(self, target, states, position, newest):
        """As above. Its training pass takes each draft before from `newest`."""
        model = self.model
        tokens = torch.tensor([[0] * position + newest + [0] * model.block_size])
        taps = torch.cat([states[layer][:, :position] for layer in model.target_layer_ids], dim=-1)
        taps = torch.nn.functional.pad(taps, (0, 0, 0, tokens.shape[1] - position))
        is_anchor = torch.arange(tokens.shape[1])[None] == position
        width = target.config.hidden_size
        inputs = (taps, tokens, is_anchor, taps[..., :width], torch.zeros_like(tokens))
        first = 0 if model.config.sample_from_anchor else 1
        with torch.compiler.set_stance("force_eager"):
            hidden, logits, *_ = model._backbone_forward(*inputs, max_anchors=1)
            if self.method == "DSpark":
                with mock.patch(f"{type(model).__module__}.compute_metrics") as judge:
                    judge.return_value = None, None
                    model(*inputs, max_anchors=1)
                logits = judge.call_args.args[0]
        hidden, logits = hidden[0, first:], logits[0, first:]
        best = logits.argmax(-1)
        if self.method == "DFlash2":
            ids, scores = model.candidate_selector.select(logits, hidden, torch.tensor(newest[:-1]))
            best = ids.gather(-1, scores.argmax(-1, keepdim=True))[:, 0]
        return logits, best + model.d2t[best] if model.use_draft_vocab else best
