"""The plots of a sweep's report: curves along one quantity, the axes' effects, the heat map."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np

from asdpool.common.clips import PART_NAMES, Part, group_by
from asdpool.common.formats import format_csv
from asdpool.encoders.views import encoder_key
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pool.cost import pooling_cost
from asdpool.report import charts
from asdpool.report.charts import MARKS, MOST_ROWS, Axis, Panel, Series
from asdpool.report.plots import COLOURS, GREY, label
from asdpool.report.tables import Change, Table
from asdpool.score.metrics import Floats
from asdpool.search.grid import Point
from asdpool.search.published import family_name
from asdpool.search.scores import SystemResult, finite, official
from asdpool.search.selection import Selection, selecting_part

_Row = Sequence[Any]  # of a figure's CSV file
_SCORE = Axis(250, "official score (%)")
_STYLES = {"dev": "solid", "eval": "dashed", "unknown": "dotted"}
_COUNTS = ("references", "target_references")
_TIMED_CLIPS, _TIMED_SECONDS = 32, 0.05  # for each pooling
_HEAT_WIDTH, _SHADES = 640, 12  # pixels; shades on each side of 0
_RED_TO_BLUE = [(178, 24, 43), (244, 165, 130), (247, 247, 247), (146, 197, 222), (33, 102, 172)]


class Figure(NamedTuple):
    """`files` are what is written beside the page, such as the plot itself and its numbers."""

    title: str
    caption: str
    svg: bytes
    files: Mapping[str, str | bytes]


def sweep_figures(chosen: Selection, points: Sequence[Point], cost: Figure | None) -> list[Figure]:
    """Those that have something to show, in the order of the report."""
    curves = sensitivity_figure(chosen), layer_figure(chosen), reference_figure(chosen, points)
    return [*filter(None, (*curves, cost)), *(heat_map(chosen, r) for r in chosen.results)]


def _figure(
    name: str, title: str, caption: str, panels: Iterable[Panel], header: str, rows: Sequence[_Row]
) -> Figure | None:
    """The plot and its numbers, unless there are none."""
    if not rows:
        return None
    svg, numbers = charts.draw(*panels), format_csv(header.split(), rows)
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
        mean, low, high = 100 * np.array(spread)
        (encoder, setting), fixed = line[0][:2], line[0][other]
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


def heat_map(selection: Selection, result: SystemResult) -> Figure:
    """Each machine's score under each pooling, with the other axes as at the best point."""
    beside = selection.beside(selection.best([result]))
    points = [selection.grid[row] for row in beside]
    machines = sorted(group_by(result.scored, lambda s: (*s.job.part, s.machine)).items())
    figures = 100 * np.array([official(sections) for _, sections in machines[:MOST_ROWS]])
    figures = np.ma.masked_invalid(figures[:, beside])
    means = figures.mean(axis=1).filled(np.nan)
    names = []
    for ((dataset, part, machine), _), mean in zip(machines, means, strict=False):
        where = f"{label(dataset, 12)} {part}: ".replace(" unknown", "") * (len(result.parts) > 1)
        names.append(f"{label(where + (machine or 'all'), 34)} ({mean:.1f})")
    series = list(_cells(figures.filled(np.nan) - means[:, None]))
    ticks: dict[int, str] = {}
    for columns in group_by(range(len(points)), lambda n: points[n].family).values():
        series.append(Series([columns[0] - 0.5] * 2, [-0.5, len(names) - 0.5], "black", "thin"))
        for n in (columns[len(columns) // 2], columns[0], columns[-1]):
            if all(abs(n - tick) * _HEAT_WIDTH >= 12 * len(points) for tick in ticks):
                ticks[n] = label(points[n].spec, 24)
    best = figures.argmax(axis=1), np.arange(len(names))
    series += [Series(*best, "white", "ring"), Series(*best, "black", "dot")]
    settings = Axis(_HEAT_WIDTH, "", ticks, (-0.5, len(points) - 0.5))
    svg = charts.draw(Panel(settings, charts.rows_axis(names), series))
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


def effect_figure(effects: Table) -> Figure:
    rows = [
        (label(f"{axis} = {value}"), change if isinstance(change, Change) else None, not change)
        for axis, value, *_, change in effects.rows
    ]
    svg = charts.draw_changes(rows, "mean change in points, with its 95% interval")
    caption = "The table above. A diamond marks the value that the others are compared with."
    return Figure("", caption, svg, {"effects.svg": svg})
