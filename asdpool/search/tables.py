"""The paper's Tables I to V and two on the selected system, for whatever caches were swept."""

from collections.abc import Sequence

import numpy as np

from asdpool.common.clips import PART_NAMES
from asdpool.pipeline.presets import encoder_family
from asdpool.pipeline.settings import parse_members
from asdpool.report.tables import Cell, Change, Table
from asdpool.score.metrics import harmonic_mean
from asdpool.search.gains import Choice, CrossValidation, gain
from asdpool.search.grid import Point
from asdpool.search.machines import machine_table
from asdpool.search.plan import System
from asdpool.search.published import published_figures
from asdpool.search.study import Run, Study, is_held_out, mean_over, selecting_part

SAME_DATA = "selected on the same data"
_ABLATION = ("none", "tanh", "clamp", "clamp+tanh")
_COMPARED = ["average", "Δ [95% CI]", "evaluation", "Δ evaluation [95% CI]"]
_HELD_OUT = ["held out", "Δ held out [95% CI]", "held out by"]
# A CSV file keeps its columns in the order of their release. Readers get the honest ones first.
_FOR_READING = {
    **{name: name for name in ("encoder", "settings", "pooling", "setting", *_HELD_OUT[:2])},
    "average": "average (optimistic)",
    "Δ [95% CI]": "Δ average (optimistic)",
}
_BY_EVALUATION = "evaluation parts"
_HOW_HELD_OUT = {
    _BY_EVALUATION: "the mean over the evaluation parts, which had no say in the settings",
    "cross-validation over sections": "cross-validated: each half of the sections is scored with "
    "the settings that the other half chose, which need not be those shown",
    "cross-validation over clips": "cross-validated: each half of the test clips is scored apart, "
    "with the settings that the other half chose, which need not be those shown",
}
_BY_DATA_SET = ["encoder", "data set", "setting", "dev.", "eval.", "mean", "unassigned"]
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
    # A member's own pooling would replace the one that the row names.
    first = grid[0].replaced(members="none") if "members" in grid[0].fields else grid[0]
    return [
        [first.replaced(pool=pool, preprocessing=variant) for variant in variants]
        for pool in ("mean", "max")
    ]


def for_reading(table: Table) -> Table:
    """A table as pages, Markdown and LaTeX show it."""
    return table.arranged(_FOR_READING) if _HELD_OUT[2] in table.columns else table


class Tables:
    """Builds the tables, which share their selections."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._crossed = CrossValidation(study)
        self._varying = [
            name
            for name in study.grid[0].fields
            if name != "pool" and len({point.fields[name] for point in study.grid}) > 1
        ]

    def describe(self, point: Point) -> str:
        """A point by its SPEC, its members, and the other axes that the grid varies."""
        fields = point.fields
        texts = {name: f"{name}={str(fields[name]).lower()}" for name in self._varying}
        if members := parse_members(fields.get("members", "none")):
            texts["members"] = f"members=({fields['members']})"
        is_pooled = not members or not all("pool" in one for one in members)
        return "; ".join([point.spec] * is_pooled + list(texts.values()))

    def selection(self) -> Table:
        """Each encoder's best setting, and the best across encoders."""
        study, rows = self._study, []
        choices = [(run.system.name, [run]) for run in study.runs]
        if len(study.encoders) > 1:
            choices.append(("all encoders", study.encoders))
        for name, runs in choices:
            points = [study.best(runs)] * len(runs)
            part, choice = selecting_part(runs), self._choice(None)
            rows.append(
                [
                    name,
                    self.describe(points[0]),
                    f"{PART_NAMES[part]} parts",
                    mean_over(runs, points, part),
                    mean_over(runs, points, "eval") if is_held_out(runs) else None,
                    None if is_held_out(runs) else SAME_DATA,
                    None if is_held_out(runs) else self._crossed.gain(runs, choice, choice)[0],
                ]
            )
        columns = ["encoder", "setting", "selected on", "score there", "evaluation", "note"]
        columns += ["cross-validated"]
        caption = (
            "Official scores in per cent. The score on the data that chose the setting is "
            "optimistic. Expect the evaluation score or, without one, the cross-validated score."
        )
        return Table("Selected settings", columns, rows, caption).without_empty_columns()

    def paper(self) -> dict[str, Table]:
        """The numbered tables, by the names of their files."""
        makers = (self._table_1, self.poolings, self._table_3, self._table_4, self._table_5)
        tables = [make() for make in (*makers, self._table_6, self._table_7)]
        return {f"table{n}": one.without_empty_columns() for n, one in enumerate(tables, 1)}

    def _choice(self, family: str | None, *, shared: bool = True) -> Choice:
        """The way to each run's point: a family's contender, or without a family the best."""

        def choose(runs: Sequence[Run]) -> list[Point] | None:
            study, groups = self._study, [runs] * len(runs) if shared else [[run] for run in runs]
            found = [study.contender(g, family) if family else study.choose(g) for g in groups]
            points = [point for point in found if point]
            return points if len(points) == len(runs) else None

        return choose

    def _against_mean(self, runs: Sequence[Run], family: str, *, shared: bool) -> list[Cell]:
        """The `_COMPARED` and `_HELD_OUT` cells, or none if the family cannot be scored."""
        choice = self._choice(family, shared=shared)
        baseline = choice if family == "mean" else self._choice("mean", shared=shared)
        points, baselines = choice(runs), baseline(runs)
        if points is None or baselines is None:
            return []
        cells = _compared(runs, points, baselines)
        if is_held_out(runs) if shared else all(is_held_out([run]) for run in runs):
            return [*cells, *cells[2:], _BY_EVALUATION]
        figure, change = self._crossed.gain(runs, choice, baseline)
        how = "nothing" if figure is None else f"cross-validation over {self._crossed.halves_of}"
        return [*cells, figure, change, how]

    def _caption_against_mean(self, rows: Sequence[Sequence[Cell]]) -> str:
        """For rows that start with a name and end in the cells of `_against_mean`."""
        names: dict[str, dict[str, None]] = {}
        for row in rows:
            names.setdefault(str(row[-1]), {})[str(row[0])] = None
        sentences = ["Official scores in per cent."]
        for how, own in names.items():
            whose = f" for {', '.join(own)}" if len(names) > 1 else ""
            sentences.append(
                f"Nothing is held out{whose}: there are too few test clips to cross-validate."
                if how == "nothing"
                else f"Held out{whose} is {_HOW_HELD_OUT[how]}."
            )
        if set(names) != {_BY_EVALUATION}:
            sentences.append(f"Without an evaluation part, the settings are {SAME_DATA}.")
        sentences.append(
            "The average is the paper's column, over all parts. It includes the data that chose "
            "the settings, so it is optimistic, and its interval does not allow for that choice."
        )
        rest = ", under the selected system's other settings" if self._varying else ""
        sentences.append(f"Δ is the change from mean pooling{rest}.")
        return " ".join([*sentences, _bases(rows, {"held out": -2, "average": -6})]).strip()

    def _selection_caption(self) -> str:
        if unchecked := [run.system.name for run in self._study.runs if not is_held_out([run])]:
            whose = "" if len(unchecked) == len(self._study.runs) else f" of {', '.join(unchecked)}"
            return (
                f"No evaluation part is held out, so the settings{whose} are {SAME_DATA}, and "
                "their figures are optimistic."
            )
        return (
            "Only the evaluation parts are held out: figures on the parts that chose the settings "
            "are optimistic."
        )

    def _table_1(self) -> Table:
        rows: list[list[Cell]] = []
        for run in self._study.runs:
            for points in _ablation(run.system, self._study.grid):
                rows += [
                    [
                        *(run.system.name, point.family, str(point.fields["preprocessing"])),
                        *_compared([run], [point], points[:1]),
                    ]
                    for point in points
                ]
        has_eval = any(run.has("eval") for run in self._study.runs)
        caption = (
            "Official scores in per cent, averaged over all parts"
            f"{' and over the evaluation parts alone' if has_eval else ''}. Δ is the change from "
            f"no pre-processing. {_bases(rows, {'average': -3, 'evaluation': -1})}"
        ).strip()
        if len(rows) == 2 * len(self._study.encoders):
            caption = (
                "Official scores in per cent, averaged over all parts. The paper's pre-processing "
                "is meant for EAT; to try it on other encoders, give it as an axis of the grid."
            )
        columns = ["encoder", "pooling", "pre-processing", *_COMPARED]
        return Table("Table I. Pre-processing of the embeddings", columns, rows, caption)

    def _families(self) -> list[str]:
        return list(dict.fromkeys(["mean", *self._study.families]))

    def poolings(self) -> Table:
        """Table II."""
        rows = [
            [
                *(run.system.name, family_name(family), self.describe(point)),
                *self._against_mean([run], family, shared=True),
            ]
            for run in self._study.runs
            for family in self._families()
            if (point := self._study.contender([run], family))
        ]
        columns = ["encoder", "pooling", "setting", *_COMPARED, *_HELD_OUT]
        caption = self._caption_against_mean(rows)
        return Table("Table II. Pooling by encoder", columns, rows, caption)

    def _table_3(self) -> Table:
        study = self._study
        groups = [*([run] for run in study.runs), study.encoders]
        rows = [
            [
                family_name(family),
                *(
                    self.describe(point) if (point := study.contender(runs, family)) else None
                    for runs in groups
                ),
            ]
            for family in study.families
        ]
        columns = ["pooling", *(run.system.name for run in study.runs), "all"]
        caption = f"The settings behind the comparison of poolings. {self._selection_caption()}"
        return Table("Table III. Best settings", columns, rows, caption)

    def _table_4(self) -> Table:
        runs = self._study.encoders
        rows = [
            [name, family_name(family), *cells]
            for name, shared in (("shared", True), ("per encoder", False))
            for family in self._families()
            if (cells := self._against_mean(runs, family, shared=shared))
        ]
        caption = f"Means over {len(runs)} encoder(s). {self._caption_against_mean(rows)}"
        columns = ["settings", "pooling", *_COMPARED, *_HELD_OUT]
        return Table("Table IV. Shared against per-encoder settings", columns, rows, caption)

    def _by_data_set(self, run: Run, point: Point) -> dict[str, list[Cell]]:
        """The `_BY_DATA_SET` cells of each data set."""
        rows: dict[str, list[Cell]] = {}
        for dataset in sorted({dataset for dataset, _ in run.units}):
            dev, evaluation, other = (
                float(run.figures[dataset, part][run.points[point]])
                if (dataset, part) in run.figures
                else None
                for part in ("dev", "eval", "unknown")
            )
            both = np.array([dev, evaluation], float)
            mean = None if np.isnan(both).any() else float(harmonic_mean(both))
            rows[dataset] = [run.system.name, dataset, self.describe(point)]
            rows[dataset] += [dev, evaluation, mean, other]
        return rows

    def _table_5(self) -> Table:
        study = self._study
        rows = [
            [*cells, *(published_figures(run, dataset) if study.beside_paper else [None] * 3)]
            for run in study.runs
            for point in [study.choose([run], "rdp-gem") or study.best([run])]
            for dataset, cells in self._by_data_set(run, point).items()
        ]
        columns = [*_BY_DATA_SET, "paper dev.", "paper eval.", "paper mean"]
        paper = (
            "The paper's values appear only beside its own encoders and whole parts of its "
            "editions; the weights are not checked here. "
        )
        caption = (
            "In per cent, with each encoder's best RDP + GeM setting where the grid has one, even "
            "if another pooling won. The mean is the harmonic mean of the two parts. "
            f"{paper * study.beside_paper}"
            f"{self._selection_caption()}"
        )
        return Table("Table V. Official scores by data set", columns, rows, caption)

    def _table_6(self) -> Table:
        rows = [
            cells
            for run in self._study.runs
            for cells in self._by_data_set(run, self._study.best([run])).values()
        ]
        caption = (
            "Official scores in per cent, with each encoder's selected setting. The mean is the "
            f"harmonic mean of the two parts. {self._selection_caption()}"
        )
        return Table("Table VI. The selected system by data set", _BY_DATA_SET, rows, caption)

    def _table_7(self) -> Table:
        chosen = {run: self._study.best([run]) for run in self._study.runs}
        title = "Table VII. The selected system by machine"
        return machine_table(title, chosen, self._selection_caption())


def _compared(
    runs: Sequence[Run], points: Sequence[Point], baselines: Sequence[Point]
) -> list[Cell]:
    """The `_COMPARED` cells."""
    is_baseline = list(points) == list(baselines)
    return [
        mean_over(runs, points, None),
        None if is_baseline else gain(runs, points, baselines, None),
        mean_over(runs, points, "eval"),
        None if is_baseline else gain(runs, points, baselines, "eval"),
    ]


def _bases(rows: Sequence[Sequence[Cell]], columns: dict[str, int]) -> str:
    """The sentence on the units behind some columns' intervals. A row starts with its name."""
    pieces = []
    for heading, column in columns.items():
        names: dict[str, dict[str, None]] = {}
        for row in rows:
            if isinstance(change := row[column], Change):
                names.setdefault(change.basis, {})[str(row[0])] = None
        if names:
            bases = [
                basis + f" for {', '.join(own)}" * (len(names) > 1) for basis, own in names.items()
            ]
            pieces.append(f"{heading} over {' and '.join(bases)}")
    return f"Intervals are 95%, by paired jackknife: {'; '.join(pieces)}." if pieces else ""
