"""Seeded, paired 95% intervals for the difference between two settings."""

import zlib
from collections.abc import Sequence

import numpy as np

from asdpool.common.clips import Part
from asdpool.evaluation import combine_terms, section_terms
from asdpool.report.tables import Change
from asdpool.search.grid import Point
from asdpool.search.study import Floats, Run, Swept, Unit, mean_over

REPLICATES = 1000
ENOUGH = 5  # of a unit, for resampling it to mean something
_VALUES_AT_ONCE = 1 << 20


class Bootstrap:
    """Resamples data set parts if there are enough, else sections if each part has, else clips.

    The draws depend only on the names of what is drawn, so all settings and encoders share them.
    """

    def __init__(self, runs: Sequence[Run], part: Part | None) -> None:
        self._part = part
        sizes = {unit: len(own) for run in runs for unit, own in self._units(run).items()}
        self._weights = dict.fromkeys(sizes, np.ones(REPLICATES))
        if len(sizes) >= ENOUGH:
            self.unit = "data set parts"
            draws = _generator("parts").integers(len(sizes), size=(REPLICATES, len(sizes)))
            self._weights = {unit: (draws == n).sum(1) for n, unit in enumerate(sorted(sizes))}
        else:
            self.unit = "sections" if min(sizes.values(), default=0) >= ENOUGH else "clips"
        self._averages: dict[tuple[Run, Point], Floats] = {}

    def change(
        self, runs: Sequence[Run], points: Sequence[Point], baselines: Sequence[Point]
    ) -> Change | None:
        """The runs' mean gain of each one's point over its baseline. None without figures."""
        new, old = (mean_over(runs, chosen, self._part) for chosen in (points, baselines))
        if new is None or old is None or np.isnan(new - old):
            return None
        gains = np.ma.masked_invalid(
            [
                self._average(run, point) - self._average(run, baseline)
                for run, point, baseline in zip(runs, points, baselines, strict=True)
                if self._units(run)
            ]
        )
        low, high = np.quantile(gains.mean(axis=0).compressed(), [0.025, 0.975])
        return Change(new - old, float(low), float(high))

    def _units(self, run: Run) -> dict[Unit, list[Swept]]:
        return {unit: own for unit, own in run.units.items() if self._part in (None, unit[1])}

    def _average(self, run: Run, point: Point) -> Floats:
        """The run's average in each replicate; NaN in one that drew none of its parts."""
        if (run, point) not in self._averages:
            units, row = self._units(run), run.points[point]
            weights = np.array([self._weights[unit] for unit in units])
            figures = np.array([self._figures(run, unit, row) for unit in units])
            with np.errstate(invalid="ignore"):
                self._averages[run, point] = (weights * figures).sum(0) / weights.sum(0)
        return self._averages[run, point]

    def _figures(self, run: Run, unit: Unit, row: int) -> Floats:
        sections = sorted(run.units[unit], key=lambda one: one.job.key)
        if self.unit == "data set parts":
            return np.full(REPLICATES, run.figures[unit][row])
        machines = [one.job.section.machine for one in sections]
        rule = sections[0].rule
        if self.unit == "clips":
            return combine_terms(rule, [_resampled_terms(one, row) for one in sections], machines)
        terms = [one.terms[row] for one in sections if one.terms is not None]
        draws = _generator(unit).integers(len(terms), size=(REPLICATES, len(terms)))
        return np.array(
            [
                combine_terms(rule, [terms[n] for n in drawn], [machines[n] for n in drawn])
                for drawn in draws
            ]
        )


def _resampled_terms(section: Swept, row: int) -> Floats:
    """Clips are drawn within each domain and label, so every replicate has all the terms."""
    tests = section.job.section.tests
    strata: dict[tuple[str, str], list[int]] = {}
    for position, entry in enumerate(tests):
        strata.setdefault((entry.domain, entry.label), []).append(position)
    generator = _generator(section.job.key)
    step = max(1, _VALUES_AT_ONCE // len(tests))
    terms = []
    for start in range(0, REPLICATES, step):
        scores = np.empty((min(step, REPLICATES - start), len(tests)))
        for members in strata.values():
            own = section.scores[row, members]
            scores[:, members] = generator.choice(own, (len(scores), len(members)))
        terms.append(section_terms(section.rule, tests, scores))
    return np.concatenate([block for block in terms if block is not None])


def _generator(name: object) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(ascii(name).encode()))
