"""What a choice of settings gains over another, on given parts or under cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain

from asdpool.common.clips import Part
from asdpool.evaluation.intervals import choose_unit, mean_figure, paired_difference
from asdpool.evaluation.jackknife import ClipRanking, Unit
from asdpool.report.tables import Change
from asdpool.search.grid import Point
from asdpool.search.scores import Results, SectionScores, SystemResult
from asdpool.search.selection import Selection, selecting_part

Chooser = Callable[[Results], list[Point] | None]  # a point for each system, if there is one
_Rankings = list[list[ClipRanking]]  # of each system; empty if any system has none

_FEWEST_CLIPS = 10  # of each class in a section, for its halves to have figures


def gain(
    results: Results, points: Sequence[Point], baselines: Sequence[Point], part: Part | None
) -> Change | None:
    """The mean gain of each system's point over its baseline. None without figures."""
    return difference(_rankings(results, points, part), _rankings(results, baselines, part))


def difference(ours: _Rankings, theirs: _Rankings) -> Change | None:
    return paired_difference(ours, theirs).cell() if ours and theirs and all(theirs) else None


def _rankings(results: Results, points: Sequence[Point], part: Part | None = None) -> _Rankings:
    found = [result.rankings(point, part) for result, point in zip(results, points, strict=True)]
    return found if all(found) else []


def _as_folds(first: _Rankings, second: _Rankings) -> _Rankings:
    pairs = zip(first, second, strict=True)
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
        units = {choose_unit([[s.ranking(0) for s in sections]]) for sections in selecting}
        return Unit.CLIPS if Unit.CLIPS in units else Unit.SECTIONS

    def gain(
        self, results: Results, chooser: Chooser, baseline: Chooser
    ) -> tuple[float | None, Change | None]:
        """The figure that a way of choosing gives, and its gain if `baseline` is another way."""
        ours = self._held_out(results, chooser)
        theirs = ours if baseline is chooser else self._held_out(results, baseline)
        return self._compared(results, ours, theirs)

    def ranks(self, results: Results, count: int) -> list[tuple[float | None, Change | None]]:
        """The figure and the gain of taking the best system, the second best, and so on."""
        if not all(result in self._halves for result in results):
            return []
        folds = []
        for half in (0, 1):
            other = {pair[half]: pair[1 - half] for pair in map(self._halves.__getitem__, results)}
            if not (ranked := self._selection.ranked(list(other))[:count]):
                return []
            baseline = ranked[0][0], ranked[0][1].against(self._selection.baseline)
            folds.append([_rankings([other[r]], [point]) for r, point in [baseline, *ranked]])
        theirs, *ours = (
            _as_folds(*both) if all(both) else [] for both in zip(*folds, strict=False)
        )
        best = [self._selection.best_system(results)]
        return [self._compared(best, rank, theirs) for rank in ours]

    def _compared(
        self, results: Results, ours: _Rankings, theirs: _Rankings
    ) -> tuple[float | None, Change | None]:
        if not ours:
            return None, None
        unit = Unit.CLIPS if self.unit is Unit.CLIPS else None
        has_gain = theirs and theirs is not ours
        change = paired_difference(ours, theirs, unit).cell() if has_gain else None
        return float(mean_figure(ours)) - (self._halving_bias(results) if unit else 0.0), change

    def _halving_bias(self, results: Results) -> float:
        """What halving the clips adds to any setting's figure: fewer normal ones lift the pAUC."""
        points = [self._selection.best([result]) for result in results]
        halves = zip(*(self._halves[result] for result in results), strict=True)
        folds = _as_folds(*(_rankings(half, points) for half in halves))
        pairs = zip(results, points, strict=True)
        whole = [result.rankings(point, selecting_part([result])) for result, point in pairs]
        return float(mean_figure(folds) - mean_figure(whole))

    def _held_out(self, results: Results, chooser: Chooser) -> _Rankings:
        if not all(result in self._halves for result in results):
            return []
        folds = []
        for half in (0, 1):
            pairs = [self._at_best_layer(result, half) for result in results]
            points = chooser([pair[half] for pair in pairs])
            folds.append(_rankings([pair[1 - half] for pair in pairs], points) if points else [])
        return _as_folds(*folds) if all(folds) else []

    def _at_best_layer(self, result: SystemResult, half: int) -> Results:
        """Both halves of a system, at the layer that one half chooses."""
        layers = self._selection.layers.get(result, [result])
        pairs = {pair[half]: pair for layer in layers if (pair := self._halves.get(layer))}
        return pairs[self._selection.best_system(list(pairs))]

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
