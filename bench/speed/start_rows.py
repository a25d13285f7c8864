"""Rows D7 and D8: how soon an engine is ready."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from speed.case import COPY, Case, Timing
from speed.checkpoint import checkpoint_bytes, write_checkpoint
from speed.model import Model
from speed.processes import BenchError
from speed.results import OURS, SECONDS, TIME_LIMIT, Target, Unit
from speed.rig import VLLM, Rig
from speed.shape import Shape

CHECKPOINT_LAYERS = 8
LOG_RESOLUTION = 0.01


def logged_load_seconds(rig: Rig, folder: Path, load_format: str) -> float:
    flags = ["--load-format", load_format, "--enforce-eager", "--num-gpu-blocks-override", "16"]
    log = rig.engine_log(flags, folder)
    match = re.search(r"Loaded .* in ([\d.]+) s", log)
    if not match:
        raise BenchError(f"the log does not say how long loading took: {log}")
    return float(match[1])


def loading_case(row: str, whole: Model, share_of_copy: float, title: str = "") -> Case:
    layers = min(whole.shape.layers, CHECKPOINT_LAYERS)
    model = replace(whole, shape=replace(whole.shape, layers=layers))
    size = checkpoint_bytes(model)

    def ours(rig: Rig) -> Timing:
        with tempfile.TemporaryDirectory(dir=rig.scratch) as name:
            folder = Path(name)
            write_checkpoint(model, folder)
            dummy = logged_load_seconds(rig, folder, "dummy")
            real = logged_load_seconds(rig, folder, "auto")
        # The rest of a start would outweigh so few layers. Rounding counts against us.
        seconds = max(real - dummy, 0) + LOG_RESOLUTION
        return Timing(seconds, note=f"A start took {real:.2f} s, and {dummy:.2f} s with dummies")

    return Case(
        row,
        f"Loading {size / 1e9:.1f} GB {title and f'of {title} '}from the page cache",
        Unit("GB/s", size / 1e9, is_rate=True),
        [Target(share_of_copy, COPY)],
        ours,
        {COPY: lambda rig: rig.torch("copy", size=size)},
    )


def cases(shape: Shape) -> list[Case]:
    start = Case(
        "D7",
        "Process start to first token",
        SECONDS,
        [Target(5, TIME_LIMIT)],
        lambda rig: Timing(rig.start_seconds(OURS)),
        {VLLM: lambda rig: rig.start_seconds(VLLM)},
    )
    return [start, loading_case("D8", Model(shape), 0.5)]
