"""The scorers that fit a model: on the references' principal axes, or through scikit-learn."""

import math

import numpy as np

from asdpool.common.threads import serial_blas, serial_libraries
from asdpool.score.arrays import Floats
from asdpool.score.neighbours.space import Points
from asdpool.score.scorers.band import Band, Span
from asdpool.score.scorers.base import Scorer
from asdpool.score.settings import ScorerSpec

_LEAST_FACTORED = 1e-5  # under less shrinkage, rounding could spoil a Cholesky factor


class Mahalanobis(Scorer):
    """The log of the Mahalanobis distance under ``(1 - s) S + s mu I``.

    `S` is the references' covariance and `mu` its mean variance. The shrinkage `s` is Ledoit and
    Wolf's unless it is given. With none, directions in which no reference varies are ignored.
    """

    def fit(self, references: Band, shrinkage: float | None = None) -> None:
        span = references.span
        self.values["shrinkage"] = s = ledoit_wolf(span) if shrinkage is None else shrinkage
        self._floor = s * np.trace(span.products) / span.count / span.width
        self._weight = (1 - s) / span.count
        self._factor = None
        if span.is_wide and s >= _LEAST_FACTORED:  # a tenth of the work of the principal axes
            shrunk = self._weight * span.products + self._floor * np.eye(span.count)
            self._factor = np.linalg.cholesky(shrunk)
        elif not s and span.rank < span.width:
            self.note(
                f"without shrinkage, mahalanobis uses only {span.rank} of {span.width} "
                "directions; add references, or give it a shrinkage above 0"
            )

    def score(self, tests: Points) -> Floats:
        span = self.references.span
        if self._factor is None:
            coordinates, rest = span.project(tests.vectors)
            variances = self._weight * span.count * span.variances + self._floor
            squares = (coordinates**2 / variances).sum(axis=1)
            squares += rest / self._floor if self._floor else 0
        else:  # Woodbury's identity
            from scipy.linalg import solve_triangular

            products, lengths = span.relate(tests.vectors)
            with serial_blas:  # SciPy has its own
                solved = solve_triangular(self._factor, products.T, lower=True)
            squares = (lengths - self._weight * np.square(solved).sum(axis=0)) / self._floor
        return np.asarray(np.log(np.maximum(squares, 2.0**-120)) / 2)


def ledoit_wolf(span: Span) -> float:
    """``s = min(b, d) / d``, with ``d = |S - mu I|^2`` and ``b = mean |x x' - S|^2 / N``."""
    total = np.trace(span.products) / span.count
    squares = np.square(span.products / span.count).sum()
    d = squares - total**2 / span.width
    b = ((span.square_norms**2).mean() - squares) / span.count
    rounding = 1e-12 * squares
    return float(min(b, d) / d) if min(b, d) > rounding else 0.0


class PcaResidual(Scorer):
    """The log of the distance to the subspace of the references' first principal axes."""

    def fit(self, references: Band, components: int) -> None:
        span = references.span
        self._axes = min(components if components < span.width else span.width // 2, span.rank)
        if self._axes < components:
            self.note(
                f"pca-residual keeps {self._axes} components, not {components}, since there are "
                f"only {span.count} references of {span.width} values"
            )

    def score(self, tests: Points) -> Floats:
        _, rest = self.references.span.project(tests.vectors, self._axes)
        return self.references.space.log_or_floor(np.sqrt(rest))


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
