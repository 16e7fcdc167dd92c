"""The layer as an axis of a sweep: the choice among an encoder's layers, and their curve.

Each layer is swept as a system of its own. Only the best one stands for its encoder in the tables.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asdpool.common.clips import PART_NAMES, Part
from asdpool.common.outputs import format_csv
from asdpool.report.plots import COLOURS, canvas, encode, label
from asdpool.search.grid import Point
from asdpool.search.study import Run, Study
from asdpool.search.tables import Tables
from asdpool.storage import Provenance
from asdpool.storage.records import LAYERED_VERSION

TITLE = "Score by layer"
CAPTION = (
    "Each layer has its own best setting. A ring marks the chosen layer, which stands for its "
    "encoder in the tables; the figures that chose it are optimistic. layers.csv has the numbers."
)
_STYLES: dict[Part, str] = {"dev": "-", "eval": "--", "unknown": "-"}


class LayerScore(NamedTuple):
    """One layer's mean official score on one kind of part, under its own best setting."""

    encoder: str
    layer: int | None
    setting: str
    part: Part
    score: float
    chosen: bool


def choose_layers(grid: Sequence[Point], runs: Sequence[Run], *, asked: bool) -> Study:
    """The study of the runs, with each encoder at its best layer.

    Unless the axis was `asked` for, caches of one layer each stay encoders of their own.
    """
    stacks: dict[object, list[Run]] = {}
    for run in runs:
        stacks.setdefault(run.system.stack or run, []).append(run)
    whole, layers, beaten = Study(grid, runs), {}, set()
    for own in stacks.values():
        versions = {job.caches[0].version for run in own for job in run.system.jobs}
        if own[0].system.stack and (asked or LAYERED_VERSION in versions):
            own.sort(key=lambda run: run.system.provenances[0].layer or 0)
            best = whole.best_run(own)
            layers[best] = own
            beaten |= set(own) - {best}
    return Study(grid, [run for run in runs if run not in beaten], layers)


def chosen_layers(study: Study) -> dict[str, int | None]:
    """The best layer by the encoder's name, for ``best.json``. Views may be best fused."""
    namesakes: dict[str, list[Run]] = {}
    for run in study.layers:
        namesakes.setdefault(run.system.provenances[0].encoder, []).append(run)
    for run in (run for run in study.runs if are_all_views(run.system.provenances)):
        namesakes.get(run.system.provenances[0].encoder, []).insert(0, run)  # it wins a tie
    best = {name: study.best_run(runs).system.provenances for name, runs in namesakes.items()}
    return {name: made[0].layer for name, made in best.items() if len(made) == 1}


def are_all_views(sources: Sequence[Provenance]) -> bool:
    """Whether these are all the views of one encoder, which other commands fuse by default."""
    layers = {one.layer for one in sources}
    alike = len({one.at_layer(None) for one in sources}) == 1
    return alike and layers == set(sources[0].views)


def layer_scores(study: Study, tables: Tables) -> list[LayerScore]:
    """The curve of each encoder that has several layers."""
    return [
        LayerScore(
            str(best.system.stack),
            run.system.provenances[0].layer,
            tables.describe(point),
            part,
            score,
            run is best,
        )
        for best, runs in study.layers.items()
        for run in runs
        if len(runs) > 1 and (point := study.choose([run]))
        for part in _STYLES
        if np.isfinite(score := float(run.average(part)[run.points[point]]))
    ]


def layers_csv(scores: Sequence[LayerScore]) -> str:
    return format_csv(LayerScore._fields, scores)


def draw_layers(scores: Sequence[LayerScore]) -> bytes:
    """A colour for each encoder, and a line for each kind of part."""
    lines: dict[tuple[str, Part], list[LayerScore]] = {}
    for one in scores:
        lines.setdefault((one.encoder, one.part), []).append(one)
    encoders = list(dict.fromkeys(encoder for encoder, _ in lines))
    with canvas(10.6, 3.4) as figure:
        axes = figure.add_axes((0.07, 0.16, 0.55, 0.79))
        for (encoder, part), line in lines.items():
            colour = COLOURS[encoders.index(encoder) % len(COLOURS)]
            x, y = np.array([(one.layer, 100 * one.score) for one in line]).T
            name = label(encoder) + ("" if part == "unknown" else f", {PART_NAMES[part]}")
            axes.plot(x, y, f"o{_STYLES[part]}", color=colour, ms=3, label=f" {name}")
            chosen = [one.chosen for one in line]
            axes.plot(x[chosen], y[chosen], "o", color=colour, ms=10, fillstyle="none")
        ticks = sorted({one.layer or 0 for one in scores})
        axes.set_xticks(ticks[:: -(-len(ticks) // 25)])
        axes.set(xlabel="layer", ylabel="official score (%)")
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8)
        return encode(figure)
