"""A plot in a sweep's report, the heat map, and the plot of changes that `compare` shares."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from asdpool.common.clips import group_by
from asdpool.report.charts import Axis, Panel, Series, draw, rows_axis
from asdpool.report.plots import BLUE, GREY, label
from asdpool.report.tables import Change
from asdpool.score.metrics import Floats
from asdpool.search.scores import SystemResult, official
from asdpool.search.selection import Selection

MOST_ROWS = 150  # in one plot
_HEAT_WIDTH, _SHADES = 640, 12  # pixels; shades on each side of 0
_RED_TO_BLUE = [(178, 24, 43), (244, 165, 130), (247, 247, 247), (146, 197, 222), (33, 102, 172)]


class Figure(NamedTuple):
    """`files` are what is written beside the page, such as the plot itself and its numbers."""

    title: str
    caption: str
    svg: bytes
    files: Mapping[str, str | bytes]


def draw_changes(rows: Sequence[tuple[str, Change | None, bool]], meaning: str) -> bytes:
    """A named row for each change and its interval, black if it stands out. None is drawn at 0."""
    rows = rows[:MOST_ROWS]
    series = [Series([0, 0], [-0.5, len(rows) - 0.5], GREY, "thin")]
    for row, (_, change, stands_out) in enumerate(rows):
        colour, mark = ("black", "diamond") if stands_out else (BLUE, "dot")
        x = 100 * np.array([change.low, change.value, change.high] if change else [0, 0, 0])
        series += [Series(x, [row] * 3, colour), Series(x[1:2], [row], colour, mark)]
    return draw(Panel(Axis(500, meaning), rows_axis([name for name, _, _ in rows]), series))


def heat_map(selection: Selection, result: SystemResult) -> Figure:
    """Each machine's score under each pooling, with the other axes as at the best point."""
    beside = selection.beside(selection.best([result]))
    points = [selection.grid[row] for row in beside]
    machines = sorted(group_by(result.scored, lambda s: (*s.job.part, s.machine)).items())
    figures = 100 * np.array([official(sections) for _, sections in machines[:MOST_ROWS]])
    figures = np.ma.masked_invalid(figures[:, beside])
    means = figures.mean(axis=1).filled(np.nan)
    names, datasets = [], {dataset for dataset, _ in result.parts}
    for ((dataset, part, machine), _), mean in zip(machines, means, strict=False):
        # Room is short, so a row says only what sets it apart.
        where = [label(dataset, 12)] * (len(datasets) > 1)
        where += [part] * (len(result.parts) > 1 and part != "unknown")
        name = f"{' '.join(where)}: {machine or 'all'}".removeprefix(": ")
        names.append(f"{label(name, 34)} ({mean:.1f})")
    series = list(_cells(figures.filled(np.nan) - means[:, None]))
    ticks: dict[int, str] = {}
    for columns in group_by(range(len(points)), lambda n: points[n].family).values():
        series.append(Series([columns[0] - 0.5] * 2, [-0.5, len(names) - 0.5], "black", "thin"))
        for n in (columns[len(columns) // 2], columns[0], columns[-1]):
            if all(abs(n - tick) * _HEAT_WIDTH >= 12 * len(points) for tick in ticks):
                ticks[n] = label(points[n].spec, 24)
    best = figures.argmax(axis=1), np.arange(len(names))
    series += [Series(*best, "white", "ring"), Series(*best, "black", "dot")]
    svg = draw(
        Panel(Axis(_HEAT_WIDTH, "", ticks, (-0.5, len(points) - 0.5)), rows_axis(names), series)
    )
    caption = (
        "Colour is the machine's official score less its mean over these settings, in points; "
        "the number after its name is that mean. A dot marks its best setting, which is chosen "
        "with its own labels and so is no fair result."
    )
    return Figure(f"Machines by setting: {result.name}", caption, svg, {})


def _cells(gains: Floats) -> Iterator[Series]:
    """The cells of each shade. Of several columns in one pixel, the first is shown."""
    reach, step = max(np.abs(np.nan_to_num(gains)).max(), 0.1), -(-gains.shape[1] // _HEAT_WIDTH)
    shades, stops = np.round(gains[:, ::step] / reach * _SHADES), np.linspace(-_SHADES, _SHADES, 5)
    for shade in range(_SHADES, -_SHADES - 1, -1):
        mixed = (round(np.interp(shade, stops, levels)) for levels in np.transpose(_RED_TO_BLUE))
        rows, columns = np.nonzero(shades == shade)
        x = np.minimum((columns[:, None] + [0, 1, np.nan]) * step, gains.shape[1]) - 0.5
        name = f"{shade * reach / _SHADES:+.1f}" * (shade in stops)
        yield Series(x.ravel(), rows.repeat(3), f"#{bytes(mixed).hex()}", "cell", name)
