"""How the score grows with the number of references, for a sweep that varies it."""

from collections.abc import Sequence
from itertools import chain, zip_longest
from typing import NamedTuple

import numpy as np

from asdpool.common.clips import group_by
from asdpool.common.outputs import format_csv
from asdpool.report.plots import COLOURS, canvas, encode, label
from asdpool.search.grid import Point
from asdpool.search.report.figure import WIDTH, Figure
from asdpool.search.selection import Selection, selecting_part

_CAPTION = (
    "Each line is the mean over the seeds' draws, and its band runs from the worst draw to the "
    "best. The settings are the best with all references; references.csv has every setting."
)
_COUNTS = ("references", "target_references")


class _Draws(NamedTuple):
    """One setting at one number of references: the official score over the seeds' draws."""

    encoder: str
    setting: str
    references: int | str
    target_references: int | str
    seeds: int
    mean: float
    lowest: float
    highest: float


def reference_figure(selection: Selection, points: Sequence[Point]) -> Figure | None:
    """Each encoder's settings, best first, at each count. None if no reference is left out."""

    def counts(point: Point) -> tuple[int | str, int | str]:
        return point.fields.get(_COUNTS[0], "all"), point.fields.get(_COUNTS[1], "all")

    drawn = group_by((p for p in points if counts(p) != ("all", "all")), lambda p: p.undrawn)
    draws = []
    for result in selection.results if drawn else ():
        figures, merit = result.average(), np.nan_to_num(result.average(selecting_part([result])))
        for _, _, whole in sorted((-merit[result.rows[p]], n, p) for n, p in enumerate(drawn)):
            for count, seeded in group_by([whole, *drawn[whole]], counts).items():
                scores = figures[[result.rows[point] for point in seeded]]
                if np.isfinite(scores).all():
                    spread = float(scores.mean()), float(scores.min()), float(scores.max())
                    setting = selection.describe(whole, result)
                    draws.append(_Draws(result.name, setting, *count, len(scores), *spread))
    if not draws:
        return None
    svg, numbers = _draw(draws), format_csv(_Draws._fields, draws)
    files: dict[str, str | bytes] = {"references.svg": svg, "references.csv": numbers}
    return Figure("Score by number of references", _CAPTION, svg, files)


def _draw(draws: Sequence[_Draws]) -> bytes:
    """A panel for each count that varies, with a line for each of the best settings."""
    panels = [name for name in _COUNTS if any(getattr(d, name) != "all" for d in draws)]
    with canvas(WIDTH, 3.4 * len(panels)) as figure:
        for row, name in enumerate(reversed(panels)):
            axes = figure.add_axes((0.07, (row + 0.16) / len(panels), 0.45, 0.79 / len(panels)))
            ticks = sorted({getattr(d, name) for d in draws}, key=lambda n: (n == "all", n))
            for colour, (title, line) in zip(COLOURS, _lines(draws, name), strict=False):
                spreads = ((ticks.index(getattr(d, name)), *d[-3:]) for d in line)
                x, mean, low, high = np.array(sorted(spreads)).T
                axes.plot(x, 100 * mean, "o-", color=colour, ms=3, label=f" {label(title, 80)}")
                axes.fill_between(x, 100 * low, 100 * high, color=colour, alpha=0.12, linewidth=0)
            step = -(-len(ticks) // 12)
            axes.set_xticks(range(len(ticks))[::-step], list(map(str, ticks))[::-step])
            axes.set(xlabel=name.replace("_", " "), ylabel="official score (%)")
            axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8)
        return encode(figure)


def _lines(draws: Sequence[_Draws], name: str) -> list[tuple[str, list[_Draws]]]:
    """The lines along one count. The encoders take turns, so that each shows its best first."""
    [other] = set(_COUNTS) - {name}

    def title(draw: _Draws) -> str:
        fixed = "" if getattr(draw, other) == "all" else f"; {other}={getattr(draw, other)}"
        return f"{draw.encoder}: {draw.setting}{fixed}"

    lines = group_by(draws, title).items()
    varying = (line for line in lines if any(getattr(d, name) != "all" for d in line[1]))
    by_encoder = group_by(varying, lambda line: line[1][0].encoder)
    return list(filter(None, chain(*zip_longest(*by_encoder.values()))))
