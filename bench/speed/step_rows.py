"""Rows D1 to D4 and H1: single steps of the whole model."""

import statistics
from typing import Any

from speed.case import PYTORCH, Case, Timing
from speed.floors import Sequences, step_costs
from speed.model import Model
from speed.precision import BF16
from speed.processes import Command
from speed.results import MILLISECONDS, OURS, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape

REPLY_TOKENS = 64
PREFILL_REPEATS = 3
DEVICE_ALONE = "without waits"


def lengths(input_len: int, output_len: int) -> Command:
    return ["--input-len", input_len, "--output-len", output_len]


def lone_decode_case(
    row: str, model: Model, context: int, target: Target, title: str = "Decode"
) -> Case:
    """Served, because `bench one-batch` would prefill the long prompt three times."""
    step = Sequences(1, context)

    def served(rig: Rig, engine: str) -> float:
        # The median step has the context that the row names.
        request = lengths(context - REPLY_TOKENS // 2, REPLY_TOKENS)
        record = rig.serve_bench(engine, [*request, "--num-prompts", 1, "--num-warmups", 0], model)
        return float(record["median_itl_ms"]) / 1e3

    costs = step_costs(model.shape, [step], model.precision, model.experts)
    baseline = {PYTORCH: lambda rig: rig.torch("step", **vars(step))}
    has_baseline = model.precision == BF16 and not model.experts
    return Case(
        row,
        f"{title}, batch 1, context {context:,}",
        MILLISECONDS,
        [target],
        lambda rig: Timing(served(rig, OURS), costs),
        {**(baseline if has_baseline else {}), VLLM: lambda rig: served(rig, VLLM)},
        needs_fp8_rate=model.precision.has_fp8_gemms,
    )


def median_decode(rig: Rig, batch: int, input_len: int, output_len: int) -> float:
    flags = ["--batch-size", batch, *lengths(input_len, output_len)]
    return float(rig.engine_bench("one-batch", flags)[0]["median_decode_latency"])


def last_starters_step(record: Any) -> float:
    """The mean step of the last request to get a token: no prefill falls among its steps.

    It is not the median gap, since a server that lags sends several tokens in a chunk.
    """
    first_tokens = [
        sum(times) for times in zip(record["start_times"], record["ttfts"], strict=True)
    ]
    last = first_tokens.index(max(first_tokens))
    return float(sum(record["itls"][last]) / (record["output_lens"][last] - 1))


def batch_decode_case(batch: int, input_len: int, output_len: int) -> Case:
    step = Sequences(batch, input_len + output_len // 2)

    def ours(rig: Rig) -> Timing:
        seconds = median_decode(rig, batch, input_len, output_len)
        return Timing(seconds, step_costs(rig.shape, [step]))

    def vllm(rig: Rig) -> float:
        load: Command = ["--num-prompts", batch, "--num-warmups", batch, "--save-detailed"]
        return last_starters_step(rig.serve_bench(VLLM, [*lengths(input_len, output_len), *load]))

    return Case(
        "D3",
        f"Decode, batch {batch}, {input_len} in and {output_len} out",
        MILLISECONDS,
        [Target(0.72)],
        ours,
        {PYTORCH: lambda rig: rig.torch("step", **vars(step)), VLLM: vllm},
    )


def prefill_case(batch: int, input_len: int) -> Case:
    step = Sequences(batch, input_len, input_len)

    def ours(rig: Rig) -> Timing:
        flags = ["--batch-size", *[batch] * PREFILL_REPEATS, *lengths(input_len, 1)]
        times = [record["prefill_latency"] for record in rig.engine_bench("one-batch", flags)]
        return Timing(statistics.median(times), step_costs(rig.shape, [step]))

    def vllm(rig: Rig) -> float:
        load: Command = ["--num-prompts", batch, "--num-warmups", batch, "--no-stream"]
        return float(rig.serve_bench(VLLM, [*lengths(input_len, 1), *load])["duration"])

    return Case(
        "D4",
        f"Prefill, {batch} × {input_len} tokens",
        Unit("tokens/s", batch * input_len, is_rate=True),
        [Target(0.93)],
        ours,
        {PYTORCH: lambda rig: rig.torch("step", **vars(step)), VLLM: vllm},
    )


def host_wait_case(batch: int, input_len: int) -> Case:
    """All the waiting of a batch, its prefill's too, is set against its decode steps alone."""
    step = [Sequences(batch, input_len + REPLY_TOKENS // 2)]

    def ours(rig: Rig) -> Timing:
        flags = ["--batch-size", batch, *lengths(input_len, REPLY_TOKENS)]
        record = rig.engine_bench("one-batch", flags)[0]
        seconds = record["median_decode_latency"]
        waiting = record["host_wait_latency"] / (REPLY_TOKENS - 1)
        note = f"The GPU waits at most {waiting / seconds:.2%} of the time"
        return Timing(seconds, step_costs(rig.shape, step), {DEVICE_ALONE: seconds - waiting}, note)

    work = f"Waiting for the host, batch {batch}"
    return Case("H1", work, MILLISECONDS, [Target(0.98, DEVICE_ALONE)], ours)


def cases(shape: Shape) -> list[Case]:
    model = Model(shape)
    return [
        *(lone_decode_case("D1", model, context, Target(0.85)) for context in (2048, 4096)),
        *(lone_decode_case("D2", model, context, Target(0.87)) for context in (32768, 50000)),
        batch_decode_case(128, 128, 128),
        prefill_case(128, 128),
        host_wait_case(1, 2016),
        host_wait_case(512, 32),
    ]
