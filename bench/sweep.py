#!/usr/bin/env python3
"""Times many models and loads, and prints those furthest from their floors (docs/benchmarks.md).

    bench/sweep.py --list
    bench/sweep.py 'a3b/awq' '/8x8192$' --seconds 100 --json sweep.json
    bench/sweep.py --seconds 0 --json sweep.json --heat-map sweep.svg

A cell is named MODEL/FORMAT/LOAD, and runs if any of the regular expressions is found in its name.
The exit status is 2 if a cell could not be measured.
"""

import argparse
import contextlib
import re
import signal
import sys
from pathlib import Path

from speed.case import Case
from speed.command_line import FAILED, make_parser, open_report, open_rig
from speed.processes import BenchError
from speed.results import FLOOR, OURS, Report
from speed.rig import TORCH_PEER
from speed.runner import Runner
from speed.sweep_cells import cells
from speed.tables import aligned, describe_setting, figure


class TimeIsUp(BaseException):
    """No Exception, which would only fail the cell that it interrupts."""


def parse_arguments() -> argparse.Namespace:
    parser = make_parser(__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", type=re.compile, metavar="REGEX", help="the default is all cells")
    add("--list", action="store_true", help="print the chosen cells' names, and time nothing")
    add("--seconds", type=int, help="stop after so long; with 0, only show what --json has")
    add("--json", type=Path, metavar="FILE", help="gains each cell; those that it has are skipped")
    add("--again", action="store_true", help="time those too")
    add("--ceilings", type=Path, metavar="FILE", help="take them from these results of rows.py")
    add("--worst", type=int, default=20, metavar="N", help="how many cells to print")
    add("--heat-map", type=Path, metavar="FILE", help="an SVG file of all the results")
    arguments = parser.parse_intermixed_args()
    if (arguments.seconds or 0) < 0 or (arguments.seconds == 0 and not arguments.json):
        parser.error("--seconds must be positive, or 0 with --json")
    return arguments


def name_of(cell: Case) -> str:
    return f"{cell.row}/{cell.work}"


def end_the_run(*_: object) -> None:
    raise TimeIsUp


def time_cells(chosen: list[Case], arguments: argparse.Namespace) -> Report:
    report = open_report(arguments, merges=arguments.json is not None)
    if arguments.ceilings and not report.ceilings:
        source = Report.load(arguments.ceilings)
        if source.device != report.device:
            raise BenchError(f"{arguments.ceilings} is for {source.device}, not {report.device}")
        known = [source.ceilings, *(result.ceilings for result in source.results)]
        with_fp8 = (each for each in known if each and each.fp8_flops_per_second)
        report.ceilings = next(with_fp8, source.ceilings)
    done = {(each.row, each.work) for each in report.results if each.speed(OURS, FLOOR)}
    left = [cell for cell in chosen if arguments.again or (cell.row, cell.work) not in done]
    ceilings = report.ceilings
    needs_fp8_rate = any(cell.needs_fp8_rate for cell in left)
    with open_rig(arguments) as rig, contextlib.suppress(TimeIsUp):
        signal.signal(signal.SIGALRM, end_the_run)
        signal.alarm(arguments.seconds or 0)
        if needs_fp8_rate and not (ceilings and ceilings.fp8_flops_per_second):
            ceilings = report.ceilings = None
            rig.prepare_peer(TORCH_PEER)
        Runner(rig, report, arguments.json, ceilings).time_ours(left)
        signal.alarm(0)
    return report


def print_worst(report: Report, chosen: list[Case], count: int) -> int:
    """Returns the exit status."""
    wanted = {(cell.row, cell.work) for cell in chosen}
    results = [each for each in report.results if (each.row, each.work) in wanted]
    timed = [(share, each) for each in results if (share := each.speed(OURS, FLOOR))]
    lines = [
        (f"{each.row}/{each.work}", figure(each, OURS), figure(each, FLOOR), f"{share:.0%}")
        for share, each in sorted(timed, key=lambda pair: pair[0])[:count]
    ]
    failures = sum(bool(each.errors) for each in results)
    print(f"\n{describe_setting(report)}")
    print(aligned([("Cell", OURS, "Floor", "Of floor"), *lines]))
    print(f"{len(timed)} of {len(chosen)} cells are timed, and {failures} failed.")
    return FAILED if failures else 0


def run(arguments: argparse.Namespace) -> int:
    every = cells(arguments.shape)
    for pattern in arguments.patterns:
        if not any(pattern.search(name_of(cell)) for cell in every):
            raise ValueError(f"no cell has '{pattern.pattern}' in its name; see --list")
    patterns = arguments.patterns or [re.compile("")]
    chosen = [cell for cell in every if any(each.search(name_of(cell)) for each in patterns)]
    if arguments.list:
        print("\n".join(map(name_of, chosen)))
        return 0
    only_shows = arguments.seconds == 0
    report = Report.load(arguments.json) if only_shows else time_cells(chosen, arguments)
    status = print_worst(report, chosen, arguments.worst)
    if arguments.heat_map:
        # Only this needs matplotlib.
        from speed.heat_map import write_heat_map

        write_heat_map(report, [(cell.row, cell.work) for cell in every], arguments.heat_map)
    return status


def main() -> int:
    try:
        return run(parse_arguments())
    except (BenchError, OSError, ValueError, re.error) as error:
        print(f"error: {error}", file=sys.stderr)
        return FAILED


if __name__ == "__main__":
    sys.exit(main())
