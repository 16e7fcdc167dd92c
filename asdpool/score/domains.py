"""Remedies for a target domain with few references. None looks at a test clip or its domain."""

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import lazy
from asdpool.score.band import Band
from asdpool.score.neighbours import nearest
from asdpool.score.scan import NOBODY, Ranking
from asdpool.score.scorer import Stage
from asdpool.score.space import Floats, Ints, Points

MAX_ADDED_VALUES = 1 << 28
FEWEST_APART = 3


class _Remedy(Stage):
    def _domains(self, fewest: int) -> tuple[Ints, Ints] | None:
        """The source and target rows. With too few of either, it fits without the remedy."""
        band = self.references
        source, target = (band.kept[band.targets[band.kept] == kind] for kind in (False, True))
        if min(len(source), len(target)) >= fewest:
            return source, target
        self._do_nothing(f"there are {len(source)} source and {len(target)} target references")
        return None

    def _do_nothing(self, reason: str) -> None:
        self.note(f"domains {self.scoring.domains} changes nothing, since {reason}")
        self.fit_inner(self.references)


class _Mixing(_Remedy):
    def _near(self, rows: Ints, among: Ints, k: int) -> Ints:
        space, own = self.references.space, np.arange(len(self.references.groups))
        ranking = Ranking(np.where(np.isin(own, among), own, NOBODY))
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
            self._do_nothing(f"the target references are {ratio:g} of the source ones already")
            return
        random = np.random.default_rng(seed)
        near = self._near(target, target, min(k, len(target) - 1))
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
            near = self._near(target, source, min(k, len(source)))
            self._add(np.repeat(target, near.shape[1]), near.ravel(), np.full(near.size, weight))


class Apart(_Remedy):
    """Fits each domain alone, standardises its scores on its own references, and takes the lower.

    The result is put on the scale of the source domain's scores, so that bands can be averaged.
    """

    def fit(self, references: Band) -> None:
        if not self._domains(max(FEWEST_APART, self.neighbours(self.scoring) + 2)):
            return
        bands = [references.only(references.targets == kind) for kind in (False, True)]
        recordings = min(len(np.unique(band.groups[band.kept])) for band in bands)
        if recordings < FEWEST_APART or any(band.constant for band in bands):
            self._do_nothing(f"a domain has fewer than {FEWEST_APART} recordings that differ")
        else:
            self.fit_inner(*bands)

    def score(self, tests: Points) -> Floats:
        scores = self.inner[0].score(tests)
        if len(self.inner) == 1:
            return scores
        (mean, deviation), target = self._source_scale, self.inner[1]
        z = (target.score(tests) - target.own.mean()) / (target.own.std() or 1)
        return np.asarray(np.minimum(scores, mean + z * deviation))

    @lazy
    def _source_scale(self) -> tuple[float, float]:
        """Holding a few references out hardly moves it, so every fold takes the whole fit's."""
        own = (self.like or self).inner[0].own
        return float(own.mean()), float(own.std()) or 1.0
