#!/usr/bin/env python3
"""Draws the results of bench/rows.py as SVG files, and prints them as a Markdown table."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from speed.results import FLOOR, OURS, Report, Result
from speed.tables import describe_setting, markdown_table

COLORS = {
    OURS: "#0b6fa4",
    "vLLM": "#e69f00",
    "Marlin": "#d55e00",
    "Machete": "#cc79a7",
    **dict.fromkeys(["PyTorch", "cuDNN", "cuBLAS"], "#999999"),
}
INCHES_PER_BAR = 0.2


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    rows: tuple[str, ...]


PLOTS = [
    Plot("steps", "One step", ("D1", "D2", "D3", "D4")),
    Plot("serving", "Many requests", ("D5", "D6", "D9")),
    Plot("attention", "Attention", ("A1", "A2", "A3", "A5")),
    Plot("quantized", "Quantization", ("A6", "Q1", "Q2", "Q3", "Q4", "Q5", "Q6", "Q7")),
    Plot("experts", "Mixtures of experts", ("M1", "M2", "M3", "M4", "M5", "M6")),
]


def draw(title: str, results: list[Result]) -> Figure:
    """A group of bars for each result. The floor is the one scale that suits every unit."""
    bar_count = sum(len(result.seconds) for result in results)
    figure = Figure(figsize=(9, 1.3 + INCHES_PER_BAR * bar_count), layout="constrained")
    axes = figure.add_subplot()
    legend, centers, top = {}, [], 0
    for result in results:
        sides = [side for side in (OURS, *result.peers) if side in result.seconds]
        for place, side in enumerate(sides, top):
            share = result.seconds[FLOOR] / result.seconds[side]
            legend[side] = axes.barh(place, share, 0.9, color=COLORS.get(side, "#009e73"))
            axes.bar_label(
                legend[side], [result.unit.show(result.seconds[side])], padding=3, size=8
            )
        centers.append(top + (len(sides) - 1) / 2)
        top += len(sides) + 1
    axes.set_yticks(centers, [f"{result.row}  {result.work}" for result in results], size=9)
    axes.invert_yaxis()
    axes.set_xlim(0, max(axes.get_xlim()[1], 1) * 1.15)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xlabel("Speed as a share of the floor's (longer is faster)")
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)
    swatches = [bars.patches[0] for bars in legend.values()]
    figure.legend(swatches, list(legend), loc="outside lower center", ncols=6, frameon=False)
    return figure


def write_plots(report: Report, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # The same results then give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "sailfin", "svg.fonttype": "none"})
    for plot in PLOTS:
        results = [
            each for each in report.results if each.row in plot.rows and FLOOR in each.seconds
        ]
        if results:
            figure = draw(f"{plot.title} on {report.device}", results)
            figure.savefig(folder / f"{plot.name}.svg", metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="the file that `rows.py --json` wrote")
    parser.add_argument("folder", type=Path, help="where the plots go")
    arguments = parser.parse_args()
    try:
        report = Report.load(arguments.results)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    report.results.sort(key=lambda result: result.row)
    write_plots(report, arguments.folder)
    print(f"{describe_setting(report)}\n\n{markdown_table(report.results)}")


if __name__ == "__main__":
    main()
