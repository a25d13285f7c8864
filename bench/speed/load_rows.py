"""Rows D5, D6 and D9: many requests."""

from typing import Any

from speed.case import Case, Timing
from speed.floors import lone_request_costs, workload_costs
from speed.model import Model
from speed.processes import BenchError, Command
from speed.results import MILLISECONDS, OURS, Target, Unit
from speed.rig import LOAD_LIMITS, VLLM, Rig
from speed.shape import Shape

CHAT_MEAN_OUTPUT = 194


def checked(record: Any, output_tokens: int) -> Any:
    """A server that ends its replies early would look fast."""
    given = record["total_output_tokens"]
    if given < output_tokens:
        raise BenchError(f"the replies have {given} tokens, not {output_tokens}")
    return record


def workload_timing(model: Model, record: Any) -> Timing:
    lengths = zip(record["input_lens"], record["output_lens"], strict=True)
    return Timing(record["duration"], workload_costs(model.shape, lengths, model.precision))


def random_load(input_len: int, output_len: int, count: int) -> Command:
    lengths: Command = ["--input-len", input_len, "--output-len", output_len]
    return [*lengths, "--num-prompts", count, "--num-warmups", 1]


def offline_case(
    row: str,
    work: str,
    unit: Unit,
    targets: list[Target],
    model: Model,
    load: Command,
    output_tokens: int,
) -> Case:
    def ours(rig: Rig) -> Timing:
        (record,) = rig.engine_bench("throughput", [*load, *LOAD_LIMITS, "--no-progress"], model)
        return workload_timing(model, checked(record, output_tokens))

    def vllm(rig: Rig) -> float:
        # With no stream, its HTTP process does about as little as in an offline run.
        record = rig.serve_bench(VLLM, [*load, "--no-stream"], model)
        return float(checked(record, output_tokens)["duration"])

    needs_fp8_rate = model.precision.has_fp8_gemms
    return Case(row, work, unit, targets, ours, {VLLM: vllm}, needs_fp8_rate=needs_fp8_rate)


def chat_case(shape: Shape, count: int) -> Case:
    return offline_case(
        "D5",
        f"Offline, {count:,} chat requests",
        Unit("requests/s", count, is_rate=True),
        [Target(0.82), Target(1.15, VLLM)],
        Model(shape),
        ["--dataset-name", "chat", "--num-prompts", count, "--num-warmups", 16],
        count * CHAT_MEAN_OUTPUT,
    )


def served_case(input_len: int, output_len: int, count: int) -> Case:
    def serve(rig: Rig, engine: str) -> Any:
        record = rig.serve_bench(engine, random_load(input_len, output_len, count))
        return checked(record, count * output_len)

    return Case(
        "D6",
        f"Served, {count} requests of {input_len}/{output_len}",
        Unit("requests/s", count, is_rate=True),
        [Target(0.86), Target(1.1, VLLM)],
        lambda rig: workload_timing(rig.model, serve(rig, OURS)),
        {VLLM: lambda rig: serve(rig, VLLM)["duration"]},
    )


def latency_case(input_len: int, output_len: int, rate: float, count: int) -> Case:
    def median_latency(rig: Rig, engine: str) -> float:
        load = [*random_load(input_len, output_len, count), "--request-rate", rate]
        record = checked(rig.serve_bench(engine, load), count * output_len)
        return float(record["median_e2el_ms"]) / 1e3

    def ours(rig: Rig) -> Timing:
        costs = lone_request_costs(rig.shape, input_len, output_len)
        return Timing(median_latency(rig, OURS), costs)

    work = f"Latency, {count} requests of {input_len}/{output_len} at {rate}/s"
    return Case("D9", work, MILLISECONDS, [], ours, {VLLM: lambda rig: median_latency(rig, VLLM)})


def scaled(count: int, scale: float) -> int:
    return max(round(count * scale), 1)


def cases(shape: Shape, scale: float) -> list[Case]:
    return [
        chat_case(shape, scaled(3000, scale)),
        served_case(2000, 100, scaled(300, scale)),
        served_case(4000, 200, scaled(300, scale)),
        latency_case(4000, 200, 7.5, scaled(40, scale)),
        latency_case(2000, 100, 1.33, scaled(6, scale)),
        latency_case(128, 4, 22.51, scaled(50, scale)),
    ]
