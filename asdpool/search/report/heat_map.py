"""Each machine's score under each pooling, as a heat map."""

from collections.abc import Sequence

import numpy as np

from asdpool.common.clips import group_by
from asdpool.report.plots import canvas, encode, label
from asdpool.score.metrics import Floats
from asdpool.search.grid import Point
from asdpool.search.report.figure import WIDTH, Figure
from asdpool.search.scores import SystemResult, official
from asdpool.search.selection import Selection

_MOST_ROWS, _MOST_TICKS = 150, 80
_CAPTION = (
    "Colour is the machine's official score less its mean over these settings, in points; "
    "the number after its name is that mean. A dot marks its best setting, which is chosen "
    "with its own labels and so is no fair result."
)


def heat_map(selection: Selection, result: SystemResult) -> Figure:
    """Every pooling of the grid, with the other axes as at the system's best point."""
    rest = selection.best([result]).without_pool
    points = [point for point in selection.grid if point.without_pool == rest]
    machines = sorted(group_by(result.scored, lambda s: (*s.job.part, s.machine)).items())
    names, datasets = [], {dataset for dataset, _ in result.parts}
    for (dataset, part, machine), _ in machines:
        # Room is short, so a row says only what sets it apart.
        where = [label(dataset, 12)] * (len(datasets) > 1)
        where += [part] * (len(result.parts) > 1 and part != "unknown")
        names.append(f"{' '.join(where)}: {machine or 'all'}".removeprefix(": "))
    figures = np.array([official(sections) for _, sections in machines[:_MOST_ROWS]])
    svg = _draw(names, points, figures[:, [result.rows[point] for point in points]])
    return Figure(f"Machines by setting: {result.name}", _CAPTION, svg, {})


def _draw(machines: Sequence[str], points: Sequence[Point], fractions: Floats) -> bytes:
    figures = np.ma.masked_invalid(100 * fractions)  # (machines, points)
    means = figures.mean(axis=1).filled(np.nan)
    gains = figures - means[:, None]
    reach = max(float(np.abs(gains.filled(0)).max()), 0.1)
    body = max(0.22 * len(figures), 0.6)
    height = body + 1.5
    names = [f"{label(name, 34)} ({mean:.1f})" for name, mean in zip(machines, means, strict=False)]
    # Each family's ends and middle are named, which keeps the plot quick and legible.
    starts = [n for n, point in enumerate(points) if not n or point.family != points[n - 1].family]
    ends = zip(starts, [*(start - 1 for start in starts[1:]), len(points) - 1], strict=True)
    ticks = sorted({tick for a, z in ends for tick in (a, (a + z) // 2, z)})[:_MOST_TICKS]
    with canvas(WIDTH, height) as figure:
        axes = figure.add_axes((0.25, 1.4 / height, 0.67, body / height))
        image = axes.imshow(
            gains, cmap="RdBu", vmin=-reach, vmax=reach, aspect="auto", interpolation="none"
        )
        axes.plot(figures.argmax(axis=1), range(len(names)), ".", color="black", mec="white", ms=9)
        axes.set_yticks(range(len(names)), names, fontsize=8)
        axes.set_xticks(ticks, [label(points[n].spec, 24) for n in ticks], rotation=90, fontsize=7)
        for start in starts[1:_MOST_TICKS]:
            axes.axvline(start - 0.5, color="black", linewidth=0.5)
        bar = figure.add_axes((0.935, 1.4 / height, 0.012, min(body, 2.0) / height))
        figure.colorbar(image, bar, ticks=[-reach, 0, reach], format="%+.1f")
        return encode(figure)
