"""The score along one quantity: a pooling's parameter, the layer, the references, or the time."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from asdpool.common.clips import PART_NAMES, Part, group_by
from asdpool.common.outputs import format_csv
from asdpool.encoders.views import encoder_key
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pool.cost import pooling_cost
from asdpool.report.charts import MARKS, Axis, Panel, Series, draw
from asdpool.report.plots import COLOURS, GREY, label
from asdpool.search.grid import Point
from asdpool.search.published import family_name
from asdpool.search.report.figures import Figure
from asdpool.search.scores import SystemResult, finite
from asdpool.search.selection import Selection, selecting_part

_Row = Sequence[Any]  # of a figure's CSV file
_SCORE = Axis(250, "official score (%)")
_STYLES = {"dev": "solid", "eval": "dashed", "unknown": "dotted"}
_COUNTS = ("references", "target_references")
_TIMED_CLIPS, _TIMED_SECONDS = 32, 0.05  # for each pooling


def _figure(
    name: str, title: str, caption: str, panels: Iterable[Panel], header: str, rows: Sequence[_Row]
) -> Figure | None:
    """The plot and its numbers, unless there are none."""
    if not rows:
        return None
    svg, numbers = draw(*panels), format_csv(header.split(), rows)
    caption += f" {name}.csv has the numbers."
    return Figure(title, caption, svg, {f"{name}.svg": svg, f"{name}.csv": numbers})


def _lines(rows: Sequence[_Row], points: Iterable[tuple[str, Part, Any, Any]]) -> list[Series]:
    """A line for each encoder and kind of part, in the colour of the encoder's place in `rows`."""
    encoders, lines = list(dict.fromkeys(row[0] for row in rows)), []
    for (encoder, part), line in group_by(points, lambda point: point[:2]).items():
        colour = COLOURS[encoders.index(encoder) % len(COLOURS)]
        name = label(encoder) + ("" if part == "unknown" else f", {PART_NAMES[part]}")
        x, y = np.array([point[2:] for point in line], float).T
        lines.append(Series(x, y, colour, _STYLES[part], name))
    return lines


def sensitivity_figure(selection: Selection) -> Figure | None:
    """The paper's Figure 1: curves through each family's best point, along each parameter."""
    rows = [
        row
        for family in selection.families.values()
        for result in selection.results
        if (best := selection.choose([result], family)) and len(best.fields["pool"]) == 1
        for row in _ratios(selection, result, best)
    ]
    panels, legend = list[Panel](), dict[str, Series]()
    curves = group_by(rows, lambda row: row[2:4])
    for (family, parameter), group in curves.items():
        lines = _lines(rows, ((*row[:2], *row[4:]) for row in group))
        legend |= {line.name: line._replace(x=[], y=[]) for line in lines}
        series = [Series(lines[0].x, lines[0].x * 0 + 1, GREY, "thin")]
        series += [line._replace(name="") for line in lines]
        series += legend.values() if len(panels) == len(curves) - 1 else ()
        ratio = Axis(190, "" if panels else "ratio to the baseline")
        panels.append(Panel(Axis(140, parameter), ratio, series, family_name(family)))
    caption = (
        f"Official score as a ratio to {selection.baseline_name}: geometric means over the data "
        "sets, for each kind of part apart. Other parameters stay at the family's best setting."
    )
    title = "Figure 1. Sensitivity to the hyperparameters"
    header = "encoder part pooling parameter value ratio"
    return _figure("figure1", title, caption, panels, header, rows)


def _ratios(selection: Selection, result: SystemResult, best: Point) -> Iterator[_Row]:
    fixed, rows = best.fields["pool"][0].parameters, selection.beside(best, best.family)
    alike = {row: selection.grid[row].fields["pool"][0].parameters for row in rows}
    for name, value in fixed.items():
        line = {other[name]: row for row, other in alike.items() if other | {name: value} == fixed}
        if len(line) < 2 or isinstance(value, str):
            continue
        for part, keys in sorted(group_by(result.parts, lambda key: key[1]).items()):
            figures = np.array([result.figures[key] for key in keys])  # (data sets, points)
            with np.errstate(divide="ignore", invalid="ignore"):
                logs = np.log(figures / figures[:, [result.rows[result.baseline(best)]]]).mean(0)
            for x in sorted(line):
                yield result.name, part, best.family, name, x, finite(np.exp(logs[line[x]]))


def layer_figure(selection: Selection) -> Figure | None:
    """The curve of each encoder that has several layers."""
    rows: list[_Row] = [
        (encoder, layer, selection.describe(point, result), part, score, result is best)
        for best, layers in selection.layers.items()
        for result in layers
        if len(layers) > 1 and (point := selection.choose([result]))
        for encoder, layer in [(str(best.system.unlayered), result.system.provenances[0].layer)]
        for part in PART_NAMES
        if np.isfinite(score := result.figure(point, part))
    ]
    points = [(encoder, part, layer, 100 * score) for encoder, layer, _, part, score, _ in rows]
    chosen = [point for point, row in zip(points, rows, strict=True) if row[-1]]
    series = _lines(rows, points)
    for marked, mark in ((points, "dot"), (chosen, "ring")):
        series += [line._replace(style=mark, name="") for line in _lines(rows, marked)]
    caption = (
        "Each layer has its own best setting. A ring marks the chosen layer, which stands for its "
        "encoder in the tables; the figures that chose it are optimistic."
    )
    ticks = sorted({row[1] for row in rows})
    layer_axis = Axis(560, "layer", {n: str(n) for n in ticks[:: len(ticks) // 25 + 1]})
    panels, header = [Panel(layer_axis, _SCORE, series)], "encoder layer setting part score chosen"
    return _figure("layers", "Score by layer", caption, panels, header, rows)


def reference_figure(selection: Selection, points: Sequence[Point]) -> Figure | None:
    """Each encoder's settings, best first, at each count. None if no reference is left out."""

    def counts(point: Point) -> tuple[int | str, ...]:
        return tuple(point.fields.get(name, "all") for name in _COUNTS)

    drawn = group_by((p for p in points if counts(p) != ("all", "all")), lambda p: p.undrawn)
    rows: list[_Row] = []
    for result in selection.results if drawn else ():
        figures, merit = result.average(), np.nan_to_num(result.average(selecting_part([result])))
        for _, _, whole in sorted((-merit[result.rows[p]], n, p) for n, p in enumerate(drawn)):
            for count, seeded in group_by([whole, *drawn[whole]], counts).items():
                scores = figures[[result.rows[point] for point in seeded]]
                if np.isfinite(scores).all():
                    spread = float(scores.mean()), float(scores.min()), float(scores.max())
                    setting = selection.describe(whole, result)
                    rows.append((result.name, setting, *count, len(scores), *spread))
    caption = (
        "Each line is the mean over the seeds' draws, and its band runs from the worst draw to the "
        "best. The settings are the best with all references."
    )
    panels = [_count_panel(rows, n) for n in (0, 1) if any(row[2 + n] != "all" for row in rows)]
    header = f"encoder setting {' '.join(_COUNTS)} seeds mean lowest highest"
    return _figure("references", "Score by number of references", caption, panels, header, rows)


def _count_panel(rows: Sequence[_Row], which: int) -> Panel:
    """The lines along one of `_COUNTS`. The encoders take turns, so that each shows its best."""
    along, other = 2 + which, 3 - which
    lines = group_by(rows, lambda row: (*row[:2], row[other])).values()
    varying = (line for line in lines if any(row[along] != "all" for row in line))
    in_turn = chain(*zip_longest(*group_by(varying, lambda line: line[0][0]).values()))
    counts, series = sorted({row[along] for row in rows}, key=lambda n: (n == "all", n)), []
    for colour, line in zip(COLOURS, filter(None, in_turn), strict=False):
        x, *spread = np.array(sorted((counts.index(row[along]), *row[-3:]) for row in line)).T
        (mean, low, high), (encoder, setting), fixed = (
            100 * np.array(spread),
            line[0][:2],
            line[0][other],
        )
        name = f"{encoder}: {setting}" + f"; {_COUNTS[1 - which]}={fixed}" * (fixed != "all")
        series.append(Series(np.r_[x, x[::-1]], np.r_[low, high[::-1]], colour, "area"))
        series += [Series(x, mean, colour, name=label(name, 70)), Series(x, mean, colour, "dot")]
    ticks = {n: str(counts[n]) for n in range(len(counts) - 1, -1, -(len(counts) // 12 + 1))}
    return Panel(Axis(440, _COUNTS[which].replace("_", " "), ticks), _SCORE, series)


def cost_figure(selection: Selection) -> Figure | None:
    """A colour for each family, and a mark for each encoder. It times them in the open caches."""
    rows = [row for result in selection.results for row in _costs(selection, result)]
    encoders, families = (list(dict.fromkeys(row[field] for row in rows)) for field in (0, 1))
    series = [Series([0], [np.nan], GREY)]  # so that the time starts at 0
    for (encoder, family), group in group_by(rows, lambda row: row[:2]).items():
        colour = COLOURS[families.index(family) % len(COLOURS)]
        mark = MARKS[encoders.index(encoder) % len(MARKS)]
        scores, seconds = np.array([row[3:] for row in group]).T
        name = label(f"{encoder}: {family_name(family)}")
        series.append(Series(1000 * seconds, 100 * scores, colour, mark, name))
    caption = (
        "The official score on the selecting data, against the time to pool a clip. Each pooling "
        f"was timed alone on this machine, on up to {_TIMED_CLIPS} of the cache's clips in memory, "
        "and has the best system's other settings."
    )
    panels = [Panel(Axis(600, "milliseconds to pool a clip"), _SCORE, series)]
    header = "encoder family setting score seconds_per_clip"
    return _figure("cost", "Score against cost", caption, panels, header, rows)


def _costs(selection: Selection, result: SystemResult) -> Iterator[_Row]:
    job, keys = result.system.jobs[0], list(map(encoder_key, result.system.provenances))
    views = (source.view(job.section.positions[:_TIMED_CLIPS]) for source in job.caches)
    clips = [[view[number].copy() for number in range(len(view))] for view in views]

    @cache
    def seconds(pooler: Pooler) -> float:
        variant = pooler.preprocessing, pooler.band_weights
        cost = pooling_cost(clips[pooler.source], pooler.pooling, *variant, seconds=_TIMED_SECONDS)
        return 1 / cost.clips_per_second

    for row in selection.beside(selection.best([result])):
        if (score := result.figure(point := selection.grid[row], selecting_part([result]))) >= 0:
            poolers = set(Recipe.of(result.settings[row], keys).poolers)
            setting = selection.describe(point, result)
            yield result.name, point.family, setting, score, sum(map(seconds, poolers))
