"""Rows R1 and R2: LoRA adapters."""

import functools
from typing import Any

from speed.case import Case, Timing
from speed.load_rows import scaled
from speed.model import Model
from speed.results import MILLISECONDS, OURS, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape
from speed.speculation_rows import INPUT_LEN, OUTPUT_LEN, REQUESTS_PER_CLIENT, serve_load

BASE = "the base model"
ADAPTERS = 8


def lora_case(row: str, model: Model, clients: int, used: int, share: float, scale: float) -> Case:
    """The requests name `used` of the server's adapters in turn. The base model's has none."""
    count = scaled(REQUESTS_PER_CLIENT * clients, scale)
    names = model.adapter_names[:used]
    flags = ("--lora-modules", *names) if names else ()
    serve = functools.partial(serve_load, clients=clients, count=count)

    def seconds(record: Any) -> float:
        return float(record["mean_tpot_ms"] / 1e3 if clients == 1 else record["duration"])

    def adapted(rig: Rig, engine: str) -> float:
        return seconds(serve(rig, engine, model, flags=flags))

    who = f"{clients} client{'s' * (clients > 1)}"
    what = f"{used} adapter{'s' * (used > 1)} of rank 16" if used else "no adapter"
    work = "a token" if clients == 1 else f"{count} requests of {INPUT_LEN}/{OUTPUT_LEN}"
    return Case(
        row,
        f"{who} on {what}, {work}",
        MILLISECONDS if clients == 1 else Unit("requests/s", count, is_rate=True),
        [Target(share, BASE), *([Target(1.4, VLLM)] if used else [])],
        lambda rig: Timing(adapted(rig, OURS)),
        {VLLM: lambda rig: adapted(rig, VLLM)},
        baselines={BASE: lambda rig: seconds(serve(rig, OURS, rig.model))},
        defers_baselines=True,
    )


def cases(shape: Shape, scale: float) -> list[Case]:
    model = Model(shape, adapters=ADAPTERS)
    return [
        lora_case("R1", model, 1, 1, 0.88, scale),
        lora_case("R1", model, 32, ADAPTERS, 0.88, scale),
        lora_case("R2", model, 1, 0, 0.99, scale),
        lora_case("R2", model, 32, 0, 0.99, scale),
    ]
