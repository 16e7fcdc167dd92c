"""The numbers behind a sweep's plots: the paper's Figure 1, and the machines' heat maps."""

from dataclasses import dataclass

import numpy as np

from asdpool.common.clips import Part
from asdpool.report.plots import label
from asdpool.search.grid import Point
from asdpool.search.study import Floats, Run, Study, Swept, official


@dataclass(frozen=True)
class Curve:
    """One hyperparameter's effect on one kind of part, as a ratio to mean pooling."""

    family: str
    parameter: str
    encoder: str
    part: Part
    values: list[float]
    ratios: list[float]


@dataclass(frozen=True)
class HeatMap:
    """The official figure of each machine (rows) under each pooling (columns)."""

    encoder: str
    machines: list[str]
    specs: list[str]
    families: list[str]
    figures: Floats


def sensitivity_curves(study: Study) -> list[Curve]:
    """Through each family's best point, along each parameter that the grid varies.

    Ratios are geometric means over the data sets, for each kind of part apart.
    """
    curves = []
    for family in study.families:
        for run in study.runs:
            best = study.choose([run], family)
            if best is None or len(best.fields["pool"]) > 1:
                continue
            for parameter in _parameters(best):
                line = _line_through(best, parameter, study)
                if len(line) > 1:
                    curves += _curves(run, best, parameter, line)
    return curves


def _parameters(point: Point) -> dict[str, float]:
    return dict(point.fields["pool"][0].parameters)


def _line_through(best: Point, parameter: str, study: Study) -> list[tuple[float, Point]]:
    fixed = _parameters(best)
    line = [
        (_parameters(point)[parameter], point)
        for point in study.grid
        if point.family == best.family
        and point.values[1:] == best.values[1:]
        and _parameters(point) | {parameter: fixed[parameter]} == fixed
    ]
    return sorted(line, key=lambda pair: pair[0])


def _curves(run: Run, best: Point, parameter: str, line: list[tuple[float, Point]]) -> list[Curve]:
    rows = [run.points[point] for _, point in line]
    baseline = run.points[best.replaced(pool="mean")]
    curves = []
    for part in sorted({part for _, part in run.units}):
        figures = np.array([own for (_, kind), own in run.figures.items() if kind == part])
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.exp(np.log(figures[:, rows] / figures[:, [baseline]]).mean(axis=0))
        values = [value for value, _ in line]
        curves.append(Curve(best.family, parameter, run.system.name, part, values, ratios.tolist()))
    return curves


def heat_map(study: Study, run: Run) -> HeatMap:
    """Every pooling of the grid, with the other axes as at the run's best point."""
    rest = study.best([run]).values[1:]
    points = [point for point in study.grid if point.values[1:] == rest]
    machines: dict[tuple[str, Part, str], list[Swept]] = {}
    for unit, sections in run.units.items():
        for one in sections:
            machines.setdefault((*unit, one.job.section.machine), []).append(one)
    machines, names = dict(sorted(machines.items())), []
    several = len({dataset for dataset, _ in run.units}) > 1
    for dataset, part, machine in machines:
        # Room is short, so a row says only what sets it apart.
        where = [label(dataset, 12)] * several + [part] * (len(run.units) > 1 and part != "unknown")
        names.append(f"{' '.join(where)}: {machine or 'all'}".removeprefix(": "))
    figures = np.array([official(sections) for sections in machines.values()])
    rows = [run.points[point] for point in points]
    specs, families = [point.spec for point in points], [point.family for point in points]
    return HeatMap(run.system.name, names, specs, families, figures[:, rows])
