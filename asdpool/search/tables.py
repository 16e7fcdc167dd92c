"""The paper's Tables I to V, for whatever caches were swept."""

from collections.abc import Sequence

import numpy as np

from asdpool.common.clips import PART_NAMES
from asdpool.pipeline.presets import encoder_family
from asdpool.report.tables import Cell, Table
from asdpool.score.metrics import harmonic_mean
from asdpool.search.bootstrap import REPLICATES, Bootstrap
from asdpool.search.grid import Point
from asdpool.search.plan import System
from asdpool.search.published import published_figures
from asdpool.search.study import Run, Study, is_held_out, mean_over, selecting_part

SAME_DATA = "selected on the same data"
_ABLATION = ("none", "tanh", "clamp", "clamp+tanh")
_COMPARED = ["average", "Δ [95% CI]", "evaluation", "Δ evaluation [95% CI]"]
_FAMILY_NAMES = {"gwrp": "GWRP", "gem": "GeM", "rdp": "RDP", "rdp-gem": "RDP + GeM"}


def family_name(family: str) -> str:
    """The paper's name for a pooling family."""
    return _FAMILY_NAMES.get(family, family)


def extra_points(system: System, grid: Sequence[Point]) -> list[Point]:
    """What the tables need beyond the grid: mean pooling as the baseline, and the ablation."""
    rests = dict.fromkeys(Point(point.values[1:]) for point in grid)
    baselines = [rest.replaced(pool="mean") for rest in rests]
    return baselines + [point for row in _ablation(system, grid) for point in row]


def _ablation(system: System, grid: Sequence[Point]) -> list[list[Point]]:
    """For mean and max pooling, the grid's first point under each pre-processing, none first."""
    if len(system.provenances) > 1:
        return []  # a variant would also be forced on the encoders that it is not meant for
    is_eat = any(encoder_family(one.encoder) == "eat" for one in system.provenances)
    swept = [str(point.fields.get("preprocessing", "none")) for point in grid]
    variants = dict.fromkeys([*(_ABLATION if is_eat else ["none"]), *swept])
    return [
        [grid[0].replaced(pool=pool, preprocessing=variant) for variant in variants]
        for pool in ("mean", "max")
    ]


class Tables:
    """Builds the tables, which share their selections and bootstrap draws."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._all, self._eval = Bootstrap(study.runs, None), Bootstrap(study.runs, "eval")
        self._varying = [
            name
            for name in study.grid[0].fields
            if name != "pool" and len({point.fields[name] for point in study.grid}) > 1
        ]

    def describe(self, point: Point) -> str:
        """A point by its SPEC and by the other axes that the grid varies."""
        rest = [f"{name}={str(point.fields[name]).lower()}" for name in self._varying]
        return "; ".join([point.spec, *rest])

    def selection(self) -> Table:
        """Each encoder's best setting, and the best across encoders."""
        study, rows = self._study, []
        choices = [(run.system.name, [run]) for run in study.runs]
        if len(study.encoders) > 1:
            choices.append(("all encoders", study.encoders))
        for name, runs in choices:
            points = [study.best(runs)] * len(runs)
            part = selecting_part(runs)
            rows.append(
                [
                    name,
                    self.describe(points[0]),
                    f"{PART_NAMES[part]} parts",
                    mean_over(runs, points, part),
                    mean_over(runs, points, "eval") if is_held_out(runs) else None,
                    None if is_held_out(runs) else SAME_DATA,
                ]
            )
        columns = ["encoder", "setting", "selected on", "score there", "evaluation", "caveat"]
        caption = (
            "Official scores in per cent. Where no evaluation part is held out, the best figure "
            "is optimistic."
        )
        return Table("Selected settings", columns, rows, caption).without_empty_columns()

    def paper(self) -> dict[str, Table]:
        """The five tables, by the names of their files."""
        makers = (self._table_1, self._table_2, self._table_3, self._table_4, self._table_5)
        return {f"table{n}": make().without_empty_columns() for n, make in enumerate(makers, 1)}

    def _compared(
        self, runs: Sequence[Run], points: Sequence[Point], baselines: Sequence[Point]
    ) -> list[Cell]:
        is_baseline = list(points) == list(baselines)
        return [
            mean_over(runs, points, None),
            None if is_baseline else self._all.change(runs, points, baselines),
            mean_over(runs, points, "eval"),
            None if is_baseline else self._eval.change(runs, points, baselines),
        ]

    def _caption(self, baseline: str, *, selected: bool = True) -> str:
        runs = self._study.runs
        has_eval = any(run.has("eval") for run in runs)
        units = self._all.unit
        if has_eval and self._eval.unit != units:
            units += f" ({self._eval.unit} for the evaluation columns)"
        return (
            "Official scores in per cent, averaged over all parts"
            f"{' and over the evaluation parts alone' if has_eval else ''}. Δ is the change from "
            f"{baseline}, with its 95% paired-bootstrap interval from {REPLICATES} seeded "
            f"resamples of {units}. {self._selection_caption() if selected else ''}"
        ).strip()

    def _selection_caption(self) -> str:
        if unchecked := [run.system.name for run in self._study.runs if not is_held_out([run])]:
            whose = "" if len(unchecked) == len(self._study.runs) else f" of {', '.join(unchecked)}"
            return f"No evaluation part is held out, so the settings{whose} are {SAME_DATA}."
        return "Settings are selected without the evaluation parts."

    def _baseline(self, runs: Sequence[Run]) -> Point:
        """Mean pooling, given as good a choice of the other axes as its rivals had."""
        return self._study.choose(runs, "mean") or self._study.best(runs).replaced(pool="mean")

    def _table_1(self) -> Table:
        rows: list[list[Cell]] = []
        for run in self._study.runs:
            for points in _ablation(run.system, self._study.grid):
                rows += [
                    [
                        *(run.system.name, point.family, str(point.fields["preprocessing"])),
                        *self._compared([run], [point], points[:1]),
                    ]
                    for point in points
                ]
        caption = self._caption("no pre-processing", selected=False)
        if len(rows) == 2 * len(self._study.encoders):
            caption = (
                "Official scores in per cent, averaged over all parts. The paper's pre-processing "
                "is meant for EAT; to try it on other encoders, give it as an axis of the grid."
            )
        columns = ["encoder", "pooling", "pre-processing", *_COMPARED]
        return Table("Table I. Pre-processing of the embeddings", columns, rows, caption)

    def _families(self) -> list[str]:
        return list(dict.fromkeys(["mean", *self._study.families]))

    def _chosen(self, runs: Sequence[Run], family: str) -> Point | None:
        return self._baseline(runs) if family == "mean" else self._study.choose(runs, family)

    def _table_2(self) -> Table:
        rows = [
            [
                *(run.system.name, family_name(family), self.describe(point)),
                *self._compared([run], [point], [self._baseline([run])]),
            ]
            for run in self._study.runs
            for family in self._families()
            if (point := self._chosen([run], family))
        ]
        columns = ["encoder", "pooling", "setting", *_COMPARED]
        return Table("Table II. Pooling by encoder", columns, rows, self._caption("mean pooling"))

    def _table_3(self) -> Table:
        study = self._study
        groups = [*([run] for run in study.runs), study.encoders]
        rows = [
            [
                family_name(family),
                *(
                    self.describe(point) if (point := study.choose(runs, family)) else None
                    for runs in groups
                ),
            ]
            for family in study.families
        ]
        columns = ["pooling", *(run.system.name for run in study.runs), "all"]
        return Table("Table III. Best settings", columns, rows, self._selection_caption())

    def _table_4(self) -> Table:
        runs, rows = self._study.encoders, []
        for name, groups in (("shared", [runs] * len(runs)), ("per encoder", [[r] for r in runs])):
            baselines = [self._baseline(group) for group in groups]
            for family in self._families():
                points = [point for group in groups if (point := self._chosen(group, family))]
                if len(points) == len(runs):
                    rows.append(
                        [name, family_name(family), *self._compared(runs, points, baselines)]
                    )
        caption = f"Means over {len(runs)} encoder(s). {self._caption('mean pooling')}"
        columns = ["settings", "pooling", *_COMPARED]
        return Table("Table IV. Shared against per-encoder settings", columns, rows, caption)

    def _table_5(self) -> Table:
        rows: list[list[Cell]] = []
        for run in self._study.runs:
            point = self._study.choose([run], "rdp-gem") or self._study.best([run])
            for dataset in sorted({dataset for dataset, _ in run.units}):
                dev, evaluation, other = (
                    float(run.figures[dataset, part][run.points[point]])
                    if (dataset, part) in run.figures
                    else None
                    for part in ("dev", "eval", "unknown")
                )
                both = np.array([dev, evaluation], float)
                mean = None if np.isnan(both).any() else float(harmonic_mean(both))
                rows.append(
                    [
                        *(run.system.name, dataset, self.describe(point)),
                        *(dev, evaluation, mean, other, *published_figures(run, dataset)),
                    ]
                )
        columns = ["encoder", "data set", "setting", "dev.", "eval.", "mean", "unassigned"]
        columns += ["paper dev.", "paper eval.", "paper mean"]
        caption = (
            "In per cent, with each encoder's best RDP + GeM setting where the grid has one. The "
            "mean is the harmonic mean of the two parts. The paper's values appear only beside "
            f"its own encoders and whole parts of its editions. {self._selection_caption()}"
        )
        return Table("Table V. Official scores by data set", columns, rows, caption)
