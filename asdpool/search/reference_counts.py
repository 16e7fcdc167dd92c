"""How the score grows with the number of references, for a sweep that varies it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from asdpool.common.outputs import format_csv
from asdpool.pipeline.sampling import Sampling
from asdpool.report.plots import COLOURS, canvas, encode, label
from asdpool.search.grid import Point
from asdpool.search.study import Run, Study, selecting_part
from asdpool.search.tables import Tables

TITLE = "Score by number of references"
CAPTION = (
    "Each line is the mean over the seeds' draws, and its band runs from the worst draw to the "
    "best. The settings are the best with all references; references.csv has every setting."
)
_COUNTS = ("references", "target_references")


class Draws(NamedTuple):
    """One setting at one number of references: the official score over the seeds' draws."""

    encoder: str
    setting: str
    references: int | str
    target_references: int | str
    seeds: int
    mean: float
    lowest: float
    highest: float


def reference_draws(study: Study, points: Sequence[Point], tables: Tables) -> list[Draws]:
    """Each encoder's settings, best first, at each count. Empty if no reference is left out."""
    by_count: dict[Point, dict[Sampling, list[Point]]] = {}
    for point in points:
        count = Sampling(**{name: point.fields[name] for name in _COUNTS if name in point.fields})
        counts = by_count.setdefault(point.whole, {Sampling(): [point.whole]})
        if count != Sampling():
            counts.setdefault(count, []).append(point)
    if all(len(counts) == 1 for counts in by_count.values()):
        return []
    return [one for run in study.runs for one in _run_draws(run, by_count, tables)]


def _run_draws(
    run: Run, by_count: dict[Point, dict[Sampling, list[Point]]], tables: Tables
) -> Iterator[Draws]:
    figures, merit = run.average(), np.nan_to_num(run.average(selecting_part([run])))
    for whole in sorted(by_count, key=lambda point: -merit[run.points[point]]):
        for count, seeded in by_count[whole].items():
            own = figures[[run.points[point] for point in seeded]]
            if np.isfinite(own).all():
                counts = count.references, count.target_references
                spread = float(own.mean()), float(own.min()), float(own.max())
                yield Draws(run.system.name, tables.describe(whole), *counts, len(own), *spread)


def draws_csv(draws: Sequence[Draws]) -> str:
    return format_csv(Draws._fields, draws)


def draw_curves(draws: Sequence[Draws]) -> bytes:
    """A panel for each count that varies, with a line for each of the best settings."""
    panels = [name for name in _COUNTS if any(getattr(one, name) != "all" for one in draws)]
    with canvas(10.6, 3.4 * len(panels)) as figure:
        for row, name in enumerate(reversed(panels)):
            axes = figure.add_axes((0.07, (row + 0.16) / len(panels), 0.45, 0.79 / len(panels)))
            ticks = sorted({getattr(one, name) for one in draws}, key=lambda n: (n == "all", n))
            for colour, (title, line) in zip(COLOURS, _lines(draws, name).items(), strict=False):
                x, mean, low, high = np.array(
                    sorted(
                        (ticks.index(getattr(d, name)), d.mean, d.lowest, d.highest) for d in line
                    )
                ).T
                axes.plot(x, 100 * mean, "o-", color=colour, ms=3, label=f" {label(title, 80)}")
                axes.fill_between(x, 100 * low, 100 * high, color=colour, alpha=0.12, linewidth=0)
            step = -(-len(ticks) // 12)
            axes.set_xticks(range(len(ticks))[::-step], list(map(str, ticks))[::-step])
            axes.set(xlabel=name.replace("_", " "), ylabel="official score (%)")
            axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8)
        return encode(figure)


def _lines(draws: Sequence[Draws], name: str) -> dict[str, list[Draws]]:
    """The lines along one count. The encoders take turns, so that each shows its best first."""
    [other] = set(_COUNTS) - {name}
    lines: dict[str, dict[str, list[Draws]]] = {}
    for one in draws:
        fixed = "" if getattr(one, other) == "all" else f"; {other}={getattr(one, other)}"
        lines.setdefault(one.encoder, {}).setdefault(
            f"{one.encoder}: {one.setting}{fixed}", []
        ).append(one)
    turns = [
        (turn, title, line)
        for own in lines.values()
        for turn, (title, line) in enumerate(
            (title, line)
            for title, line in own.items()
            if any(getattr(d, name) != "all" for d in line)
        )
    ]
    return {title: line for _, title, line in sorted(turns, key=lambda one: one[0])}
