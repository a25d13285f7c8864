"""The models of the sweep, with the most used and the least tuned first."""

from dataclasses import replace

from speed import hybrid, hybrid_moe, window_rows
from speed.model import MIXTRAL_8X7B, QWEN2_1_5B, QWEN3_1_7B, QWEN3_30B_A3B, QWEN3_32B, Model
from speed.precision import (
    AWQ,
    BF16,
    FP8,
    FP8_BLOCKS,
    FP8_STATIC,
    FP8_WITH_CACHE,
    MXFP4,
    NVFP4,
    W4A16,
)
from speed.shape import Experts, Shape

# Seven query heads to a KV head, and five.
QWEN2_5_7B = Shape(28, 3584, 18944, 152064, query_heads=28, kv_heads=4)
QWEN3_14B = Shape(40, 5120, 17408, 151936, query_heads=40)
# Heads of 64.
LLAMA_1B = Shape(16, 2048, 8192, head_dim=64)
LLAMA_70B = Shape(80, 8192, 28672, query_heads=64)
QWEN3_235B_A22B = Shape(94, 4096, 1536, 151936, query_heads=64, kv_heads=4)
RANKS = 8


def rank_of(shape: Shape) -> Shape:
    """One TP rank's share, as a model of its own. So it has no collectives."""
    return replace(
        shape,
        intermediate=shape.intermediate // RANKS,
        vocab=shape.vocab // RANKS,
        query_heads=shape.query_heads // RANKS,
        kv_heads=max(shape.kv_heads // RANKS, 1),
    )


def models(shape: Shape) -> dict[str, Model]:
    """By name. Any shape but the default replaces theirs."""
    experts = Experts(128, 8)
    windowed = window_rows.models(Shape())
    families = {
        "qwen3-30b-a3b": (
            Model(QWEN3_30B_A3B, family="qwen3_moe", experts=experts),
            [FP8_BLOCKS, AWQ, BF16],
        ),
        "qwen3.5-35b-a3b": (hybrid_moe.HybridMoe(hybrid_moe.FULL_SIZE), [FP8_BLOCKS, NVFP4]),
        "gemma4-26b-a4b": (windowed["Gemma 4 26B-A4B"], [BF16]),
        "gpt-oss-20b": (windowed["gpt-oss-20b"], [MXFP4]),
        "gpt-oss-120b": (windowed["gpt-oss-120b"], [MXFP4]),
        "gemma4-31b": (windowed["Gemma 4 31B"], [BF16]),
        "qwen3-1.7b": (Model(QWEN3_1_7B, family="qwen3"), [BF16, FP8_BLOCKS]),
        "qwen2.5-7b": (Model(QWEN2_5_7B, family="qwen2"), [BF16, AWQ]),
        "llama-70b-tp8": (Model(rank_of(LLAMA_70B)), [BF16, FP8]),
        "qwen3-235b-tp8": (
            Model(rank_of(QWEN3_235B_A22B), family="qwen3_moe", experts=experts),
            [FP8],
        ),
        "qwen3-32b": (Model(QWEN3_32B, family="qwen3"), [FP8_BLOCKS, AWQ]),
        "qwen3.5-27b": (hybrid.Hybrid(hybrid.FULL_SIZE), [FP8_BLOCKS]),
        "llama-8b": (Model(Shape()), [BF16, FP8_WITH_CACHE, W4A16]),
        "llama-1b": (Model(LLAMA_1B), [BF16]),
        "qwen2-1.5b": (Model(QWEN2_1_5B, family="qwen2"), [W4A16]),
        "qwen3-14b": (Model(QWEN3_14B, family="qwen3"), [FP8_BLOCKS]),
        "mixtral": (Model(MIXTRAL_8X7B, family="mixtral", experts=Experts(8, 2)), [FP8_STATIC]),
    }
    return {
        f"{name}/{precision.weights}{'+kv8' * (precision.cache == 'fp8')}": replace(
            model, shape=model.shape if shape == Shape() else shape, precision=precision
        )
        for name, (model, precisions) in families.items()
        for precision in precisions
    }
