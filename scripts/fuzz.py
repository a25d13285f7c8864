#!/usr/bin/env python3
"""Runs the fuzzers, each for so many seconds of CPU time, and fails if one has a finding.

What a fuzzer learns, its log and the input of a finding are kept in BUILD/fuzz/NAME. To see a
finding again, give that input to BUILD/bin/NAME_fuzzer.
"""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SEEDS = ROOT / "tests" / "fuzz" / "seeds"
NAMES = sorted(path.stem for path in SEEDS.glob("*.dict"))
# An input that takes this much CPU time is a finding.
HANG_SECONDS = 10
POLL_SECONDS = 0.25
# The fuzzers write files for each input, which a disk would slow down.
MEMORY_FOLDER = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def supervise(process: subprocess.Popen[bytes], seconds: float) -> float:
    """libFuzzer's own limits go by the clock, which says little on a busy machine."""
    used = 0.0
    # The first ends the run after the current input. The second makes it save that input.
    for limit, order in ((seconds, signal.SIGUSR1), (seconds + HANG_SECONDS, signal.SIGABRT)):
        while process.poll() is None and (used := cpu_seconds(process)) < limit:
            time.sleep(POLL_SECONDS)
        process.send_signal(order)
    process.wait()
    return used


def fuzz(name: str, arguments: argparse.Namespace) -> bool:
    folder = arguments.build / "fuzz" / name
    corpus = folder / arguments.corpus
    corpus.mkdir(parents=True, exist_ok=True)
    # A copy, so that a build may go on beside a long run.
    program = shutil.copy(arguments.build / "bin" / f"{name}_fuzzer", folder)
    command = [
        *(program, corpus, SEEDS / name, f"-dict={SEEDS / name}.dict"),
        *(f"-artifact_prefix={folder}/", f"-seed={arguments.seed}", "-print_final_stats=1"),
        *("-max_len=4096", "-verbosity=0"),
    ]
    with (
        tempfile.TemporaryDirectory(dir=MEMORY_FOLDER) as scratch,
        (folder / "log").open("w") as log,
    ):
        process = subprocess.Popen(command, stderr=log, env={**os.environ, "TMPDIR": scratch})
        used = supervise(process, arguments.seconds)
    report = (folder / "log").read_text(errors="replace")
    runs = re.search(r"number_of_executed_units: (\d+)", report)
    verdict = "no finding" if process.returncode == 0 else f"status {process.returncode}:\n{report}"
    print(f"{name}: {runs[1] if runs else 0} inputs in {used:.0f} s, {verdict}", flush=True)
    return process.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)} (default: all)")
    parser.add_argument("-p", "--build", type=Path, default=ROOT / "build" / "address")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--corpus", default="corpus", help="the folder of inputs that it keeps")
    parser.add_argument("--seed", type=int, default=0, help="0 takes a random one")
    arguments = parser.parse_args()
    names = arguments.names or NAMES
    for name in names:
        if not (arguments.build / "bin" / f"{name}_fuzzer").exists():
            parser.error(f"{arguments.build} has no {name}_fuzzer; run make fuzz")
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda name: fuzz(name, arguments), names))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
