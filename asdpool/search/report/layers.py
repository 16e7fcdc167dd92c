"""The score by layer, for a sweep that has the layer as an axis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from asdpool.common.clips import PART_NAMES, Part, group_by
from asdpool.common.outputs import format_csv
from asdpool.report.plots import COLOURS, canvas, encode, label
from asdpool.search.report.figure import WIDTH, Figure
from asdpool.search.selection import Selection

_CAPTION = (
    "Each layer has its own best setting. A ring marks the chosen layer, which stands for its "
    "encoder in the tables; the figures that chose it are optimistic. layers.csv has the numbers."
)


class _LayerScore(NamedTuple):
    """One layer's mean official score on one kind of part, under its own best setting."""

    encoder: str
    layer: int | None
    setting: str
    part: Part
    score: float
    chosen: bool


def layer_figure(selection: Selection) -> Figure | None:
    """The curve of each encoder that has several layers."""
    scores = [
        _LayerScore(encoder, layer, selection.describe(point, result), part, score, result is best)
        for best, layers in selection.layers.items()
        for result in layers
        if len(layers) > 1 and (point := selection.choose([result]))
        for encoder, layer in [(str(best.system.unlayered), result.system.provenances[0].layer)]
        for part in PART_NAMES
        if np.isfinite(score := result.figure(point, part))
    ]
    if not scores:
        return None
    svg, numbers = _draw(scores), format_csv(_LayerScore._fields, scores)
    return Figure("Score by layer", _CAPTION, svg, {"layers.svg": svg, "layers.csv": numbers})


def _draw(scores: Sequence[_LayerScore]) -> bytes:
    """A colour for each encoder, and a line for each kind of part."""
    encoders = list(dict.fromkeys(score.encoder for score in scores))
    with canvas(WIDTH, 3.4) as figure:
        axes = figure.add_axes((0.07, 0.16, 0.55, 0.79))
        for (encoder, part), line in group_by(scores, lambda s: (s.encoder, s.part)).items():
            colour = COLOURS[encoders.index(encoder) % len(COLOURS)]
            x, y = np.array([(point.layer, 100 * point.score) for point in line]).T
            name = label(encoder) + ("" if part == "unknown" else f", {PART_NAMES[part]}")
            axes.plot(x, y, "o--" if part == "eval" else "o-", color=colour, ms=3, label=f" {name}")
            chosen = [point.chosen for point in line]
            axes.plot(x[chosen], y[chosen], "o", color=colour, ms=10, fillstyle="none")
        ticks = sorted({score.layer or 0 for score in scores})
        axes.set_xticks(ticks[:: -(-len(ticks) // 25)])
        axes.set(xlabel="layer", ylabel="official score (%)")
        axes.legend(loc="upper left", bbox_to_anchor=(1.01, 1), fontsize=8)
        return encode(figure)
