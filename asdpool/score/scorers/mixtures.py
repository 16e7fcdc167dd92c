"""The scorers that scikit-learn fits. It is imported only when one of them is used."""

import math

import numpy as np

from asdpool.common.threads import serial_libraries
from asdpool.score.arrays import Floats
from asdpool.score.neighbours.space import Points
from asdpool.score.scorers.band import Band
from asdpool.score.scorers.base import Scorer
from asdpool.score.settings import ScorerSpec


class _Mixture(Scorer):
    def _at_most_distinct(self, wanted: int, what: str) -> int:
        band = self.references
        count = len(np.unique(band.space.copies[band.kept]))
        if count < wanted:
            self.note(f"only {count} references are distinct, so {wanted} {what} become {count}")
        return min(wanted, count)


class KMeans(_Mixture):
    """The log of the distance to the nearest centre that k-means finds."""

    def fit(self, references: Band, clusters: int, seed: int) -> None:
        from sklearn import cluster

        model = cluster.KMeans(self._at_most_distinct(clusters, "clusters"), random_state=seed)
        with serial_libraries():
            self._centres = model.fit(references.vectors.astype(np.float64)).cluster_centers_

    def score(self, tests: Points) -> Floats:
        distances = [np.linalg.norm(tests.vectors - centre, axis=1) for centre in self._centres]
        return self.references.space.log_or_floor(np.min(distances, axis=0))


class Gmm(_Mixture):
    """The negative log-likelihood under a mixture of Gaussians with full covariances.

    It is fitted in the references' span. Outside that, every component has the variance `reg`.
    """

    logarithmic = False

    def fit(self, references: Band, components: int, reg: float, seed: int) -> None:
        from sklearn.mixture import GaussianMixture

        self._reg, count = reg, self._at_most_distinct(components, "components")
        self._model = GaussianMixture(count, reg_covar=reg, random_state=seed)
        with serial_libraries():
            self._model.fit(references.span.project(references.vectors)[0])
        is_singular = self._model.weights_.min() * references.span.count < references.span.width
        if is_singular and reg == ScorerSpec("gmm")["reg"]:
            self.note(
                f"a component of gmm has fewer references than its {references.span.width} values, "
                "which can hide faults; raise reg, transform by pca with fewer components, or use "
                "mahalanobis"
            )

    def score(self, tests: Points) -> Floats:
        span = self.references.span
        coordinates, rest = span.project(tests.vectors)
        outside = rest / self._reg + (span.width - span.rank) * math.log(2 * math.pi * self._reg)
        with serial_libraries():
            return np.asarray(outside / 2 - self._model.score_samples(coordinates))
