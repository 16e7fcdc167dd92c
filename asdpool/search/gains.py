"""What a choice of settings, or a value of an axis, gains: on given parts or cross-validated."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TypeVar

import numpy as np

from asdpool.common.clips import Part, group_by
from asdpool.evaluation import intervals
from asdpool.evaluation.intervals import Rankings
from asdpool.evaluation.jackknife import ClipRanking, Unit
from asdpool.report.tables import Cell, Change
from asdpool.score.metrics import Floats
from asdpool.search.scores import Candidate, Choice, Results, SectionScores, SystemResult
from asdpool.search.selection import Selection, selecting_part

K = TypeVar("K")
_Pair = tuple[Candidate, Candidate]  # a setting, and the same with an axis at its reference
_Choose = Callable[[Selection, Results], Mapping[K, Choice]]  # by some ways of choosing
_Rankings = list[list[ClipRanking]]  # of each system; empty if any system has none

_FEWEST_CLIPS = 10  # of each class in a section, for its halves to have figures
_MOST_POOLINGS = 12  # more are grouped by their operator
_BLOCK_SCORES = 1 << 20  # of a system's scores, worked on at once


def gain(ours: Choice, theirs: Choice, part: Part | None = None) -> Change | None:
    """The mean gain of one choice over another. None if they are the same, or lack figures."""
    pair = _rankings(ours, part), _rankings(theirs, part)
    return intervals.paired_difference(*pair) if all(pair) and ours != theirs else None


def _rankings(choice: Choice, part: Part | None = None) -> _Rankings:
    rows = [(result.sections_of(part), result.rows[point]) for result, point in choice]
    if all(sections and not any(s.failed[row] for s in sections) for sections, row in rows):
        return [[section.ranking(row) for section in sections] for sections, row in rows]
    return []


def _as_folds(first: Choice, second: Choice) -> _Rankings:
    pairs = zip(_rankings(first), _rankings(second), strict=False)
    return [[*fold_0, *(replace(r, fold=1) for r in fold_1)] for fold_0, fold_1 in pairs]


class CrossValidation:
    """Divides the data in two, chooses on each half and scores the other.

    With more folds, all would choose on nearly the same data. Their errors would then move
    together, and the interval would hold far less often than it says.
    """

    def __init__(self, selection: Selection) -> None:
        self._selection = selection

    @cached_property
    def unit(self) -> Unit:
        """What is halved: the sections if every interval can be over them, else the clips."""
        selecting = (r.sections_of(selecting_part([r])) for r in self._selection.results)
        units = {
            intervals.choose_unit([[s.ranking(0) for s in sections]]) for sections in selecting
        }
        return Unit.CLIPS if Unit.CLIPS in units else Unit.SECTIONS

    @property
    def name(self) -> str:
        return f"cross-validation over {self.unit}"

    def gains(self, results: Results, choose: _Choose[K]) -> dict[K, tuple[float, Change | None]]:
        """The figure that each way of choosing gives, and its gain over the first way."""
        if not all(result in self._halves for result in results):
            return {}
        first, second = (self._for_other_half(results, choose, half) for half in (0, 1))
        folds = {way: _as_folds(first[way], second.get(way, [])) for way in first}
        if not any(folds.values()):
            return {}
        unit = Unit.CLIPS if self.unit is Unit.CLIPS else None
        base, *_ = folds.values()
        leading, *_ = choose(self._selection, results).values()
        bias = self._halving_bias([result for result, _ in leading]) if unit else 0.0
        return {
            way: (
                float(intervals.mean_figure(ours)) - bias,
                intervals.paired_difference(ours, base, unit)
                if base and ours is not base
                else None,
            )
            for way, ours in folds.items()
            if ours
        }

    def _for_other_half(self, results: Results, choose: _Choose[K], half: int) -> dict[K, Choice]:
        """What one half chooses, layers included, for the systems of the other."""
        ours = {result: pair[half] for result, pair in self._halves.items()}
        other = {pair[half]: pair[1 - half] for pair in self._halves.values()}
        layers = {
            ours[best]: [ours[layer] for layer in layers if layer in ours]
            for best, layers in self._selection.layers.items()
            if best in ours
        }
        chosen = choose(replace(self._selection, layers=layers), [ours[r] for r in results])
        return {way: [(other[r], point) for r, point in choice] for way, choice in chosen.items()}

    def _halving_bias(self, results: Results) -> float:
        """What halving the clips adds to any setting's figure: fewer normal ones lift the pAUC."""
        best = [(result, self._selection.best([result])) for result in results]
        folds = _as_folds(*([(self._halves[r][half], p) for r, p in best] for half in (0, 1)))
        whole = [_rankings([(r, point)], selecting_part([r]))[0] for r, point in best]
        return float(intervals.mean_figure(folds) - intervals.mean_figure(whole))

    @cached_property
    def _halves(self) -> dict[SystemResult, Results]:
        """The selecting data of the systems that can be divided, which all divide alike."""
        results = dict.fromkeys(chain(self._selection.results, *self._selection.layers.values()))
        keys = sorted({(s.job.part, s.job.key) for result in results for s in result.scored})
        half_of = {key: number % 2 for number, (_, key) in enumerate(keys)}
        halves = {}
        for result in results:
            scored = result.sections_of(selecting_part([result]))
            fewest = min(min(s.classes.normal.sum(), s.classes.anomalous.sum()) for s in scored)
            if self.unit is Unit.SECTIONS:
                pair = [[s for s in scored if half_of[s.job.key] == half] for half in (0, 1)]
            elif fewest >= _FEWEST_CLIPS:
                pair = [[SectionScores(s.job, s.rows, half) for s in scored] for half in (0, 1)]
            else:
                continue
            halves[result] = [replace(result, sections=sections) for sections in pair]
        return {result: pair for result, pair in halves.items() if all(h.scored for h in pair)}


def axis_effects(selection: Selection) -> list[list[Cell]]:
    """For each value of each axis that varies: both, its settings, their mean and its change.

    A pooling is compared with the baseline. Any other value is compared with the baseline's, if
    that is a preset which has one of them, and else with the axis's first.
    """
    part = selecting_part(selection.comparable)
    figures = {result: result.average(part) for result in selection.comparable}

    def figure(candidate: Candidate) -> float:
        return float(figures[candidate[0]][candidate[0].rows[candidate[1]]])

    scored = [(r, point) for r in figures for point in selection.grid if figure((r, point)) >= 0]
    values = group_by(
        (row for row in _pairs(selection, scored) if figure(row[2][1]) >= 0), lambda row: row[:2]
    )
    pairs = {key: [pair for _, _, pair in rows] for key, rows in values.items()}
    compared = [key for key in pairs if any(ours != theirs for ours, theirs in pairs[key])]
    if not compared:
        return []
    changes = intervals.contrasts(_blocks([pairs[key] for key in compared], selection))
    by_key = dict(zip(compared, changes, strict=True))
    return [
        [*key, len(rows), float(np.mean([figure(a) for a, _ in rows])), by_key.get(key)]
        for key, rows in pairs.items()
    ]


def _pairs(selection: Selection, scored: Sequence[Candidate]) -> Iterator[tuple[str, str, _Pair]]:
    first, baseline = scored[0], selection.baseline
    if len(selection.comparable) > 1:
        yield from (("encoder", r.name, ((r, point), (first[0], point))) for r, point in scored)
    if (poolings := len({point.fields["pool"] for point in selection.grid})) > 1:
        for result, point in _using("pool", scored):
            name = point.family if poolings > _MOST_POOLINGS else point.spec
            yield "pool", name, ((result, point), (result, result.baseline(point)))
    preset = first[0].in_effect(baseline) if "preset" in baseline.fields else {}
    for axis in selection.varying:
        used = _using(axis, scored)
        values = [point.fields[axis] for _, point in used]
        reference = preset[axis] if preset.get(axis, ...) in values else next(iter(values), None)
        for (result, point), value in zip(used, values, strict=True):
            yield axis, str(value), ((result, point), (result, point.updated({axis: reference})))


def _using(axis: str, candidates: Sequence[Candidate]) -> list[Candidate]:
    return [(result, point) for result, point in candidates if axis in result.in_effect(point)]


def _blocks(
    values: Sequence[Sequence[_Pair]], selection: Selection
) -> Iterator[tuple[Rankings, Floats]]:
    """The rankings of all that is compared, and each one's weight in each mean difference."""
    terms: dict[SystemResult, dict[int, list[tuple[int, float]]]] = {}
    for number, pairs in enumerate(values):
        for pair in pairs:
            for sign, (result, point) in zip((1, -1), pair, strict=True):
                by_row = terms.setdefault(result, {})
                by_row.setdefault(result.rows[point], []).append((number, sign / len(pairs)))
    for result, by_row in terms.items():
        sections, rows = result.sections_of(selecting_part(selection.comparable)), list(by_row)
        step = max(1, _BLOCK_SCORES // max(len(values), sum(s.scores.shape[1] for s in sections)))
        for block in (rows[start : start + step] for start in range(0, len(rows), step)):
            weights = np.zeros((len(values), len(block)))
            for column, row in enumerate(block):
                for number, weight in by_row[row]:
                    weights[number, column] += weight
            yield [section.stacked(block) for section in sections], weights
