"""The settings of the scoring stage."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

from asdpool.common.errors import AsdpoolError

AlphaRule = Literal["varmin", "closed-form"]
Metric = Literal["euclidean", "cosine"]
Bands = Literal["concat", "mean", "each"]
Backend = Literal["auto", "dense", "faiss", "faiss-approx"]

MAX_ALPHA = 100


@dataclass(frozen=True)
class Scoring:
    """How vectors become scores. The defaults are the paper's.

    Parameters
    ----------
    alpha
        The weight of the density: a rule that fits it, or a number. 0 is the plain nearest
        neighbour.
    k
        The neighbours over which a reference's density is taken.
    metric
        Euclidean distance, or cosine distance ``1 - cos``.
    bands
        Concatenate the bands, average them, or score each apart and average the scores.
    density_cap
        A quantile in (0, 1] at which the references' radii are capped.
    drop_isolated
        Leave out references that lie far from every other recording.
    backend
        How neighbours are found. All but ``faiss-approx`` give the same scores.
    """

    alpha: AlphaRule | float = "varmin"
    k: int = 1
    metric: Metric = "euclidean"
    bands: Bands = "concat"
    density_cap: float | None = None
    drop_isolated: bool = False
    backend: Backend = "auto"

    def __post_init__(self) -> None:
        for name, choices in (("metric", Metric), ("bands", Bands), ("backend", Backend)):
            if not _is_one_of(getattr(self, name), choices):
                raise self._refusal(name, f"one of {', '.join(get_args(choices))}")
        if not _is_one_of(self.alpha, AlphaRule):
            if not (_is_number(self.alpha) and 0 <= float(self.alpha) <= MAX_ALPHA):
                raise self._refusal(
                    "alpha", f"varmin, closed-form or a number from 0 to {MAX_ALPHA}"
                )
            object.__setattr__(self, "alpha", abs(float(self.alpha)))
        if not (_is_number(self.k, Integral) and self.k >= 1):
            raise self._refusal("k", "a whole number of 1 or more")
        object.__setattr__(self, "k", int(self.k))
        if self.density_cap is not None:
            if not (_is_number(self.density_cap) and 0 < self.density_cap <= 1):
                raise self._refusal("density_cap", "a quantile above 0 and at most 1")
            object.__setattr__(self, "density_cap", float(self.density_cap))
        if self.drop_isolated not in (True, False):
            raise self._refusal("drop_isolated", "true or false")
        object.__setattr__(self, "drop_isolated", bool(self.drop_isolated))

    def _refusal(self, name: str, expected: str) -> AsdpoolError:
        return AsdpoolError(f"{name} must be {expected}, not {getattr(self, name)!r}")


def _is_one_of(value: object, choices: object) -> bool:
    return isinstance(value, str) and value in get_args(choices)


def _is_number(value: object, kind: type = Real) -> bool:
    return isinstance(value, kind) and not isinstance(value, bool)


ROBUST = Scoring(alpha=0.5, bands="each", density_cap=0.9, drop_isolated=True)
"""The scoring half of preset ``robust``, whose poolings are mean and max, fused."""
