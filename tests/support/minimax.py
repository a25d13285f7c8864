"""Tiny MiniMax-M3 checkpoints, prompts for them, and transformers as their reference."""

import copy
import functools
import random
import shutil

import torch
import transformers

from support.checkpoints import (
    VOCAB_SIZE,
    edit_config,
    edit_tensors,
    read_config,
    scaled,
    write_config,
)
from support.experts import moe_blocks, rule_out_near_ties, vary_experts
from support.parity import Reference
from support.server import DEVICE

# A GPU's kernels take the released size of a block.
BLOCK = 16 if DEVICE == "cpu" else 128
BLOCKS = 16
KEPT_BLOCKS = 3
MAX_LENGTH = BLOCKS * BLOCK
EXPERTS = 8
DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"
AFTER_THE_FIRST = [0, 1, 1, 1]
# With the keys of the released file. The limit is low, so that it clamps many values.
TEXT_CONFIG = {
    "architectures": ["MiniMaxM3SparseForCausalLM"],
    "vocab_size": VOCAB_SIZE,
    "hidden_size": 256,
    "num_hidden_layers": 4,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "head_dim": 128,
    "max_position_embeddings": 1 << 20,
    "rms_norm_eps": 1e-6,
    "use_gemma_norm": True,
    "use_qk_norm": True,
    "qk_norm_type": "per_head",
    "attention_output_gate": False,
    "rope_theta": 5_000_000,
    "rotary_dim": 64,
    "partial_rotary_factor": 0.5,
    "tie_word_embeddings": False,
    "hidden_act": "swigluoai",
    "swiglu_alpha": 1.702,
    "swiglu_limit": 1.5,
    "intermediate_size": 128,
    "dense_intermediate_size": 256,
    "shared_intermediate_size": 384,
    "num_local_experts": EXPERTS,
    "num_experts_per_tok": 2,
    "n_shared_experts": 1,
    "scoring_func": "sigmoid",
    "use_routing_bias": True,
    "routed_scaling_factor": 2.0,
    "moe_layer_freq": AFTER_THE_FIRST,
    "num_mtp_modules": 7,
    "num_nextn_predict_layers": 1,
    "sparse_attention_config": {
        "use_sparse_attention": True,
        "sparse_index_dim": 128,
        "sparse_num_index_heads": 2,
        "sparse_topk_blocks": KEPT_BLOCKS,
        "sparse_block_size": BLOCK,
        "sparse_score_type": "max",
        "sparse_init_block": 0,
        "sparse_local_block": 1,
        "sparse_attention_freq": AFTER_THE_FIRST,
        "sparse_disable_index_value": AFTER_THE_FIRST,
    },
}
RELEASED_CONFIG = {
    "architectures": ["MiniMaxM3SparseForConditionalGeneration"],
    "model_type": "minimax_m3_vl",
    "text_config": TEXT_CONFIG,
    "vision_config": {
        "model_type": "clip_vision_model",
        "hidden_size": 24,
        "num_attention_heads": 2,
        "num_hidden_layers": 1,
        "intermediate_size": 8,
        "patch_size": 2,
    },
    "projector_hidden_size": 8,
    "torch_dtype": "bfloat16",
}

# Channels of the embeddings, after those that mark experts. See rule_out_tied_blocks().
LEVELS = slice(EXPERTS, EXPERTS + BLOCKS)
BEACONS = slice(LEVELS.stop, LEVELS.stop + BLOCKS + 1)
LEVEL_RATIO = 1.3


@torch.no_grad()
def rule_out_tied_blocks(model, generator):
    """As with experts, rounding can flip a near tie between blocks, which outweighs all else.

    So block b of a prompt holds token b, its beacon, whose index key is the b-th unit vector among
    the values that RoPE leaves. Every token ranks the beacons with levels that lie far apart, and
    each index head reads them in an order of its own. No layer writes to those channels.
    """
    channels = slice(LEVELS.start, BEACONS.stop)
    table = model.model.embed_tokens.weight
    ranks = torch.rand(len(table), BLOCKS, generator=generator).argsort()
    table[:, LEVELS] = 4 * LEVEL_RATIO**-ranks
    table[:, BEACONS] = 2 * torch.eye(BLOCKS + 1)[torch.arange(len(table)).clamp(max=BLOCKS)]
    for name, parameter in model.named_parameters():
        if name.endswith("experts.down_proj"):
            parameter[:, channels] = 0
        elif "o_proj" in name or "down_proj" in name:
            parameter[channels] = 0
        elif "input_layernorm" in name:
            parameter[channels] = 1
        elif "indexer" in name:
            parameter.fill_("norm" in name)
    for indexer in filter(None, (layer.self_attn.indexer for layer in model.model.layers)):
        indexer.k_proj.weight[-BLOCKS - 1 :, BEACONS] = torch.eye(BLOCKS + 1)
        for head in indexer.q_proj.weight.split(model.config.head_dim):
            order = torch.randperm(BLOCKS, generator=generator)
            head[-BLOCKS - 1 : -1, LEVELS] = torch.eye(BLOCKS)[order]


@torch.no_grad()
def text_model(has_near_ties=False):
    """Only float32 can be compared if it has near ties."""
    config = transformers.MiniMaxM3VLTextConfig(**copy.deepcopy(TEXT_CONFIG))
    model = transformers.MiniMaxM3VLForCausalLM(config)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.data = scaled(name, torch.randn(parameter.shape, generator=generator))
    vary_experts(model)
    for block in moe_blocks(model):
        bias = block.gate.e_score_correction_bias
        bias.normal_(std=0.2 if has_near_ties else 0.02, generator=generator)
    if not has_near_ties:
        rule_out_near_ties(model, generator)
        rule_out_tied_blocks(model, generator)
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight"):
            parameter -= 1
    return model.to(torch.bfloat16)


def with_vision(text):
    config = transformers.MiniMaxM3VLConfig(**copy.deepcopy(RELEASED_CONFIG))
    model = transformers.MiniMaxM3SparseForConditionalGeneration(config)
    model.model.language_model, model.lm_head = text.model, text.lm_head
    return model.to(torch.bfloat16)


def rename_tensors(folder, old, new):
    def rename(tensors):
        for name in list(tensors):
            tensors[name.replace(old, new)] = tensors.pop(name)

    edit_tensors(folder / "model.safetensors", rename)


def write_released(folder, has_near_ties=False):
    """transformers writes the released names, but for those of the plain MLP."""
    with_vision(text_model(has_near_ties)).save_pretrained(folder)
    rename_tensors(folder, "layers.0.block_sparse_moe", "layers.0.mlp")
    write_config(folder, RELEASED_CONFIG)
    return folder


def edited(folder, target, sparse=None, **text):
    """A copy with other settings in its file."""
    shutil.copytree(folder, target)
    section = {"sparse_attention_config": TEXT_CONFIG["sparse_attention_config"] | (sparse or {})}
    edit_config(target, {"text_config": TEXT_CONFIG | section | text})
    return target


def prompts_of(seed, lengths, start=()):
    """Each goes on from `start`, and has the beacon of each of its whole blocks."""
    generator = random.Random(seed)
    prompts = []
    for length in lengths:
        tokens = [generator.randrange(BLOCKS, VOCAB_SIZE) for _ in range(MAX_LENGTH)]
        tokens[: len(start)] = start
        for block in range(BLOCKS):
            if block not in tokens:
                first = max(block * BLOCK, len(start))
                tokens[generator.randrange(first, (block + 1) * BLOCK)] = block
        prompts.append(tokens[:length])
    return prompts


def share_selections(model, pattern):
    """The indexer of a sparse layer with an S gives what the last one with an F gave."""
    indexers = [module for name, module in model.named_modules() if name.endswith(".indexer")]
    selections = []
    for indexer, letter in zip(indexers, pattern, strict=True):
        if letter == "F":
            indexer.register_forward_hook(lambda _, inputs, blocks: selections.append(blocks))
        else:
            indexer.forward = lambda *inputs: selections[-1]


@functools.cache
def reference_of(folder, dtype=DTYPE, sharing=None):
    kind = getattr(transformers, read_config(folder)["architectures"][0])
    reference = Reference(folder, dtype, kind=kind)
    for model in reference.models.values() if sharing else ():
        share_selections(model, sharing)
    return reference
