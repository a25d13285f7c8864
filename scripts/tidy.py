#!/usr/bin/env python3
"""Runs clang-tidy in parallel on the C++ and CUDA sources under some paths.

A header is checked with the sources that include it. A source that passed is not checked again
until its flags, the settings or one of the files that it read changes.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sailfin" / "tidy"
CLANG_TIDY = "clang-tidy-19"
# It skips system headers, which makes it three times as fast, and ten times on CUDA.
FAST_CLANG_TIDY = "clang-tidy-22"
LINTER = FAST_CLANG_TIDY if shutil.which(FAST_CLANG_TIDY) else CLANG_TIDY
SOURCE_FOLDERS = [ROOT / name for name in ("bench", "include", "src", "tests")]
SOURCE_SUFFIXES = {".cpp", ".cu"}
HEADER_SUFFIXES = {".h", ".cuh"}
CUDA_STAND_INS = ROOT / "scripts" / "clang_cuda"


@dataclass
class Unit:
    source: Path
    flags: list[str]


@dataclass
class Verdict:
    # The digest of each file that was read, by its path from ROOT if it lies there.
    inputs: dict[str, str]
    complaints: str = ""
    seconds: float | None = None


def expand_option_files(words: list[str], directory: Path) -> list[str]:
    while "--options-file" in words:
        at = words.index("--options-file")
        words[at : at + 2] = shlex.split((directory / words[at + 1]).read_text())
    return words


def language_flags(words: list[str]) -> list[str]:
    """Of the arguments of g++ or nvcc, those that change how the code reads."""
    flags = []
    for previous, word in zip(words, words[1:], strict=False):
        if word.startswith("-isystem="):
            flags += word.split("=", 1)
        elif previous in ("-isystem", "-include"):
            flags += [previous, word]
        elif word.startswith(("-D", "-U", "-I", "-std=", "-march=")):
            flags.append(word)
    return flags


def cuda_flags(nvcc: str) -> list[str]:
    toolkit = Path(nvcc).resolve().parents[1]
    return [
        *("-x", "cuda", "--cuda-host-only", "-nocudalib", f"--cuda-path={toolkit}"),
        *("-isystem", str(CUDA_STAND_INS), "-isystem", str(toolkit / "include" / "cccl")),
        *("-include", str(CUDA_STAND_INS / "intrinsics.h")),
    ]


def read_units(build: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"]).resolve()
        words = expand_option_files(shlex.split(entry["command"]), Path(entry["directory"]))
        flags = language_flags(words) + (cuda_flags(words[0]) if source.suffix == ".cu" else [])
        units[source] = Unit(source, flags)
    return units


def files_under(paths: list[Path], suffixes: set[str]) -> set[Path]:
    found = (file for path in paths for file in (path, *path.rglob("*")))
    return {file.resolve() for file in found if file.suffix in suffixes}


def portable(text: object) -> str:
    """Leaves out the checkout's place, so that all clones share the cache."""
    return str(text).replace(f"{ROOT}/", "")


@functools.cache
def digest(name: str) -> str:
    path = ROOT / name
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else "absent"


def record_path(unit: Unit) -> Path:
    settings = [portable(folder / ".clang-tidy") for folder in unit.source.parents]
    settings = [name for name in settings if not os.path.isabs(name)]
    judges = [str(shutil.which(LINTER)), __file__, *settings, portable(unit.source)]
    key = portable([unit.source, unit.flags, [digest(name) for name in judges]])
    return CACHE / f"{hashlib.sha256(key.encode()).hexdigest()}.json"


def read_depfile(path: Path) -> list[str]:
    rule = path.read_text().replace("\\\n", " ").partition(": ")[2]
    names = (name.replace("\\ ", " ") for name in re.findall(r"(?:\\ |\S)+", rule))
    return [portable(os.path.realpath(name)) for name in names]


def run_clang_tidy(unit: Unit) -> Verdict:
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        depfile = Path(scratch) / "inputs.d"
        # clang-tidy removes a plain -MD. Warnings are the real compiler's job.
        flags = [*unit.flags, f"-Wp,-MD,{depfile}", "-w"]
        command = [LINTER, "--quiet", str(unit.source), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        inputs = {name: digest(name) for name in read_depfile(depfile)} if depfile.exists() else {}
    complaints = f"{done.stdout}{done.stderr}exit status {done.returncode}\n"
    return Verdict(inputs, complaints if done.returncode else "", time.monotonic() - start)


def check(unit: Unit) -> Verdict:
    record = record_path(unit)
    if record.exists():
        inputs = json.loads(record.read_text())
        if all(digest(name) == known for name, known in inputs.items()):
            return Verdict(inputs)
    verdict = run_clang_tidy(unit)
    if verdict.inputs and not verdict.complaints:
        CACHE.mkdir(parents=True, exist_ok=True)
        partial = record.with_suffix(f".{os.getpid()}")
        partial.write_text(json.dumps(verdict.inputs))
        partial.replace(record)
    return verdict


def check_all(units: list[Unit], jobs: int) -> list[Verdict]:
    pool = ThreadPoolExecutor(jobs)
    try:
        checks = {pool.submit(check, unit): unit for unit in units}
        for finished in as_completed(checks):
            verdict = finished.result()
            if verdict.seconds is not None:
                print(f"{verdict.seconds:5.1f} s  {portable(checks[finished].source)}")
                print(verdict.complaints, end="", flush=True)
        return [finished.result() for finished in checks]
    finally:
        pool.shutdown(cancel_futures=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="sources or folders (default: all)")
    parser.add_argument("-p", "--build", type=Path, default=ROOT / "build")
    parser.add_argument("-j", "--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--complete",
        action="store_true",
        help="fail if the build leaves out a source, or no source includes a header",
    )
    arguments = parser.parse_args()
    if not shutil.which(LINTER):
        parser.error(f"{CLANG_TIDY} is missing; run scripts/install_packages.sh test")
    if not (arguments.build / "compile_commands.json").exists():
        parser.error(f"{arguments.build} is not a build folder; run make configure")
    for path in arguments.paths:
        if not files_under([path], SOURCE_SUFFIXES) or not path.exists():
            parser.error(f"{path} is not a source file or a folder that holds one")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    paths = arguments.paths or SOURCE_FOLDERS
    # Hashed before any check, so that a file that is edited during one is not recorded as clean.
    for file in files_under(SOURCE_FOLDERS, SOURCE_SUFFIXES | HEADER_SUFFIXES):
        digest(portable(file))

    units = read_units(arguments.build)
    sources = files_under(paths, SOURCE_SUFFIXES)
    verdicts = check_all([units[file] for file in sorted(sources & units.keys())], arguments.jobs)

    read = {ROOT / name for verdict in verdicts for name in verdict.inputs}
    unchecked = sorted((sources - units.keys() | files_under(paths, HEADER_SUFFIXES)) - read)
    for file in unchecked:
        print(f"not checked, because none of these compiled sources reads it: {portable(file)}")
    failed = sum(bool(verdict.complaints) for verdict in verdicts)
    cached = sum(verdict.seconds is None for verdict in verdicts)
    print(f"clang-tidy: {len(verdicts)} sources, {cached} unchanged, {failed} with findings")
    return 1 if failed or (arguments.complete and unchecked) else 0


if __name__ == "__main__":
    sys.exit(main())
