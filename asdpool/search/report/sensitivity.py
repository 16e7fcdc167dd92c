"""The paper's Figure 1: the score along each pooling parameter, as a ratio to the baseline."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np

from asdpool.common.clips import PART_NAMES, Part, group_by
from asdpool.common.outputs import format_csv
from asdpool.report.plots import COLOURS, GREY, canvas, encode, label
from asdpool.search.grid import Point
from asdpool.search.published import family_name
from asdpool.search.report.figure import WIDTH, Figure, finite
from asdpool.search.scores import SystemResult
from asdpool.search.selection import Selection

_LINES: dict[Part, Literal["-", "--", ":"]] = {"dev": "-", "eval": "--", "unknown": ":"}
_COLUMNS = 4
_CAPTION = (
    "Official score as a ratio to {}: geometric means over the data sets, for "
    "each kind of part apart. Other parameters stay at the family's best setting."
)


class _Curve(NamedTuple):
    encoder: str
    part: Part
    pooling: str
    parameter: str
    values: Sequence[float]
    ratios: Sequence[float]


def sensitivity_figure(selection: Selection) -> Figure | None:
    """A curve through each family's best point, along each parameter that the grid varies."""
    curves = [
        curve
        for rows in selection.families.values()
        for result in selection.results
        if (best := selection.choose([result], rows)) and len(best.fields["pool"]) == 1
        for curve in _curves(selection, result, best, rows)
    ]
    if not curves:
        return None
    numbers = format_csv(
        [*_Curve._fields[:4], "value", "ratio"],
        ([*c[:4], x, finite(y)] for c in curves for x, y in zip(c.values, c.ratios, strict=True)),
    )
    svg, caption = _draw(curves), _CAPTION.format(selection.baseline_name)
    files: dict[str, str | bytes] = {"figure1.svg": svg, "figure1.csv": numbers}
    return Figure("Figure 1. Sensitivity to the hyperparameters", caption, svg, files)


def _curves(
    selection: Selection, result: SystemResult, best: Point, family_rows: Sequence[int]
) -> Iterator[_Curve]:
    family, baseline = (
        [selection.grid[row] for row in family_rows],
        best.against(selection.baseline),
    )
    fixed, rest = best.fields["pool"][0].parameters, best.without_pool
    alike = {
        result.rows[p]: p.fields["pool"][0].parameters for p in family if p.without_pool == rest
    }
    for name, value in fixed.items():
        line = [
            (other[name], row) for row, other in alike.items() if other | {name: value} == fixed
        ]
        if len(line) < 2 or isinstance(value, str):
            continue
        values, rows = zip(*sorted(line), strict=True)
        for part, keys in sorted(group_by(result.parts, lambda key: key[1]).items()):
            figures = np.array([result.figures[key] for key in keys])  # (data sets, points)
            with np.errstate(divide="ignore", invalid="ignore"):
                logs = np.log(figures[:, rows] / figures[:, [result.rows[baseline]]])
            yield _Curve(
                result.name, part, best.family, name, values, np.exp(logs.mean(0)).tolist()
            )


def _draw(curves: Sequence[_Curve]) -> bytes:
    """One panel for each hyperparameter, one colour for each encoder."""
    from matplotlib.lines import Line2D
    from matplotlib.ticker import MaxNLocator

    panels = group_by(curves, lambda curve: (curve.pooling, curve.parameter))
    encoders = dict.fromkeys(curve.encoder for curve in curves)
    colours = {name: COLOURS[number % len(COLOURS)] for number, name in enumerate(encoders)}
    keys = [Line2D([], [], color=colours[name], label=f" {label(name)}") for name in encoders] + [
        Line2D([], [], color=GREY, linestyle=_LINES[part], label=name)
        for part, name in PART_NAMES.items()
        if any(curve.part == part for curve in curves)
    ]
    rows, legend = -(-len(panels) // _COLUMNS), 0.2 * -(-len(keys) // _COLUMNS) + 0.1
    height = 2.8 * rows + legend
    with canvas(WIDTH, height) as figure:
        for number, ((family, parameter), panel) in enumerate(panels.items()):
            row, column = divmod(number, _COLUMNS)
            bottom = (2.8 * (rows - 1 - row) + 0.5) / height
            axes = figure.add_axes((0.065 + 0.24 * column, bottom, 0.19, 2.0 / height))
            axes.axhline(1.0, color=GREY, linewidth=0.6)
            for encoder, part, _, _, values, ratios in panel:
                axes.plot(values, ratios, _LINES[part], color=colours[encoder])
            axes.set(title=family_name(family), xlabel=parameter)
            axes.set_ylabel("" if column else "ratio to the baseline")
            axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
            axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        figure.legend(handles=keys, loc="upper center", ncols=_COLUMNS)
        return encode(figure)
