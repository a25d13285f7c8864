"""The sweep's results as an SVG file: each cell's speed as a share of its floor's."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from speed.results import FLOOR, OURS, Report
from speed.tables import describe_ceilings

Shares = dict[tuple[str, str], float]

INCHES_PER_ROW, INCHES_PER_COLUMN = 0.26, 0.5


def draw_grid(axes: Axes, shares: Shares, columns: list[str]) -> None:
    rows = list(dict.fromkeys(row for row, _ in shares))
    columns = [column for column in columns if any((row, column) in shares for row in rows)]
    grid = [[shares.get((row, column), float("nan")) for column in columns] for row in rows]
    axes.pcolormesh(grid, cmap="RdYlBu", vmin=0, vmax=1, edgecolors="white", linewidth=0.5)
    for (row, column), share in shares.items():
        x, y = columns.index(column) + 0.5, rows.index(row) + 0.5
        color = "black" if 0.15 < share < 0.85 else "white"
        axes.text(x, y, f"{100 * share:.0f}", ha="center", va="center", size=8, color=color)
    axes.set_xticks([x + 0.5 for x in range(len(columns))], columns, rotation=45, ha="right")
    axes.set_yticks([y + 0.5 for y in range(len(rows))], rows)
    axes.tick_params(length=0, labelsize=8)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)


def write_heat_map(report: Report, order: list[tuple[str, str]], path: Path) -> None:
    """`order` has the row and the column of every cell of the sweep."""
    measured = {(each.row, each.work): each.speed(OURS, FLOOR) for each in report.results}
    shares = {cell: share for cell in order if (share := measured.get(cell))}
    if not shares or not report.ceilings:
        raise ValueError("no cell has a figure and a floor, so there is no heat map")
    # Columns that one model alone has get a grid of their own, with a row for each option.
    shared = list(dict.fromkeys(column for row, column in order if row == order[0][0]))
    steps = {cell: share for cell, share in shares.items() if cell[1] in shared}
    options: Shares = {}
    for row, column in [cell for cell in shares if cell not in steps]:
        option, _, batch = column.rpartition("-")
        options[f"{row}, {option}", batch] = shares[row, column]
    batches = sorted({batch for _, batch in options}, key=int)
    grids = [(grid, columns) for grid, columns in [(steps, shared), (options, batches)] if grid]
    heights = [len({row for row, _ in grid}) + 1 for grid, _ in grids]
    size = (2.5 + INCHES_PER_COLUMN * len(shared), 1.5 + INCHES_PER_ROW * sum(heights))
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(grids), height_ratios=heights, squeeze=False)[:, 0]
    for axes, (grid, columns) in zip(panels, grids, strict=True):
        draw_grid(axes, grid, columns)
    title = f"Percent of the floor's speed on {report.device}\n{describe_ceilings(report.ceilings)}"
    figure.suptitle(title, size=10)
    # The same results then give the same file.
    matplotlib.rcParams.update({"svg.hashsalt": "sailfin", "svg.fonttype": "none"})
    figure.savefig(path, metadata={"Date": None})
