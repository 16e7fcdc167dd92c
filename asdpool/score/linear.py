"""The scorers that need only the references' principal axes."""

import numpy as np

from asdpool.score.band import Band
from asdpool.score.scorer import Scorer
from asdpool.score.space import Floats, Points
from asdpool.score.span import Span


class Mahalanobis(Scorer):
    """The log of the Mahalanobis distance under ``(1 - s) S + s mu I``.

    `S` is the references' covariance and `mu` its mean variance. The shrinkage `s` is Ledoit and
    Wolf's unless it is given. With none, directions in which no reference varies are ignored.
    """

    def fit(self, references: Band, shrinkage: float | None = None) -> None:
        span = references.span
        self.values["shrinkage"] = s = ledoit_wolf(span) if shrinkage is None else shrinkage
        self._floor = s * span.variances.sum() / span.width
        self._variances = (1 - s) * span.variances + self._floor
        if not s and span.rank < span.width:
            self.note(
                f"without shrinkage, mahalanobis hears only {span.rank} of {span.width} "
                "directions; add references, or give it a shrinkage above 0"
            )

    def score(self, tests: Points) -> Floats:
        coordinates, rest = self.references.span.project(tests.vectors)
        squares = (coordinates**2 / self._variances).sum(axis=1)
        squares += rest / self._floor if self._floor else 0
        return np.asarray(np.log(np.maximum(squares, 2.0**-120)) / 2)


def ledoit_wolf(span: Span) -> float:
    """``s = min(b, d) / d``, with ``d = |S - mu I|^2`` and ``b = mean |x x' - S|^2 / N``."""
    total, squares = span.variances.sum(), (span.variances**2).sum()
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
