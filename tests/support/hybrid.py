"""Tiny checkpoints of the families that mix Gated DeltaNet with attention."""

from dataclasses import replace

from support.checkpoints import Recipe, experts, heads, rope
from support.parallel import cached_tokens
from support.parity import complete
from support.server import DEVICE, Server

DTYPE = "float32" if DEVICE == "cpu" else "bfloat16"
CONTEXT = 1024
STEP_TOKENS = 128
PAGE = 16
RUN_AHEAD = {"SAILFIN_FORCE_RUN_AHEAD": "1"}
LINEAR, FULL = "linear_attention", "full_attention"
# Heads are as wide as in the releases, which is what the GPU kernels take.
SHAPE = {
    **heads(4, 2, 256),
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "num_hidden_layers": 3,
    "layer_types": [LINEAR, LINEAR, FULL],
    "max_position_embeddings": CONTEXT,
}
M_ROPE = rope("default", 1e7, mrope_section=[11, 11, 10], mrope_interleaved=True)
EXPERTS = {**experts(8, 3), "moe_intermediate_size": 64, "shared_expert_intermediate_size": 64}
HYBRIDS = {
    "qwen3_5": Recipe(
        "qwen3_5_text",
        {**SHAPE, **M_ROPE, "linear_num_value_heads": 6, "tie_word_embeddings": True},
        outer_type="qwen3_5",
    ),
    "qwen3_5_moe": Recipe(
        "qwen3_5_moe_text",
        {**SHAPE, **M_ROPE, **EXPERTS},
        has_stacked_experts=True,
        outer_type="qwen3_5_moe",
    ),
    # The last layer is recurrent, and so drops the rows that are not sampled.
    "qwen3_next": Recipe(
        "qwen3_next",
        {
            **SHAPE,
            **EXPERTS,
            "layer_types": [LINEAR, FULL, LINEAR],
            "mlp_only_layers": [1],
            # So wide, it cannot run among the routed experts.
            "shared_expert_intermediate_size": 96,
            "norm_topk_prob": False,
            "attention_bias": True,
        },
    ),
}


def with_settings(name, **settings):
    return replace(HYBRIDS[name], settings=HYBRIDS[name].settings | settings)


def serve(folder, *flags, dtype=DTYPE, blocks=400, env=None):
    """A state takes some 25 of the blocks in 16 bits, and half as many in float32."""
    return Server(
        *(folder, "--device", DEVICE, "--dtype", dtype, "--block-size", PAGE),
        *("--max-num-seqs", 8, "--max-num-batched-tokens", STEP_TOKENS),
        *("--num-gpu-blocks-override", blocks, *flags),
        env=env,
    )


def turn(server, prompt, new_tokens, **sampling):
    (scored,), usage = complete(server, [prompt], new_tokens, echo=False, **sampling)
    return scored, cached_tokens(usage)
