"""The scoring engine in the manner of scikit-learn."""

from dataclasses import KW_ONLY, dataclass
from typing import Literal, Self

from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.estimator import Estimator
from asdpool.score.arrays import Floats
from asdpool.score.model import ReferenceModel
from asdpool.score.settings import AlphaRule, Backend, Bands, Metric, Scoring


@dataclass(eq=False, repr=False)
class KnnScorer(Estimator):
    """The paper's density-normalised nearest neighbour. The parameters are those of `Scoring`.

    Attributes
    ----------
    alpha_
        The fitted weight of the density; the mean over bands where they are scored apart.
    model_
        The fitted `ReferenceModel`, which also calibrates and explains.

    Examples
    --------
    >>> scorer = KnnScorer(alpha=0).fit([[0.0, 0.0], [0.0, 2.0]])
    >>> scorer.anomaly_score([[1.0, 0.0]])
    array([0.])
    """

    alpha: AlphaRule | float = Scoring.alpha
    k: int = Scoring.k
    metric: Metric = Scoring.metric
    backend: Backend = Scoring.backend
    _: KW_ONLY
    bands: Bands = Scoring.bands
    density_cap: float | None = Scoring.density_cap
    drop_isolated: bool | Literal["gross"] = Scoring.drop_isolated

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Take normal vectors (N, D) or (N, bands, channels) as the references. `y` is ignored."""
        self.model_ = ReferenceModel([X], Scoring(**self.get_params(deep=False)))
        self.alpha_ = self.model_.alpha
        warn(*self.model_.notes)
        return self

    def anomaly_score(self, X: ArrayLike) -> Floats:
        """The float64 score of each vector. Higher is more anomalous."""
        if not hasattr(self, "model_"):
            raise AsdpoolError("this KnnScorer is not fitted; call fit with normal vectors first")
        return self.model_.score([X])

    def decision_function(self, X: ArrayLike) -> Floats:
        """`anomaly_score`, under the name that a Pipeline passes on. Higher is more anomalous."""
        return self.anomaly_score(X)
