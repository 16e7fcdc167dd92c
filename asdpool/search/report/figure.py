"""A plot in a sweep's report, and the plot of changes that `compare` shares."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from asdpool.report.plots import BLUE, GREY, canvas, encode
from asdpool.report.tables import Change

WIDTH = 10.6  # inches
MOST_CHANGES = 150  # in one plot


class Figure(NamedTuple):
    """`files` are what is written beside the page, such as the plot itself and its numbers."""

    title: str
    caption: str
    svg: bytes
    files: Mapping[str, str | bytes]


def finite(value: float | None) -> float | None:
    """A number as CSV and JSON files hold it."""
    return float(value) if value is not None and math.isfinite(value) else None


def draw_changes(rows: Sequence[tuple[str, Change | None, bool]], meaning: str) -> bytes:
    """A named row for each change and its interval, black if it stands out. None is drawn at 0."""
    rows = rows[:MOST_CHANGES]
    body = 0.28 * len(rows) + 0.3
    with canvas(8.0, body + 0.7) as figure:
        axes = figure.add_axes((0.33, 0.6 / (body + 0.7), 0.64, body / (body + 0.7)))
        axes.axvline(0, color=GREY, linewidth=0.8)
        for height, (_, change, stands_out) in enumerate(rows):
            colour, mark = ("black", "D") if stands_out else (BLUE, "o")
            points = (
                [100 * x for x in (change.low, change.value, change.high)] if change else [0] * 3
            )
            axes.plot(points, [height] * 3, color=colour, marker=mark, markersize=5, markevery=[1])
        axes.set_yticks(range(len(rows)), [name for name, _, _ in rows])
        axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel=meaning)
        return encode(figure)
