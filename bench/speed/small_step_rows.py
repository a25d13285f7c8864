"""Rows W1 to W7 and W9: small steps of quantized models, sampling, masks and loading."""

import functools
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from speed import hybrid_moe
from speed.case import Case, Timing
from speed.floors import Sequences
from speed.hybrid_rows import CONTEXT, decode_case
from speed.load_rows import checked, scaled
from speed.model import QWEN2_1_5B, QWEN3_1_7B, QWEN3_30B_A3B, QWEN3_32B, Model
from speed.precision import AWQ, FP8_BLOCKS, NVFP4, W4A16
from speed.processes import Command
from speed.results import MICROSECONDS, MILLISECONDS, OURS, TIME_LIMIT, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Experts, Shape
from speed.start_rows import loading_case
from speed.step_rows import REPLY_TOKENS, lengths, lone_decode_case

INPUT_LEN = 128
TOP_P_TOKENS, TOP_P_ROUNDS = 512, 3
# A difference that cannot be told from none.
LEAST_DIFFERENCE = 1e-6
SCHEMA_CLIENTS, SCHEMA_REQUESTS, SCHEMA_REPLY = 64, 128, 256
NO_SCHEMA = "no schema"


def bounded_strings(**most_characters: int) -> dict[str, Any]:
    """No reply of SCHEMA_REPLY tokens gets to its end."""
    fields = {name: {"type": "string", "maxLength": most} for name, most in most_characters.items()}
    record = {"type": "object", "properties": fields, "required": [*fields]}
    items = record | {"additionalProperties": False}
    return {"type": "array", "items": items, "minItems": SCHEMA_REPLY // 4}


def batch_cases(row: str, title: str, model: Model, targets: dict[int, Target]) -> Iterator[Case]:
    """One start of the engine serves all the batch sizes."""

    @functools.cache
    def steps(rig: Rig) -> dict[int, float]:
        flags = ["--batch-size", *targets, *lengths(INPUT_LEN, REPLY_TOKENS)]
        records = rig.engine_bench("one-batch", flags, model)
        return {record["batch_size"]: record["median_decode_latency"] for record in records}

    def ours(batch: int, rig: Rig) -> Timing:
        costs = model.step_costs(Sequences(batch, INPUT_LEN + REPLY_TOKENS // 2))
        return Timing(steps(rig)[batch], costs)

    for batch, target in targets.items():
        yield Case(
            row,
            f"{title}, batch {batch}",
            MILLISECONDS,
            [target],
            functools.partial(ours, batch),
            needs_fp8_rate=model.precision.has_fp8_gemms,
        )


def shares(*of_floor: float) -> dict[int, Target]:
    return dict(zip((1, 8, 32, 128), map(Target, of_floor), strict=False))


def top_p_case(model: Model, tokens: int) -> Case:
    def token_seconds(rig: Rig, top_p: float) -> float:
        load = [*lengths(INPUT_LEN, tokens), "--num-prompts", 1, "--num-warmups", 0]
        record = rig.serve_bench(OURS, [*load, "--temperature", 0.6, "--top-p", top_p], model)
        return float(checked(record, tokens)["mean_tpot_ms"]) / 1e3

    def ours(rig: Rig) -> Timing:
        rounds = [(token_seconds(rig, 1), token_seconds(rig, 0.95)) for _ in range(TOP_P_ROUNDS)]
        plain, cut = map(min, zip(*rounds, strict=True))
        note = f"A token takes {MICROSECONDS.show(cut)}, and {MICROSECONDS.show(plain)} without"
        return Timing(max(cut - plain, LEAST_DIFFERENCE), note=note)

    work = "What top_p adds to a token, batch 1"
    return Case("W5", work, MICROSECONDS, [Target(20e-6, TIME_LIMIT)], ours)


def schema_case(model: Model, count: int) -> Case:
    def duration(rig: Rig, schema: Any, requests: int = count) -> float:
        load: Command = [*lengths(INPUT_LEN, SCHEMA_REPLY), "--num-prompts", requests]
        load = [*load, "--max-concurrency", SCHEMA_CLIENTS, "--num-warmups", 0]
        load = [*load, "--temperature", 0.7, "--top-p", 0.8, "--top-k", 20]
        if schema:
            load = [*load, "--extra-body", json.dumps({"structured_outputs": {"json": schema}})]
        record = checked(rig.serve_bench(OURS, load, model), requests * SCHEMA_REPLY)
        return float(record["duration"])

    unit = Unit("tokens/s", count * SCHEMA_REPLY, is_rate=True)

    def ours(rig: Rig) -> Timing:
        # A server lays out its vocabulary once, for its first constraint.
        duration(rig, bounded_strings(other=8), 1)
        schema = bounded_strings(name=40, city=60, summary=200)
        first, again = duration(rig, schema), duration(rig, schema)
        return Timing(first, note=f"{unit.show(again)} when the schema comes again")

    return Case(
        "W6",
        f"{SCHEMA_CLIENTS} clients, {count} requests with a new schema of bounded strings",
        unit,
        [Target(0.85, NO_SCHEMA)],
        ours,
        baselines={NO_SCHEMA: lambda rig: duration(rig, None)},
    )


def hybrid_cases(title: str, model: hybrid_moe.HybridMoe) -> Iterator[Case]:
    for clients, speed in {1: 1.6, 8: 1.3, 32: 1.15}.items():
        case = decode_case("W9", model, clients, CONTEXT, Target(speed, VLLM))
        yield replace(case, work=f"Qwen3.5-35B-A3B in {title}, {case.work}")


def cases(shape: Shape, scale: float) -> list[Case]:
    def sized(own: Shape) -> Shape:
        return own if shape == Shape() else shape

    sparse = Model(sized(QWEN3_30B_A3B), FP8_BLOCKS, "qwen3_moe", Experts(128, 8))
    dense = Model(sized(QWEN3_32B), FP8_BLOCKS, "qwen3")
    sparse_awq, dense_awq = replace(sparse, precision=AWQ), replace(dense, precision=AWQ)
    small = Model(sized(QWEN3_1_7B), family="qwen3")
    qwen2 = Model(sized(QWEN2_1_5B), W4A16, "qwen2")
    hybrid = hybrid_moe.HybridMoe(sized(hybrid_moe.FULL_SIZE))
    return [
        *batch_cases("W1", "Qwen3-30B-A3B in block FP8", sparse, shares(0.48, 0.72, 0.82, 0.78)),
        *batch_cases("W2", "Qwen3-30B-A3B in AWQ", sparse_awq, shares(0.36, 0.56, 0.66, 0.6)),
        *batch_cases("W3", "Qwen3-32B in block FP8", dense, shares(0.84, 0.83, 0.78)),
        *batch_cases("W3", "Qwen3-32B in AWQ", dense_awq, shares(0.68, 0.66, 0.56)),
        *batch_cases("W4", "Qwen3-1.7B", small, {1: Target(1.05e-3, TIME_LIMIT)}),
        lone_decode_case("W4", qwen2, 512, Target(0.62e-3, TIME_LIMIT), "Qwen2-1.5B GPTQ-Int4"),
        top_p_case(small, scaled(TOP_P_TOKENS, scale) + 1),
        schema_case(replace(small, has_tokenizer=True), scaled(SCHEMA_REQUESTS, scale)),
        loading_case("W7", dense, 0.3, "Qwen3-32B in block FP8"),
        loading_case("W7", sparse, 0.3, "Qwen3-30B-A3B in block FP8"),
        *hybrid_cases("block FP8", hybrid),
        *hybrid_cases("NVFP4", replace(hybrid, precision=NVFP4)),
    ]
