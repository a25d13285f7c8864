"""Tiny random checkpoints of the real architectures, written by transformers."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import transformers

from support.experts import moe_blocks, rule_out_near_ties, vary_experts

VOCAB_SIZE = 1003
MAX_LENGTH = 512
# Attention scores get a deviation of about 3, so that a few keys take most of the weight.
QUERY_KEY_GAIN = 1.7
LOGIT_DEVIATION = 3
SHARED_SETTINGS = {
    "vocab_size": VOCAB_SIZE,
    "num_hidden_layers": 2,
    "hidden_size": 136,
    "intermediate_size": 200,
    "max_position_embeddings": MAX_LENGTH,
}

transformers.logging.disable_progress_bar()


@dataclass(frozen=True)
class Recipe:
    """`settings` are the arguments of the config class of `model_type`."""

    model_type: str
    settings: dict = field(default_factory=dict)
    saved_type: str = "bfloat16"
    is_sharded: bool = False
    has_old_spelling: bool = False
    has_stacked_experts: bool = False
    # Only float32 can be compared then.
    has_random_routing: bool = False
    # If set, the text model is saved within one of this type, beside a vision tower.
    outer_type: str | None = None
    # Changes the random model, given a generator, in place of what is done for experts.
    adjust: Callable | None = None


def heads(query, kv, width):
    return {"num_attention_heads": query, "num_key_value_heads": kv, "head_dim": width}


def experts(count, top_k):
    return {"num_experts": count, "num_experts_per_tok": top_k}


def rope(kind, base, **scaling):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": base, **scaling}}


RECIPES = {
    "llama2": Recipe(
        "llama",
        {
            **heads(3, 3, 64),
            **rope("linear", 1e4, factor=2.0),
            "hidden_size": 192,
            "max_position_embeddings": MAX_LENGTH // 2,
            "attention_bias": True,
            "mlp_bias": True,
        },
        saved_type="float16",
        has_old_spelling=True,
    ),
    "llama3": Recipe(
        "llama",
        {
            **heads(8, 2, 128),
            **rope(
                "llama3",
                5e5,
                factor=8.0,
                low_freq_factor=1.0,
                high_freq_factor=4.0,
                original_max_position_embeddings=64,
            ),
            "rms_norm_eps": 1e-2,
            "tie_word_embeddings": True,
        },
        is_sharded=True,
    ),
    "mistral": Recipe(
        "mistral",
        {**heads(6, 2, 64), **rope("default", 2.5e5), "sliding_window": 40},
        has_old_spelling=True,
    ),
    "qwen2": Recipe(
        "qwen2",
        {
            **heads(14, 2, 64),
            **rope("yarn", 1e6, factor=4.0, original_max_position_embeddings=MAX_LENGTH // 4),
            "use_sliding_window": True,
            "sliding_window": 100,
            "max_window_layers": 1,
            "tie_word_embeddings": True,
        },
        has_old_spelling=True,
    ),
    "qwen3": Recipe(
        "qwen3",
        {
            **heads(4, 2, 128),
            **rope("default", 1e6),
            "num_hidden_layers": 3,
            "attention_bias": True,
            "use_sliding_window": True,
            "sliding_window": 33,
            "layer_types": ["full_attention", "sliding_attention", "full_attention"],
        },
        saved_type="float32",
        is_sharded=True,
    ),
    "mixtral": Recipe(
        "mixtral",
        {**heads(4, 2, 64), **rope("default", 5e5), **experts(8, 2), "sliding_window": 70},
        is_sharded=True,
        has_old_spelling=True,
    ),
    "qwen3_moe": Recipe(
        "qwen3_moe",
        {
            **heads(4, 2, 128),
            **rope("default", 1e6),
            **experts(12, 4),
            "num_hidden_layers": 3,
            "moe_intermediate_size": 72,
            "mlp_only_layers": [1],
            "norm_topk_prob": False,
            "attention_bias": True,
        },
        has_old_spelling=True,
    ),
}


def random_model(recipe):
    config = transformers.AutoConfig.for_model(
        recipe.model_type, **{**SHARED_SETTINGS, **recipe.settings}
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    generator = torch.Generator().manual_seed(0)
    for name, parameter in model.named_parameters():
        parameter.data = scaled(name, torch.randn(parameter.shape, generator=generator))
    if recipe.adjust:
        with torch.no_grad():
            recipe.adjust(model, generator)
    elif moe_blocks(model):
        vary_experts(model)
        if not recipe.has_random_routing:
            rule_out_near_ties(model, generator)
    if is_hybrid(config):
        center_norms(model)
    return model


def write_checkpoint(recipe, folder):
    model = random_model(recipe)
    if recipe.outer_type:
        model = with_vision_tower(model, recipe.outer_type)
    model.to(getattr(torch, recipe.saved_type))
    model.save_pretrained(
        folder,
        max_shard_size="600KB" if recipe.is_sharded else "1GB",
        save_original_format=not recipe.has_stacked_experts,
    )
    assert (folder / "model.safetensors.index.json").exists() == recipe.is_sharded
    if recipe.has_old_spelling:
        write_config(folder, in_old_spelling(read_config(folder)))
    return folder


def is_hybrid(config):
    return hasattr(config, "linear_num_key_heads")


def center_norms(model):
    """All norms of those families but one scale by 1 + w."""
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight") and "linear_attn" not in name:
            parameter.data -= 1


def with_vision_tower(model, model_type):
    tower = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
    config = transformers.AutoConfig.for_model(
        model_type,
        text_config=model.config.to_dict(),
        vision_config={**tower, "out_hidden_size": 16, "num_position_embeddings": 4},
        tie_word_embeddings=model.config.tie_word_embeddings,
    )
    outer = transformers.AutoModelForImageTextToText.from_config(config)
    outer.model.language_model, outer.lm_head = model.model, model.lm_head
    return outer


def scaled(name, noise):
    """With transformers' own initial values, attention is flat and most faults go unseen."""
    *_, module, kind = name.split(".")
    if kind in ("bias", "dt_bias"):
        return noise / 2
    if kind == "A_log":
        # A state then remembers for tens to thousands of tokens.
        return noise - 5
    gain = QUERY_KEY_GAIN if module in ("q_proj", "k_proj", "q_norm", "k_norm") else 1
    if module.endswith("norm"):
        return gain * (1 + noise / 4)
    if module in ("embed_tokens", "lm_head"):
        gain = LOGIT_DEVIATION
    return gain * noise / noise.shape[-1] ** 0.5


def in_old_spelling(config):
    """The config as transformers 4 wrote it."""
    config = dict(config)
    config["torch_dtype"] = config.pop("dtype")
    config.pop("layer_types", None)
    if config["model_type"] == "qwen3_moe" and "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    scaling = dict(config.pop("rope_parameters"))
    config["rope_theta"] = scaling.pop("rope_theta")
    scaling["type"] = scaling.pop("rope_type")
    config["rope_scaling"] = None if scaling["type"] == "default" else scaling
    return config


def read_config(folder):
    return json.loads((folder / "config.json").read_text())


def write_config(folder, config):
    (folder / "config.json").write_text(json.dumps(config, indent=2))


def edit_config(folder, changes):
    """A value of `...` removes its key."""
    config = {**read_config(folder), **changes}
    write_config(folder, {key: value for key, value in config.items() if value is not ...})


def edit_tensors(path, change):
    """Calls `change` on the dict of the file's tensors, and saves what it leaves there."""
    from safetensors.torch import load, save_file

    tensors = load(path.read_bytes())
    change(tensors)
    save_file(tensors, path, metadata={"format": "pt"})
