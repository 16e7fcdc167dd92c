"""Methods for a target domain with few references. None looks at a test clip or its domain."""

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute
from asdpool.score.arrays import Floats, Ints
from asdpool.score.neighbours.density import nearest
from asdpool.score.neighbours.scan import NOBODY, Ranking
from asdpool.score.neighbours.space import Points
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import Stage

MAX_ADDED_VALUES = 1 << 28
FEWEST_APART = 3


class _DomainMethod(Stage):
    def _domains(self, fewest: int) -> tuple[Ints, Ints] | None:
        """The source and target rows. With too few of either, it fits without the method."""
        band = self.references
        source, target = (band.kept[band.targets[band.kept] == kind] for kind in (False, True))
        if min(len(source), len(target)) >= fewest:
            return source, target
        self._fit_unchanged(f"there are {len(source)} source and {len(target)} target references")
        return None

    def _fit_unchanged(self, reason: str) -> None:
        self.note(f"domains {self.scoring.domains} changes nothing, since {reason}")
        self.fit_inner(self.references)


class _Mixing(_DomainMethod):
    def _nearest_among(self, rows: Ints, among: Ints, k: int) -> Ints:
        space, every = self.references.space, np.arange(len(self.references.groups))
        ranking = Ranking(np.where(np.isin(every, among), every, NOBODY))
        return nearest(
            space, space.references, ranking, rows=rows, barred=(rows,), k=k, among=among
        ).index

    def _add(self, first: Ints, second: Ints, weights: Floats) -> None:
        """Fit with the mixtures ``w first + (1 - w) second`` as further references.

        Each belongs to its `first`'s recording, so that it does not shrink that one's radius.
        """
        band = self.references
        real = band.space.references.vectors
        if len(first) * real.shape[1] > MAX_ADDED_VALUES:
            raise AsdpoolError(
                f"domains {self.scoring.domains} would add {len(first)} references of "
                f"{real.shape[1]} values, over the limit of {MAX_ADDED_VALUES} values; add fewer"
            )
        share = weights[:, None].astype(real.dtype)
        vectors = np.concatenate([band.vectors, share * real[first] + (1 - share) * real[second]])
        self.fit_inner(
            band.derived(vectors, self.scoring.metric, np.concatenate([band.kept, first]))
        )

    def score(self, tests: Points) -> Floats:
        [inner] = self.inner
        return inner.score(inner.references.space.queries(np.ascontiguousarray(tests.vectors)))


class Smote(_Mixing):
    """Adds points between target references and their `k` nearest (Chawla et al., JAIR 2002).

    It adds as many as make the target references `ratio` times the source ones.
    """

    def fit(self, references: Band, ratio: float, k: int, seed: int) -> None:
        if not (domains := self._domains(2)):
            return
        source, target = domains
        if (count := int(ratio * len(source)) - len(target)) <= 0:
            self._fit_unchanged(f"the target references are {ratio:g} of the source ones already")
            return
        random = np.random.default_rng(seed)
        near = self._nearest_among(target, target, min(k, len(target) - 1))
        chosen = random.integers(len(target), size=count)
        pairs = np.stack([target[chosen], near[chosen, random.integers(near.shape[1], size=count)]])
        weights = random.random(count)
        first, second = np.where(weights < 0.5, pairs[::-1], pairs)  # the nearer one comes first
        self._add(first, second, np.maximum(weights, 1 - weights))


class MemMixup(_Mixing):
    """Adds ``weight * target + (1 - weight) * source`` for each target's `k` nearest sources.

    After GenRep (Saengthong and Shinozaki, arXiv 2409.05035).
    """

    def fit(self, references: Band, weight: float, k: int) -> None:
        if domains := self._domains(1):
            source, target = domains
            near = self._nearest_among(target, source, min(k, len(source)))
            self._add(np.repeat(target, near.shape[1]), near.ravel(), np.full(near.size, weight))


class Apart(_DomainMethod):
    """Fits each domain alone, standardises its scores on its own references, and takes the lower.

    The result is put on the scale of the source domain's scores, so that bands can be averaged.
    """

    def fit(self, references: Band) -> None:
        if not self._domains(max(FEWEST_APART, self.neighbours(self.scoring) + 2)):
            return
        bands = [references.only(references.targets == kind) for kind in (False, True)]
        recordings = min(len(np.unique(band.groups[band.kept])) for band in bands)
        if recordings < FEWEST_APART or any(band.constant for band in bands):
            self._fit_unchanged(f"a domain has fewer than {FEWEST_APART} recordings that differ")
        else:
            self.fit_inner(*bands)

    def score(self, tests: Points) -> Floats:
        scores = self.inner[0].score(tests)
        if len(self.inner) == 1:
            return scores
        (mean, deviation), target = self._source_scale, self.inner[1]
        z = (target.score(tests) - target.own.mean()) / (target.own.std() or 1)
        return np.asarray(np.minimum(scores, mean + z * deviation))

    @cached_attribute
    def _source_scale(self) -> tuple[float, float]:
        """Holding a few references out hardly moves it, so every fold takes the whole fit's."""
        scores = (self.like or self).inner[0].own
        return float(scores.mean()), float(scores.std()) or 1.0
