"""Rows M: layers and models with a mixture of experts."""

from dataclasses import replace

from speed.case import PYTORCH, Case, Timing
from speed.floors import moe_layer_costs
from speed.model import MIXTRAL_8X7B, QWEN3_30B_A3B, Model
from speed.precision import BF16, FP8_STATIC, W4A16, W4A16_BY_CHANNEL
from speed.results import MICROSECONDS, Target, Unit
from speed.rig import Rig
from speed.shape import Experts, Shape
from speed.step_rows import lone_decode_case

# How long each side is timed. Large products slow down as the GPU meets its power limit.
BRIEF_SECONDS = 0.1
SUSTAINED_SECONDS = 1.0
STEP_TOKENS = 8192
HUGE_TOKENS = 131072

OUR_BF16_LAYER = "bf16 layer"
OUR_SMALLER_CALLS = f"calls of {STEP_TOKENS:,}"


def time_layer(rig: Rig, model: Model, tokens: int, seconds: float) -> Timing:
    assert model.experts
    reply = rig.moe_layer(model, tokens, seconds)
    chosen = reply["chosen_experts"]
    costs = moe_layer_costs(model.shape, model.experts, tokens, model.precision, chosen)
    return Timing(reply["seconds"], costs, note=f"{chosen:.1f} experts are chosen")


def layer_case(row: str, title: str, model: Model, tokens: int, target: Target) -> Case:
    seconds = SUSTAINED_SECONDS if tokens >= STEP_TOKENS else BRIEF_SECONDS

    def grouped_gemms(rig: Rig) -> float:
        assert model.experts
        return rig.torch(
            "grouped_gemms",
            tokens=tokens,
            experts=model.experts.count,
            top_k=model.experts.top_k,
            hidden=model.shape.hidden,
            intermediate=model.shape.intermediate,
            is_fp8=model.precision.has_fp8_gemms,
            seconds=seconds,
        )

    return Case(
        row,
        f"{title} layer, {tokens:,} tokens",
        MICROSECONDS,
        [target],
        lambda rig: time_layer(rig, model, tokens, seconds),
        {PYTORCH: grouped_gemms},
        needs_fp8_rate=model.precision.has_fp8_gemms,
    )


def four_bit_case(scales: str, model: Model) -> Case:
    tokens, plain = 16, replace(model, precision=BF16)
    return Case(
        "M4",
        f"Mixtral W4A16 layer, {scales}, {tokens} tokens",
        MICROSECONDS,
        [Target(2.8, OUR_BF16_LAYER)],
        lambda rig: time_layer(rig, model, tokens, BRIEF_SECONDS),
        baselines={
            OUR_BF16_LAYER: lambda rig: time_layer(rig, plain, tokens, BRIEF_SECONDS).seconds
        },
    )


def huge_call_case(title: str, model: Model) -> Case:
    def smaller_calls(rig: Rig) -> float:
        one = time_layer(rig, model, STEP_TOKENS, SUSTAINED_SECONDS)
        return one.seconds * HUGE_TOKENS / STEP_TOKENS

    return Case(
        "M5",
        f"{title} layer, {HUGE_TOKENS:,} tokens",
        Unit("ns/token", 1e9 / HUGE_TOKENS),
        [Target(0.95, OUR_SMALLER_CALLS)],
        lambda rig: time_layer(rig, model, HUGE_TOKENS, SUSTAINED_SECONDS),
        baselines={OUR_SMALLER_CALLS: smaller_calls},
        needs_fp8_rate=model.precision.has_fp8_gemms,
    )


def models(shape: Shape) -> tuple[Model, Model]:
    """Mixtral and Qwen3-MoE. Any shape but the default replaces theirs."""
    is_default = shape == Shape()
    return (
        Model(MIXTRAL_8X7B if is_default else shape, FP8_STATIC, "mixtral", Experts(8, 2)),
        Model(QWEN3_30B_A3B if is_default else shape, BF16, "qwen3_moe", Experts(128, 8)),
    )


def cases(shape: Shape) -> list[Case]:
    mixtral, qwen3 = models(shape)
    both = {"Mixtral FP8": mixtral, "Qwen3-30B-A3B": qwen3}
    return [
        *(layer_case("M1", "Mixtral FP8", mixtral, tokens, Target(0.85)) for tokens in (16, 128)),
        *(layer_case("M2", "Qwen3-30B-A3B", qwen3, tokens, Target(0.8)) for tokens in (16, 128)),
        *(layer_case("M3", *each, STEP_TOKENS, Target(0.9, PYTORCH)) for each in both.items()),
        four_bit_case("groups of 128", replace(mixtral, precision=W4A16)),
        four_bit_case("channelwise", replace(mixtral, precision=W4A16_BY_CHANNEL)),
        *(huge_call_case(*each) for each in both.items()),
        lone_decode_case("M6", mixtral, 2048, Target(0.78), "Mixtral FP8 decode"),
        lone_decode_case("M6", qwen3, 2048, Target(0.55), "Qwen3-30B-A3B decode"),
    ]
