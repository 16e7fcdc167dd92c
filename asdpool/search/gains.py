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
from asdpool.search.study import Run, Study

Choice = Callable[[Sequence[Run]], list[Point] | None]  # a point for each run, if there is one

_FEWEST_CLIPS = 10  # of each class in a section, for its halves to have figures


def gain(
    runs: Sequence[Run], points: Sequence[Point], baselines: Sequence[Point], part: Part | None
) -> Change | None:
    """The runs' mean gain of each one's point over its baseline. None without figures."""
    ours, theirs = (_rankings(runs, chosen, part) for chosen in (points, baselines))
    return paired_difference(ours, theirs).cell() if ours and theirs else None


def _rankings(
    runs: Sequence[Run], points: Sequence[Point], part: Part | None
) -> list[list[ClipRanking]] | None:
    found = [run.rankings(point, part) for run, point in zip(runs, points, strict=True)]
    return [own for own in found if own] if all(found) else None


def _as_folds(
    first: Sequence[list[ClipRanking]], second: Sequence[list[ClipRanking]]
) -> list[list[ClipRanking]]:
    pairs = zip(first, second, strict=True)
    return [[*own, *(replace(one, fold=1) for one in other)] for own, other in pairs]


class CrossValidation:
    """Divides the data in two, chooses on each half and scores the other.

    With more folds, all would choose on nearly the same data. Their errors would then move
    together, and the interval would hold far less often than it says.
    """

    def __init__(self, study: Study) -> None:
        self._study = study

    @cached_property
    def halves_of(self) -> Unit:
        """Sections, where all intervals are over sections or parts. Else each section's clips."""
        units = {
            choose_unit([[one.ranking(0) for own in run.units.values() for one in own]])
            for run in self._study.runs
        }
        return Unit.CLIPS if Unit.CLIPS in units else Unit.SECTIONS

    def gain(
        self, runs: Sequence[Run], choice: Choice, baseline: Choice
    ) -> tuple[float | None, Change | None]:
        """The figure that a way of choosing gives, and its gain if `baseline` is another way."""
        ours, theirs = self._held_out(runs, choice), self._held_out(runs, baseline)
        if not ours or not theirs:
            return None, None
        unit = Unit.CLIPS if self.halves_of is Unit.CLIPS else None
        change = None if choice is baseline else paired_difference(ours, theirs, unit).cell()
        return float(mean_figure(ours)) - self._gain_by_halving(runs), change

    def _gain_by_halving(self, runs: Sequence[Run]) -> float:
        """What halves alone add to a fixed setting's figure: fewer normal clips lift the pAUC."""
        if self.halves_of is not Unit.CLIPS:
            return 0.0
        points = [self._study.best([run]) for run in runs]
        whole, first, second = (
            _rankings(own, points, None) or []
            for own in (runs, *zip(*(self._halves[run] for run in runs), strict=True))
        )
        return float(mean_figure(_as_folds(first, second)) - mean_figure(whole))

    def _held_out(self, runs: Sequence[Run], choice: Choice) -> list[list[ClipRanking]] | None:
        if not all(run in self._halves for run in runs):
            return None

        def other_half(half: int) -> list[list[ClipRanking]] | None:
            pairs = [self._at_best_layer(run, half) for run in runs]
            points = choice([pair[half] for pair in pairs])
            return _rankings([pair[1 - half] for pair in pairs], points, None) if points else None

        first, second = other_half(0), other_half(1)
        return _as_folds(first, second) if first and second else None

    def _at_best_layer(self, run: Run, half: int) -> list[Run]:
        """Both halves of the run, at the layer that one half chooses."""
        layers = self._study.layers.get(run, [run])
        pairs = {pair[half]: pair for one in layers if (pair := self._halves.get(one))}
        return pairs[self._study.best_run(list(pairs))]

    @cached_property
    def _halves(self) -> dict[Run, list[Run]]:
        """Those runs that can be divided. A section or clip is in the same half of all."""
        runs = chain(self._study.runs, *self._study.layers.values())
        scored = {run: list(chain(*run.units.values())) for run in runs}
        keys = sorted({(one.unit, one.job.key) for own in scored.values() for one in own})
        half_of = {key: number % 2 for number, (_, key) in enumerate(keys)}
        halves = {}
        for run, own in scored.items():
            fewest = min(min(s.classes.normal.sum(), s.classes.anomalous.sum()) for s in own)
            if self.halves_of is Unit.SECTIONS:
                pair = [[one for one in own if half_of[one.job.key] == half] for half in (0, 1)]
            elif fewest >= _FEWEST_CLIPS:
                pair = [[one.halved(half) for one in own] for half in (0, 1)]
            else:
                continue
            halves[run] = [replace(run, sections=sections) for sections in pair]
        return {run: pair for run, pair in halves.items() if all(half.units for half in pair)}
