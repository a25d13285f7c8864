"""Rows Q: quantized layers and models."""

from functools import partial

from speed.case import CUBLAS, MACHETE, MARLIN, Case, Timing
from speed.floors import Sequences, layer_gemm_costs
from speed.load_rows import offline_case, scaled
from speed.model import QWEN2_1_5B, Model
from speed.precision import FP8, FP8_WITH_CACHE, W4A16
from speed.processes import Command
from speed.results import MICROSECONDS, TIME_LIMIT, Target, Unit
from speed.rig import Rig
from speed.shape import Shape
from speed.step_rows import lengths, lone_decode_case

# How long each side is timed. Large products slow down as the GPU meets its power limit.
BRIEF_SECONDS = 0.1
SUSTAINED_SECONDS = 1.5


def layer_case(row: str, rows: int, speed: float, seconds: float = BRIEF_SECONDS) -> Case:
    step = [Sequences(1, rows, rows)]

    def ours(rig: Rig) -> Timing:
        reply = rig.layer_gemms(step, seconds, precision=W4A16)
        return Timing(reply["seconds"], layer_gemm_costs(rig.shape, rows, W4A16))

    def vllm(kernel: str, rig: Rig) -> float:
        return rig.vllm_kernel(kernel, rows=rows, seconds=seconds)

    return Case(
        row,
        f"W4A16 layer, {rows:,} row{'s' * (rows > 1)}",
        MICROSECONDS,
        [Target(speed, CUBLAS)],
        ours,
        {MARLIN: partial(vllm, "marlin"), MACHETE: partial(vllm, "machete")},
        baselines={CUBLAS: lambda rig: rig.layer_gemms(step, seconds, "cublas=1")["seconds"]},
    )


def fp8_load_case(shape: Shape, input_len: int, output_len: int, count: int) -> Case:
    load: Command = [*lengths(input_len, output_len), "--num-prompts", count, "--num-warmups", 16]
    return offline_case(
        "Q7",
        f"FP8 and FP8 cache, offline, {count:,} × {input_len}/{output_len}",
        Unit("tokens/s", count * output_len, is_rate=True),
        [Target(0.85)],
        Model(shape, FP8_WITH_CACHE),
        load,
        count * output_len,
    )


def cases(shape: Shape, scale: float) -> list[Case]:
    qwen2 = Model(QWEN2_1_5B if shape == Shape() else shape, W4A16, "qwen2")
    return [
        *(layer_case("Q1", rows, 2.7) for rows in (1, 16)),
        layer_case("Q2", 64, 1.7),
        layer_case("Q2", 128, 1.2),
        *(layer_case("Q3", rows, 0.85, SUSTAINED_SECONDS) for rows in (1024, 8192)),
        lone_decode_case("Q4", qwen2, 512, Target(1e-3, TIME_LIMIT), "Qwen2-1.5B GPTQ-Int4 decode"),
        lone_decode_case("Q5", Model(shape, W4A16), 2048, Target(0.55), "W4A16 decode"),
        lone_decode_case("Q6", Model(shape, FP8), 2048, Target(0.75), "FP8 decode"),
        fp8_load_case(shape, 128, 128, scaled(2048, scale)),
        fp8_load_case(shape, 1000, 1000, scaled(512, scale)),
        fp8_load_case(shape, 2048, 128, scaled(640, scale)),
    ]
