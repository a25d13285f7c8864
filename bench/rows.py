#!/usr/bin/env python3
"""Runs rows of the speed targets, beside their floors and peers (docs/benchmarks.md).

    bench/rows.py [ROW...]           Such as D1 A2, or A for all of A. The default is all.
    bench/rows.py breakdown STEP...  A step by op, such as 1x2048, or 4x512:512 for a prefill.
    bench/rows.py C1 C2 C3 ...       The CPU's rows. The rest goes to bench/cpu_rows.py.

The exit status is 1 if a target is missed, and 2 if something could not be measured.
"""

import argparse
import contextlib
import importlib.metadata
import itertools
import json
import os
import re
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

from speed.breakdown import break_down, breakdown_table
from speed.case import PEER_PACKAGES, Case
from speed.command_line import FAILED, MISSED, make_parser, open_report, open_rig, parse_positive
from speed.floors import parse_step
from speed.processes import BenchError
from speed.results import OURS
from speed.rig import TORCH_PEER, VLLM
from speed.runner import Runner
from speed.suites import all_cases, select
from speed.tables import describe_ceilings, plain_table

HERE = Path(__file__).resolve().parent
REAL_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
TOKENIZER = "Qwen/Qwen3-1.7B"
EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


def parse_keys(text: str) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        if isinstance(keys := json.loads(text), dict):
            return keys
    raise argparse.ArgumentTypeError(f"{text} is not a JSON object")


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("rows", nargs="*", metavar="ROW")
    add("--json", type=Path, metavar="FILE", help="rewritten after every figure")
    add("--merge", action="store_true", help="keep the other figures in that file")
    add("--peers", choices=["none", *PEER_PACKAGES, "all"], default="all")
    add("--only-peers", action="store_true", help="time neither Sailfin nor the ceilings")
    add("--scale", type=parse_positive, default=1, help="multiplies the number of requests")
    add("--vllm-flags", type=shlex.split, default=[], help="as in --vllm-flags=--enforce-eager")
    add("--drafter-keys", type=parse_keys, default={}, help="JSON for our --speculative-config")
    add("--vllm-drafter-keys", type=parse_keys, default={}, help="the same for vLLM's")
    add("--real-model", default=REAL_MODEL, help="for V6: a folder, or a name on the hub")
    add("--tokenizer", default=TOKENIZER, help="for L2 and W6: a folder, or a name on the hub")
    add("--embedder", default=EMBEDDER, help="for R3C: a folder, or a name on the hub")
    arguments = parser.parse_intermixed_args()
    if arguments.merge and not arguments.json:
        parser.error("--merge needs --json")
    if arguments.only_peers and arguments.peers == "none":
        parser.error("--only-peers with --peers none leaves nothing to time")
    return arguments


def packages_for(cases: list[Case], peers: str) -> list[str]:
    return [
        package
        for package, names in PEER_PACKAGES.items()
        if peers in (package, "all") and any(case.peers.keys() & names for case in cases)
    ]


def run_rows(arguments: argparse.Namespace) -> int:
    cases = select(all_cases(arguments.shape, arguments.scale), arguments.rows)
    packages = packages_for(cases, arguments.peers)
    with open_rig(
        arguments,
        vllm_flags=arguments.vllm_flags,
        real_model=arguments.real_model,
        drafter_keys={OURS: arguments.drafter_keys, VLLM: arguments.vllm_drafter_keys},
        tokenizer=arguments.tokenizer,
        embedder=arguments.embedder,
    ) as rig:
        report = open_report(arguments, arguments.merge)
        runner = Runner(rig, report, arguments.json)
        needs_fp8_rate = not arguments.only_peers and any(case.needs_fp8_rate for case in cases)
        if "torch" in packages or needs_fp8_rate:
            rig.prepare_peer(TORCH_PEER)
        if not arguments.only_peers:
            runner.time_ours(cases)
        for package in packages:
            with contextlib.suppress(importlib.metadata.PackageNotFoundError):
                report.versions[package] = importlib.metadata.version(package)
            runner.time_peers(cases, PEER_PACKAGES[package])
    results = [runner.result_of(case) for case in cases]
    print(f"\n{report.device}\n{plain_table(results)}")
    if runner.has_failures:
        return FAILED
    return MISSED if any(result.holds is False for result in results) else 0


def run_breakdown(arguments: argparse.Namespace) -> int:
    steps = {text: parse_step(text) for text in arguments.rows[1:] or ["1x2048"]}
    records = {}
    with open_rig(arguments) as rig:
        ceilings = rig.ceilings()
        print(describe_ceilings(ceilings))
        for text, step in steps.items():
            parts = break_down(rig, ceilings, step)
            print(f"\n{text}\n{breakdown_table(parts)}", flush=True)
            records[text] = [asdict(part) for part in parts]
            if arguments.json:
                record = {"ceilings": asdict(ceilings), "steps": records}
                arguments.json.write_text(json.dumps(record, indent=1) + "\n")
    return 0


def main() -> int:
    words = sys.argv[1:]
    if rows := list(itertools.takewhile(re.compile(r"C\d").fullmatch, words)):
        script = [sys.executable, str(HERE / "cpu_rows.py")]
        os.execv(sys.executable, [*script, *words[len(rows) :], "--rows", *rows])
    arguments = parse_arguments()
    try:
        return (run_breakdown if arguments.rows[:1] == ["breakdown"] else run_rows)(arguments)
    except (BenchError, OSError, ValueError) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED


if __name__ == "__main__":
    sys.exit(main())
