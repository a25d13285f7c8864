"""Rows A, L7 and V4: one layer's attention, over shuffled pages."""

from dataclasses import asdict

from speed.case import CUDNN, Case, Timing
from speed.floors import Sequences, attention_cost
from speed.hybrid import FULL_SIZE
from speed.precision import BF16, FP8_CACHE, Precision
from speed.results import MICROSECONDS, Target, Unit
from speed.rig import Rig
from speed.shape import Shape

SHORT_DECODES = [Sequences(1, 2048), Sequences(1, 4096)]
LONG_DECODES = [
    Sequences(1, 32768),
    Sequences(1, 131072),
    Sequences(16, 4096),
    Sequences(128, 256),
    Sequences(128, 2048),
]
RAGGED_DECODE = [Sequences(1, 50000), Sequences(127, 200)]
PREFILLS = [Sequences(4, 4096, 4096), Sequences(1, 8192, 8192), Sequences(1, 32768, 32768)]

# A token and its seven drafts, and the least share of the speed of one row, by context.
VERIFIED_ROWS = 8
VERIFY_SPEEDS = {2048: 0.77, 32768: 0.87, 131072: 0.87}
SHORT_PREFILLS = [Sequences(1, 32768, 200), Sequences(1, 120000, 200)]
# A whole prompt, a chunk of a long one, and an agent's turn.
FP8_PREFILLS = [Sequences(1, 8192, 8192), Sequences(1, 100000, 8192), Sequences(1, 100000, 900)]

FIXED_SPLITS = (1, 4, 8, 16, 32, 64)
BEST_SPLIT = "best fixed split"
BF16_CACHE = "bf16 cache"
ONE_ROW = "one row"
# With so few bytes, the start and the end of a kernel weigh more.
SMALL_CACHES = (Sequences(1, 32768), Sequences(128, 256))

# How long each side is timed. A prefill slows down as the GPU meets its power limit.
DECODE_SECONDS = 0.03
PREFILL_SECONDS = 0.3
# Both sides of a ratio must outlast the low clocks that a GEMM or a prefill leaves behind.
VERIFY_SECONDS = 0.5


def describe(step: list[Sequences]) -> str:
    kind = "Decode" if step[0].rows == 1 else "Prefill"
    return f"{kind}, " + " and ".join(f"{group.count} × {group.context:,}" for group in step)


def time_ours(
    rig: Rig, step: list[Sequences], seconds: float, precision: Precision = BF16
) -> Timing:
    reply = rig.ops(["attention"], step, seconds, precision=precision)
    return Timing(reply["seconds"], [attention_cost(rig.shape, step, precision)])


def cudnn_case(row: str, group: Sequences, unit: Unit, speed: float) -> Case:
    seconds = DECODE_SECONDS if group.rows == 1 else PREFILL_SECONDS
    return Case(
        row,
        describe([group]),
        unit,
        [Target(speed, CUDNN)],
        lambda rig: time_ours(rig, [group], seconds),
        {CUDNN: lambda rig: rig.torch("attention", **vars(group), seconds=seconds)},
    )


def split_case(step: list[Sequences]) -> Case:
    def ours(rig: Rig) -> Timing:
        automatic = time_ours(rig, step, DECODE_SECONDS)
        times, notes = [], []
        for split in FIXED_SPLITS:
            reply = rig.ops(["attention"], step, DECODE_SECONDS, f"decode_split={split}")
            times.append(reply["seconds"])
            notes.append(f"{split}: {MICROSECONDS.show(times[-1])}")
        note = "Splits of " + ", ".join(notes)
        return Timing(automatic.seconds, automatic.costs, {BEST_SPLIT: min(times)}, note)

    return Case("A4", describe(step), MICROSECONDS, [Target(0.97, BEST_SPLIT)], ours)


def fp8_cache_case(group: Sequences) -> Case:
    return Case(
        "A6",
        f"{describe([group])}, FP8 cache",
        MICROSECONDS,
        [Target(1.35 if group in SMALL_CACHES else 1.6, BF16_CACHE)],
        lambda rig: time_ours(rig, [group], DECODE_SECONDS, FP8_CACHE),
        baselines={BF16_CACHE: lambda rig: time_ours(rig, [group], DECODE_SECONDS).seconds},
    )


def fp8_prefill_case(shape: Shape, group: Sequences) -> Case:
    def seconds(rig: Rig, precision: Precision) -> float:
        sizes = asdict(shape)
        reply = rig.ops(["attention"], [group], VERIFY_SECONDS, precision=precision, sizes=sizes)
        return reply["seconds"]

    return Case(
        "L7",
        f"Prefill over an FP8 cache, the last {group.rows:,} of {group.context:,}, "
        f"heads of {shape.head_dim}",
        MICROSECONDS,
        [Target(1, BF16_CACHE)],
        lambda rig: Timing(seconds(rig, FP8_CACHE), [attention_cost(shape, [group], FP8_CACHE)]),
        baselines={BF16_CACHE: lambda rig: seconds(rig, BF16)},
    )


def verify_case(context: int, speed: float) -> Case:
    one_row = [Sequences(1, context)]
    return Case(
        "V4",
        f"Decode of {VERIFIED_ROWS} rows, 1 × {context:,}",
        MICROSECONDS,
        [Target(speed, ONE_ROW)],
        lambda rig: time_ours(rig, [Sequences(1, context, VERIFIED_ROWS)], VERIFY_SECONDS),
        baselines={ONE_ROW: lambda rig: time_ours(rig, one_row, VERIFY_SECONDS).seconds},
    )


def short_prefill_case(group: Sequences) -> Case:
    return Case(
        "A7",
        f"Prefill, the last {group.rows} of {group.context:,}",
        MICROSECONDS,
        [],
        lambda rig: time_ours(rig, [group], PREFILL_SECONDS),
    )


def cases(shape: Shape) -> list[Case]:
    def bandwidth(step: list[Sequences]) -> Unit:
        return Unit("TB/s", attention_cost(shape, step).bytes / 1e12, is_rate=True)

    def rate(group: Sequences) -> Unit:
        return Unit("TFLOP/s", attention_cost(shape, [group]).flops / 1e12, is_rate=True)

    ragged = Case(
        "A3",
        describe(RAGGED_DECODE),
        bandwidth(RAGGED_DECODE),
        [Target(0.8)],
        lambda rig: time_ours(rig, RAGGED_DECODE, DECODE_SECONDS),
    )
    return [
        *(cudnn_case("A1", group, MICROSECONDS, 1.15) for group in SHORT_DECODES),
        *(cudnn_case("A2", group, bandwidth([group]), 1.0) for group in LONG_DECODES),
        ragged,
        *(split_case([group]) for group in SHORT_DECODES + LONG_DECODES),
        split_case(RAGGED_DECODE),
        *(cudnn_case("A5", group, rate(group), 0.95) for group in PREFILLS),
        *map(fp8_cache_case, LONG_DECODES),
        *map(short_prefill_case, SHORT_PREFILLS),
        *(
            fp8_prefill_case(heads, group)
            for heads in ([shape] if shape.head_dim == FULL_SIZE.head_dim else [shape, FULL_SIZE])
            for group in FP8_PREFILLS
        ),
        *(verify_case(context, speed) for context, speed in VERIFY_SPEEDS.items()),
    ]
