"""Tiny checkpoints of Gemma, gpt-oss and their near relatives, whose tensors need more care."""

from dataclasses import replace

import torch

from support.checkpoints import (
    LOGIT_DEVIATION,
    QUERY_KEY_GAIN,
    VOCAB_SIZE,
    Recipe,
    experts,
    heads,
    rope,
)
from support.experts import (
    GREATEST_MARK,
    LEAST_MARK,
    MARK_GAIN,
    QUIET,
    mark_experts,
    moe_blocks,
    route_by_marks,
    rule_out_near_ties,
    vary_experts,
)

SLIDING, FULL = "sliding_attention", "full_attention"


def around_one(tensor, generator):
    tensor.uniform_(0.6, 1.4, generator=generator)


def adjust_gemma(model, generator):
    """The scaled embeddings would drown out the layers."""
    model.model.embed_tokens.weight /= LOGIT_DEVIATION
    if model.config.tie_word_embeddings:
        model.model.norm.weight *= LOGIT_DEVIATION


def adjust_gemma3(model, generator):
    adjust_gemma(model, generator)
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight"):
            parameter -= 1


def adjust_gemma4_layers(body, generator):
    for layer in body.layers:
        around_one(layer.layer_scalar, generator)
        # Its softmax has a scale of one.
        layer.self_attn.q_norm.weight /= layer.self_attn.head_dim**0.5


def adjust_gemma4(model, generator):
    adjust_gemma(model, generator)
    adjust_gemma4_layers(model.model, generator)


def adjust_gemma4_experts(model, generator):
    """See `rule_out_near_ties`."""
    adjust_gemma4(model, generator)
    config, table = model.config, model.model.embed_tokens.weight
    count = config.num_experts
    mark_experts(table, count, config.top_k_experts, generator)
    table[:, :count] *= 2 / config.hidden_size**0.5
    for layer in model.model.layers:
        router = layer.router
        for norm in ("pre_feedforward", "post_feedforward"):
            around_one(getattr(layer, f"{norm}_layernorm_2").weight, generator)
        for scale in (
            layer.post_feedforward_layernorm_1.weight,
            router.scale,
            router.per_expert_scale,
        ):
            around_one(scale, generator)
        router.scale[:count] = 1
        router.scale *= config.hidden_size**0.5
        route_by_marks(router.proj.weight, generator)
        layer.post_attention_layernorm.weight[:count] *= QUIET
        layer.post_feedforward_layernorm.weight[:count] *= QUIET


def adjust_gpt_oss(model, generator):
    config = model.config
    count = config.num_local_experts
    mark_experts(model.model.embed_tokens.weight, count, config.num_experts_per_tok, generator)
    for layer in model.model.layers:
        attention, block = layer.self_attn, layer.mlp.experts
        attention.sinks.uniform_(2, 8, generator=generator)
        for bias in (block.gate_up_proj_bias, block.down_proj_bias):
            bias.normal_(0, 0.3, generator=generator)
        # Some values pass the limit of 7.
        block.gate_up_proj *= 4
        block.down_proj /= 16
        layer.mlp.router.bias /= 4
        route_by_marks(layer.mlp.router.weight, generator)
        layer.post_attention_layernorm.weight[:count] = 1
        for output in (attention.o_proj.weight.T, attention.o_proj.bias, *block.parameters()):
            if output.shape[-1] == config.hidden_size:
                output[..., :count] *= QUIET


def adjust_minimax_m2(model, generator):
    vary_experts(model)
    rule_out_near_ties(model, generator)
    for layer in model.model.layers:
        layer.mlp.e_score_correction_bias.uniform_(-0.05, 0.05, generator=generator)


def adjust_deepseek(model, generator):
    """A token marks two experts in each of two groups. Its highest mark is alone in a third, and
    so counts only where all groups do."""
    vary_experts(model)
    rule_out_near_ties(model, generator)
    config, table = model.config, model.model.embed_tokens.weight
    count = config.n_routed_experts
    marks = torch.zeros(len(table), 4, count // 4)
    marks[:, :2, :2].uniform_(LEAST_MARK, GREATEST_MARK, generator=generator)
    marks[:, 2, 0] = GREATEST_MARK if config.n_group > 1 else 0
    for dim in (1, 2):
        marks = marks.gather(dim, shuffled_along(marks, dim, generator))
    table[:, :count] = 2 * marks.flatten(1)
    for index, block in enumerate(moe_blocks(model), 1):
        block.gate.weight[:, :count] = MARK_GAIN * torch.eye(count).roll(index * count // 4, 0)
        block.gate.e_score_correction_bias.uniform_(-0.02, 0.02, generator=generator)
    for layer in model.model.layers:
        layer.self_attn.q_b_proj.weight *= QUERY_KEY_GAIN


def shuffled_along(marks, dim, generator):
    shape = [*marks.shape[: dim + 1], 1][:3]
    return torch.rand(shape, generator=generator).argsort(dim).expand_as(marks)


def layer_ropes(full):
    sliding = {"rope_type": "default", "rope_theta": 3e3}
    return {"rope_parameters": {SLIDING: sliding, FULL: full}}


GEMMA4 = {
    **heads(4, 2, 256),
    **layer_ropes({"rope_type": "proportional", "rope_theta": 2e5, "partial_rotary_factor": 0.25}),
    "num_hidden_layers": 3,
    "layer_types": [SLIDING, SLIDING, FULL],
    "sliding_window": 40,
    "final_logit_softcapping": 10.0,
    "hidden_size_per_layer_input": 0,
}

FAMILIES = {
    "smollm3": Recipe(
        "smollm3",
        {
            **heads(4, 2, 64),
            "num_hidden_layers": 3,
            "no_rope_layers": [1, 0, 1],
            "use_sliding_window": True,
            "sliding_window": 50,
            **dict.fromkeys(["pad_token_id", "bos_token_id", "eos_token_id"], 0),
        },
        has_old_spelling=True,
    ),
    "minimax_m2": Recipe(
        "minimax_m2",
        {
            **heads(4, 2, 128),
            **rope("default", 5e6, partial_rotary_factor=0.5),
            **experts(8, 2),
            **dict.fromkeys(["bos_token_id", "eos_token_id"], 0),
        },
        adjust=adjust_minimax_m2,
    ),
    "gemma3": Recipe(
        "gemma3_text",
        {
            **heads(4, 2, 256),
            **layer_ropes({"rope_type": "linear", "rope_theta": 2e5, "factor": 8.0}),
            "num_hidden_layers": 3,
            "layer_types": [SLIDING, FULL, SLIDING],
            "sliding_window": 40,
            "query_pre_attn_scalar": 168,
        },
        adjust=adjust_gemma3,
    ),
    # As in the 31B, its full layers have planes of half the size.
    "gemma4": Recipe(
        "gemma4_text",
        {**GEMMA4, **heads(8, 4, 256), "attention_k_eq_v": True, "num_global_key_value_heads": 1},
        adjust=adjust_gemma4,
    ),
    "gemma4_moe": Recipe(
        "gemma4_text",
        {
            **GEMMA4,
            "enable_moe_block": True,
            "num_experts": 8,
            "top_k_experts": 3,
            "moe_intermediate_size": 88,
            "tie_word_embeddings": False,
        },
        adjust=adjust_gemma4_experts,
    ),
    # As in E2B, its sliding layers have the smaller planes.
    "gemma4_e2b": Recipe(
        "gemma4_text",
        {
            **GEMMA4,
            **heads(4, 1, 256),
            "num_hidden_layers": 5,
            "layer_types": [SLIDING, FULL, SLIDING, SLIDING, FULL],
            "num_kv_shared_layers": 2,
            "use_double_wide_mlp": True,
            "hidden_size_per_layer_input": 32,
            "vocab_size_per_layer_input": VOCAB_SIZE,
        },
        adjust=adjust_gemma4,
    ),
    "gpt_oss": Recipe(
        "gpt_oss",
        {
            **heads(8, 2, 64),
            **rope("yarn", 1.5e5, factor=4.0, truncate=False, original_max_position_embeddings=128),
            **experts(8, 3),
            "hidden_size": 160,
            "intermediate_size": 96,
            "sliding_window": 40,
        },
        adjust=adjust_gpt_oss,
    ),
    "deepseek_v3": Recipe(
        "deepseek_v3",
        {
            **rope(
                "yarn",
                1e4,
                factor=4.0,
                mscale=1.5,
                mscale_all_dim=1.0,
                original_max_position_embeddings=128,
            ),
            **experts(16, 4),
            **dict.fromkeys(["num_attention_heads", "num_key_value_heads"], 8),
            "num_hidden_layers": 3,
            "first_k_dense_replace": 1,
            "q_lora_rank": 72,
            "n_routed_experts": 16,
            "n_group": 4,
            "topk_group": 2,
            "moe_intermediate_size": 64,
        },
        has_old_spelling=True,
        adjust=adjust_deepseek,
    ),
}


def with_settings(name, **settings):
    return replace(FAMILIES[name], settings=FAMILIES[name].settings | settings)


def has_experts(name):
    return "num_experts" in FAMILIES[name].settings
