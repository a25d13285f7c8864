"""What rows.py and sweep.py share: their flags, and the rig and the report that those give."""

import argparse
import contextlib
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from speed.processes import BenchError
from speed.results import Report
from speed.rig import Rig, Settings
from speed.shape import Shape

ROOT = Path(__file__).resolve().parents[2]
MISSED, FAILED = 1, 2


def parse_shape(text: str) -> Shape:
    names = [field.name for field in fields(Shape)]
    sizes = {}
    for pair in text.split(","):
        name, _, size = pair.partition("=")
        if name not in names or not re.fullmatch(r"[1-9]\d*", size):
            raise argparse.ArgumentTypeError(f"'{pair}' is not NAME=SIZE for one of {names}")
        sizes[name] = int(size)
    return Shape(**sizes)


def parse_positive(text: str) -> float:
    if not 0 < float(text) < float("inf"):
        raise argparse.ArgumentTypeError(f"{text} is not a positive number")
    return float(text)


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--programs", type=Path, default=ROOT / "build", help="a build or a bundle")
    add("--timeout", type=parse_positive, default=300, help="seconds for a start or a figure")
    add("--logs", type=Path, metavar="DIR", help="keep each program's output here")
    add("--shape", type=parse_shape, default=Shape(), help="as in layers=2,hidden=64")
    add("--device", choices=["cuda", "cpu"], default="cuda", help="cpu is for tests")
    return parser


@contextlib.contextmanager
def open_rig(arguments: argparse.Namespace, **further: Any) -> Iterator[Rig]:
    programs = arguments.programs.resolve()
    if not (programs / "bin").is_dir():
        raise BenchError(f"{programs} has no bin folder; run `make build`, or give --programs")
    settings = Settings(arguments.shape, programs, arguments.device, arguments.timeout, **further)
    # By way of an exception, which ends the servers and removes the checkpoint.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with tempfile.TemporaryDirectory(prefix="sailfin-rows-") as scratch:
        logs = arguments.logs or Path(scratch)
        logs.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(Rig(settings, Path(scratch), logs)) as rig:
            yield rig


def device_name(device: str) -> str:
    if device == "cpu":
        return "CPU"
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader", "--id=0"]
    try:
        return subprocess.check_output(query, text=True, timeout=30).strip()
    except (OSError, subprocess.SubprocessError):
        return "an unnamed GPU"


def open_report(arguments: argparse.Namespace, merges: bool) -> Report:
    report = Report(device_name(arguments.device), asdict(arguments.shape))
    if merges and arguments.json.exists():
        earlier = Report.load(arguments.json)
        if (earlier.device, earlier.shape) != (report.device, report.shape):
            raise BenchError(
                f"{arguments.json} is for {earlier.device} and {earlier.shape}; "
                "give a new file, since figures compare only on one card and one model"
            )
        report = earlier
    if arguments.json:
        report.save(arguments.json)
    return report
