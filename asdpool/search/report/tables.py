"""A sweep's tables: the best systems, the axes' effects, the paper's five, and two more."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain, product

import numpy as np

from asdpool.common.clips import PART_NAMES, group_by, part_cell
from asdpool.evaluation import Rule, combine_terms
from asdpool.evaluation.rules import heading
from asdpool.report.tables import Cell, Change, Table
from asdpool.score.metrics import harmonic_mean
from asdpool.search.gains import CrossValidation, axis_effects, gain
from asdpool.search.published import family_name, published_figures
from asdpool.search.scores import Choice, Results, SectionScores, ablation, mean_over
from asdpool.search.selection import SAME_DATA, Selection, is_held_out, selecting_part

_LEADERS = 10
_TERMS = ("auc", "auc_source", "auc_target", "pauc", "pauc_source", "pauc_target")
_COMPARED = ["average", "Δ [95% CI]", "evaluation", "Δ evaluation [95% CI]"]
_HELD_OUT = ["held out", "Δ held out [95% CI]", "held out by"]
_HYBRID = "best RDP + GeM setting where the grid has one, even if another pooling won"
_BESIDE_PAPER = (
    "The paper's values appear only beside its own encoders and whole parts of its editions; the "
    "weights are not checked here. "
)
_BY_EVALUATION = "evaluation parts"
_FOR_READING = {
    **{name: name for name in ("encoder", "settings", "pooling", "setting", *_HELD_OUT[:2])},
    "average": "average (optimistic)",
    "Δ [95% CI]": "Δ average (optimistic)",
}


def for_reading(table: Table) -> Table:
    """A table with its held-out columns first. In a CSV file they keep their place at the end."""
    return table.arranged(_FOR_READING) if _HELD_OUT[2] in table.columns else table


class Tables:
    """The tables of a selection. Without `beside_paper`, they leave the published values out."""

    def __init__(self, chosen: Selection, *, beside_paper: bool = True) -> None:
        self.chosen, self._beside_paper = chosen, beside_paper
        self._validation = CrossValidation(chosen)
        self._by_family = cache(self._compare_families)  # Table IV often repeats Table II
        text = chosen.optimism or "figures on the parts that chose the settings are optimistic"
        self._optimism = f"{text[0].upper()}{text[1:]}."

    def selection(self) -> Table:
        """Each encoder's best setting, and the best across encoders."""
        groups: list[tuple[str, Results]] = [(r.name, [r]) for r in self.chosen.results]
        groups += [("all encoders", self.chosen.encoders)] * (len(self.chosen.encoders) > 1)
        rows = []
        for name, results in groups:
            choice, part = self.chosen.pick(results), selecting_part(results)
            row: list[Cell] = [name, self.chosen.describe(self.chosen.best(results), results[0])]
            row += [f"{PART_NAMES[part]} parts", mean_over(choice, part)]
            if is_held_out(results):
                row += [mean_over(choice, "eval"), None, None]
            else:
                choosing = [result for result in results if result.has(part)]
                found = self._validation.gains(choosing, lambda half, rs: {0: half.pick(rs)})
                row += [None, SAME_DATA, found[0][0] if found else None]
            rows.append(row)
        columns = ["encoder", "setting", "selected on", "score there", "evaluation", "note"]
        columns += ["cross-validated"]
        caption = (
            "Official scores in per cent. The score on the data that chose the setting is "
            "optimistic. Expect the evaluation score or, without one, the cross-validated score."
        )
        return Table("Selected settings", columns, rows, caption).without_empty_columns()

    @cached_property
    def overview(self) -> dict[str, Table]:
        """The best systems and, if any axis varies, its effect, by the names of their files."""
        tables = self._best_systems(), self._effects()
        return {name: t for name, t in zip(("best", "effects"), tables, strict=True) if t.rows}

    def _best_systems(self) -> Table:
        """The ten best, and after them any preset of the grid as it is, and the baseline."""
        results = self.chosen.comparable
        part, ranked = selecting_part(results), self.chosen.ranked(results)
        baseline = ranked[0][0], ranked[0][0].baseline(ranked[0][1])
        ranks = {candidate: rank for rank, candidate in enumerate(ranked, 1)}
        presets = (candidate for candidate in ranked if not candidate[1].overrides)
        shown = list(dict.fromkeys([*ranked[:_LEADERS], *presets, baseline]))
        has_evaluation = is_held_out(results) and len({frozenset(r.parts) for r in results}) == 1
        validated = {} if has_evaluation else self._validation.gains(results, _leaders)
        rows: list[list[Cell]] = []
        for result, point in shown:
            figures: list[Cell] = []
            for kind in (part, "eval") if has_evaluation else (part,):
                figures += [result.figure(point, kind), gain([(result, point)], [baseline], kind)]
            rank, is_baseline = ranks.get((result, point)), (result, point) == baseline
            if not has_evaluation:  # a rank's figure must not pass for that of a named system
                is_named = is_baseline or not point.overrides
                figures += (None, None) if is_named else validated.get(rank or -1, (None, None))
            name = self.chosen.describe(point, result) + " (baseline)" * is_baseline
            rows.append([rank, result.name, name, *figures[2:], *figures[:2]])
        how = _BY_EVALUATION if has_evaluation else self._validation.name
        sentences = [
            "Official scores in per cent. Systems are ranked by the selecting score, which is "
            "therefore optimistic, and Δ is the change from the baseline.",
            _how_held_out(how if has_evaluation or validated else "nothing"),
            "So a row's held-out figure is that of its rank. Presets and the baseline, which were "
            "not chosen here, have none." * bool(validated),
            _intervals(rows, {"held out": -3, "selecting": -1}),
            self.chosen.held_fixed(shown),
        ]
        columns = ["rank", "encoder", "setting", "held out", "Δ held out [95% CI]"]
        columns += ["selecting", "Δ selecting [95% CI]"]
        table = Table("The best systems", columns, rows, " ".join(filter(None, sentences)))
        return table.without_empty_columns()

    def _effects(self) -> Table:
        """A row for each value of each axis that varies."""
        effects = axis_effects(self.chosen)
        everything = list(product(self.chosen.comparable, self.chosen.grid))
        sentences = [
            "Official scores in per cent on the selecting data, as means over all the settings "
            "that have this value and use it. Δ is the mean change from the same settings with the "
            f"axis at the value that has no Δ, and for a pooling from {self.chosen.baseline_name}.",
            _intervals(effects, {"Δ": -1}),
            "They are not adjusted for their number.",
            self.chosen.held_fixed(everything),
        ]
        columns = ["axis", "value", "settings", "mean score", "Δ [95% CI]"]
        return Table("The effect of each axis", columns, effects, " ".join(filter(None, sentences)))

    def numbered(self) -> dict[str, tuple[Table, bool]]:
        """Tables I to VII by the names of their files, each with whether it adds to the others."""
        chosen = self.chosen
        ablated = [
            (r, p) for r in chosen.results for row in ablation(r.system, chosen.grid) for p in row
        ]
        choices = (chosen.by_family([result]).values() for result in chosen.results)
        compared = list(chain(*chain(*choices)))
        selected = [(result, chosen.best([result])) for result in chosen.results]
        family = chosen.families.get("rdp-gem")
        hybrids = [(result, chosen.choose([result], family) or best) for result, best in selected]
        several = len(chosen.results) > 1
        fifth = self._by_data_set("V. Official scores", hybrids, _HYBRID, self._beside_paper)
        sixth = self._by_data_set("VI. The selected system", selected, "selected setting")
        tables = [
            (self._preprocessing(), ablated, len(ablated) > 2 * len(chosen.encoders)),
            (self.poolings(), compared, len({chosen.baseline_family, *chosen.families}) > 1),
            (self._best_settings(), compared, several),
            (self._sharing(), compared, several),
            (fifth, hybrids, True),
            (sixth, selected, several),
            (self._by_machine(), selected, True),
        ]
        numbered = {}
        for number, (table, shown, adds) in enumerate(tables, 1):
            table = replace(table, caption=f"{table.caption} {chosen.held_fixed(shown)}".strip())
            numbered[f"table{number}"] = table.without_empty_columns(), adds
        return numbered

    def _compare_families(self, results: Results, shared: bool) -> dict[str, list[Cell]]:
        """The `_COMPARED` and `_HELD_OUT` cells of each family that can be scored."""
        choices = self.chosen.by_family(results, shared)
        baseline = choices[self.chosen.baseline_family]
        cells = {
            family: _compared(choice, baseline) for family, choice in choices.items() if choice
        }
        if is_held_out(results) if shared else all(is_held_out([result]) for result in results):
            return {family: [*row, *row[2:], _BY_EVALUATION] for family, row in cells.items()}
        found = self._validation.gains(results, partial(Selection.by_family, shared=shared))
        held_out = {family: [*pair, self._validation.name] for family, pair in found.items()}
        return {f: [*row, *held_out.get(f, (None, None, "nothing"))] for f, row in cells.items()}

    def _held_out_caption(self, rows: Sequence[Sequence[Cell]]) -> str:
        """For rows that end in the held-out figure, its change, and how it was held out."""
        ways = _whose((str(row[-1]), row) for row in rows)
        sentences = ["Official scores in per cent.", *(_how_held_out(*way) for way in ways.items())]
        if set(ways) != {_BY_EVALUATION}:
            sentences.append(f"Without an evaluation part, the settings are {SAME_DATA}.")
        rest = ", under the selected system's other settings"
        rest *= bool(self.chosen.varying and self.chosen.baseline.overrides)
        sentences.append(
            "The average is the paper's column, over all parts. It includes the data that chose "
            "the settings, so it is optimistic, and its interval does not allow for that choice. "
            f"Δ is the change from {self.chosen.baseline_name}{rest}."
        )
        return " ".join([*sentences, _intervals(rows, {"held out": -2, "average": -6})]).strip()

    def _preprocessing(self) -> Table:
        rows: list[list[Cell]] = []
        for result in self.chosen.results:
            for points in ablation(result.system, self.chosen.grid):
                for point in points:
                    cells = _compared([(result, point)], [(result, points[0])])
                    variant = str(point.fields["preprocessing"])
                    rows.append([result.name, point.family, variant, *cells])
        caption = (
            "Official scores in per cent; the average is over all parts. Δ is the change from no "
            "pre-processing, which the paper applies to EAT, and a grid's axis to any encoder. "
        ) + _intervals(rows, {"average": -3, "evaluation": -1})
        columns = ["encoder", "pooling", "pre-processing", *_COMPARED]
        return Table("Table I. Pre-processing of the embeddings", columns, rows, caption.strip())

    def poolings(self) -> Table:
        rows = [
            [result.name, family_name(family), self._setting([result], family), *cells]
            for result in self.chosen.results
            for family, cells in self._by_family((result,), True).items()
        ]
        columns = ["encoder", "pooling", "setting", *_COMPARED, *_HELD_OUT]
        caption = self._held_out_caption(rows)
        return Table("Table II. Pooling by encoder", columns, rows, caption)

    def _setting(self, results: Results, family: str) -> str | None:
        choice = self.chosen.pick(results, family)
        return self.chosen.describe(choice[0][1], results[0]) if choice else None

    def _best_settings(self) -> Table:
        groups = [*([result] for result in self.chosen.results), self.chosen.encoders]
        rows = [
            [family_name(family), *(self._setting(results, family) for results in groups)]
            for family in self.chosen.families
        ]
        columns = ["pooling", *(result.name for result in self.chosen.results), "all"]
        caption = f"The settings behind the comparison of poolings. {self._optimism}"
        return Table("Table III. Best settings", columns, rows, caption)

    def _sharing(self) -> Table:
        encoders = tuple(self.chosen.encoders)
        rows = [
            [name, family_name(family), *cells]
            for name, shared in (("shared", True), ("per encoder", len(encoders) == 1))
            for family, cells in self._by_family(encoders, shared).items()
        ]
        caption = f"Means over {len(encoders)} encoder(s). "
        caption += self._held_out_caption(rows)
        columns = ["settings", "pooling", *_COMPARED, *_HELD_OUT]
        return Table("Table IV. Shared against per-encoder settings", columns, rows, caption)

    def _by_data_set(self, title: str, choice: Choice, setting: str, paper: bool = False) -> Table:
        """With each encoder's `setting`, and perhaps the published figures."""
        rows: list[list[Cell]] = []
        for result, point in choice:
            figures = {key: float(row[result.rows[point]]) for key, row in result.figures.items()}
            for dataset in sorted({dataset for dataset, _ in figures}):
                dev, evaluation, other = (figures.get((dataset, part)) for part in PART_NAMES)
                both = np.array([dev, evaluation], float)
                mean = None if np.isnan(both).any() else float(harmonic_mean(both))
                names = result.name, dataset, self.chosen.describe(point, result)
                published = published_figures(result, dataset) if paper else [None] * 3
                rows.append([*names, dev, evaluation, mean, other, *published])
        columns = ["encoder", "data set", "setting", "dev.", "eval.", "mean", "unassigned"]
        columns += ["paper dev.", "paper eval.", "paper mean"]
        caption = f"Official scores in per cent, with each encoder's {setting}. The mean is the "
        caption += f"harmonic mean of the two parts. {_BESIDE_PAPER * paper}{self._optimism}"
        return Table(f"Table {title} by data set", columns, rows, caption)

    def _by_machine(self) -> Table:
        """Each machine of each part under its system's best point, and then the part as a whole."""
        rows: list[list[Cell]] = []
        for result in self.chosen.results:
            best = result.rows[self.chosen.best([result])]
            for (dataset, part), sections in sorted(result.parts.items()):
                machines = group_by(sorted(sections, key=lambda s: s.job.key), lambda s: s.machine)
                whole = [("all machines", sections)] if len(machines) > 1 else []
                rows += [
                    [result.name, dataset, part_cell(part), machine or None, *_terms(group, best)]
                    for machine, group in [*machines.items(), *whole]
                ]
        columns = ["encoder", "data set", "part", "machine", *map(heading, _TERMS), "score"]
        caption = (
            "In per cent, with each encoder's selected setting. Sections are averaged as in the "
            "official score: harmonically, but arithmetically for data without domains. "
        ) + self._optimism
        return Table("Table VII. The selected system by machine", columns, rows, caption)


def _terms(sections: Sequence[SectionScores], row: int) -> list[Cell]:
    if any(section.failed[row] for section in sections):
        return [None] * (len(_TERMS) + 1)
    rule, machines = sections[0].job.rule, [section.machine for section in sections]
    terms = np.array([section.ranking(row).terms for section in sections])
    # A term is averaged as if it were all of a section's terms.
    copies = len(rule.terms) if rule is Rule.MEAN else 1
    figures = {
        name: float(combine_terms(rule, terms[:, [column] * copies], machines))
        for column, name in enumerate(rule.terms)
        if not np.isnan(terms[:, column]).all()
    }
    return [*map(figures.get, _TERMS), float(combine_terms(rule, terms, machines))]


def _leaders(selection: Selection, results: Results) -> dict[int, Choice]:
    """The best systems by their ranks, after the baseline."""
    ranked = selection.ranked(results)[:_LEADERS]
    baseline = [(result, result.baseline(point)) for result, point in ranked[:1]]
    return dict(enumerate([baseline, *([candidate] for candidate in ranked)]))


def _compared(choice: Choice, baseline: Choice) -> list[Cell]:
    """The `_COMPARED` cells."""
    average = mean_over(choice, None), gain(choice, baseline)
    return [*average, mean_over(choice, "eval"), gain(choice, baseline, "eval")]


def _how_held_out(how: str, whose: str = "") -> str:
    if how == "nothing":
        return f"Nothing is held out{whose}: there are too few test clips to cross-validate."
    if how == _BY_EVALUATION:
        return f"Held out{whose} is the mean over the {how}, which had no say in the settings."
    return (
        f"Held out{whose} is by {how}: each half is scored apart, with the settings that the other "
        "half chose, which need not be those shown."
    )


def _intervals(rows: Sequence[Sequence[Cell]], columns: Mapping[str, int]) -> str:
    """The units behind the intervals in some columns, which are given by heading and position."""
    pieces = []
    for name, column in columns.items():
        cells = ((row[column], row) for row in rows)
        if bases := _whose((cell.basis, row) for cell, row in cells if isinstance(cell, Change)):
            pieces.append(f"{name} over {' and '.join(map(''.join, bases.items()))}")
    return f"Intervals are 95%, by paired jackknife: {'; '.join(pieces)}." if pieces else ""


def _whose(facts: Iterable[tuple[str, Sequence[Cell]]]) -> dict[str, str]:
    """For each fact, " for " and its rows' first cells, or nothing if all rows share it."""
    groups = group_by(facts, lambda pair: pair[0])
    names = {fact: dict.fromkeys(str(row[0]) for _, row in pairs) for fact, pairs in groups.items()}
    return {fact: f" for {', '.join(names[fact])}" * (len(groups) > 1) for fact in groups}
