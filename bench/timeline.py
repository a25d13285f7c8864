#!/usr/bin/env python3
"""Draws the timeline that link_bench printed as an SVG file, and says how much overlaps."""

import argparse
import json
from pathlib import Path
from typing import NamedTuple

import matplotlib
from matplotlib.figure import Figure

LINK_PREFIX = "link: "
COLORS = {"attention": "#009e73", "moe": "#0b6fa4", "linear": "#56b4e9"}
LINK_COLORS = {"dispatch": "#e69f00", "combine": "#d55e00", "all-reduce": "#d55e00"}
OTHER_OPS = "other ops"


class Span(NamedTuple):
    """In microseconds."""

    name: str
    start: float
    end: float

    @property
    def is_link(self) -> bool:
        return self.name.startswith(LINK_PREFIX)


def share_overlapped(spans: list[Span]) -> float:
    """Of the link's time, the share during which an op runs."""
    links = [span for span in spans if span.is_link]
    both = sum(
        max(min(link.end, op.end) - max(link.start, op.start), 0)
        for link in links
        for op in spans
        if not op.is_link
    )
    return both / sum(link.end - link.start for link in links)


def excerpt(spans: list[Span], collectives: int) -> list[Span]:
    """From the middle of the step."""
    links = [span for span in spans if span.is_link]
    first = max(len(links) - collectives, 0) // 2
    start, end = links[first].start, links[min(first + collectives, len(links) - 1)].start
    return [span for span in spans if span.end > start and span.start < end]


def draw(spans: list[Span], title: str) -> Figure:
    figure = Figure(figsize=(9, 2.2), layout="constrained")
    axes = figure.add_subplot()
    origin, legend = min(span.start for span in spans), {}
    for span in spans:
        name = span.name.removeprefix(LINK_PREFIX)
        color = (COLORS | LINK_COLORS).get(name)
        width, left = (span.end - span.start) / 1e3, (span.start - origin) / 1e3
        bars = axes.barh(int(span.is_link), width, 0.8, left, color=color or "#999999", ec="white")
        legend[name if color else OTHER_OPS] = bars.patches[0]
    axes.set_yticks([0, 1], ["Computing", "Simulated link"])
    axes.invert_yaxis()
    axes.set_xlabel("ms")
    axes.set_title(title)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=6, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="what link_bench printed, for several ranks")
    parser.add_argument("plot", type=Path)
    parser.add_argument("--title", default="A split step")
    parser.add_argument("--collectives", type=int, default=8, help="how many to show")
    arguments = parser.parse_args()
    try:
        record = json.loads(arguments.log.read_text().splitlines()[-1])
        spans = [Span(*entry) for entry in record["timeline"]]
        share = share_overlapped(spans)
    except (OSError, ValueError, LookupError, ZeroDivisionError) as error:
        parser.error(f"{arguments.log} has no timeline with a link: {error!r}")
    # The same timeline then gives the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "sailfin", "svg.fonttype": "none"})
    figure = draw(excerpt(spans, arguments.collectives), arguments.title)
    figure.savefig(arguments.plot, metadata={"Date": None})
    print(f"An op runs during {share:.1%} of the simulated link's time")


if __name__ == "__main__":
    main()
