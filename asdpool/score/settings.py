"""The settings of the scoring stage, and the scorers that it can choose from."""

from dataclasses import dataclass
from typing import Literal, get_args

from asdpool.common.settings import SWITCH, Choice, declared, setting
from asdpool.common.specs import Method, Registry, Spec

AlphaRule = Literal["varmin", "closed-form"]
Metric = Literal["euclidean", "cosine"]
Bands = Literal["concat", "mean", "each"]
Backend = Literal["auto", "dense", "faiss", "faiss-approx"]

MAX_ALPHA = 100

# A built-in scorer is given by its import path, so that reading settings does not load NumPy.
SCORERS = Registry("scorer", {"knn": Method({}, "asdpool.score.knn:Knn")})


class ScorerSpec(Spec):
    """A scorer with a value for each of its parameters."""

    _registry, _noun = SCORERS, "scorer"


@dataclass(frozen=True)
class Scoring:
    """How vectors become scores. The defaults are the paper's.

    Each field is the option of the same name in ``asdpool score --help``.

    Examples
    --------
    >>> Scoring(alpha=1, bands="each").alpha
    1.0
    """

    alpha: AlphaRule | float = setting(
        "varmin",
        "A",
        "The weight of the density: varmin, closed-form or a number. 0 is the plain nearest "
        "neighbour.",
        Choice(
            f"varmin, closed-form or a number from 0 to {MAX_ALPHA}",
            get_args(AlphaRule),
            lambda alpha: abs(alpha) if 0 <= alpha <= MAX_ALPHA else None,
        ),
    )
    k: int = setting(
        1,
        "K",
        "Neighbours over which a reference's density is taken.",
        Choice(
            "a whole number of 1 or more", (), lambda k: int(k) if k >= 1 and k % 1 == 0 else None
        ),
    )
    metric: Metric = setting(
        "euclidean", "NAME", "euclidean or cosine.", Choice.of(*get_args(Metric))
    )
    bands: Bands = setting(
        "concat",
        "MODE",
        "concat joins the bands, mean averages them, and each scores them apart.",
        Choice.of(*get_args(Bands)),
    )
    density_cap: float | None = setting(
        None,
        "Q",
        "Cap the references' radii at this quantile, or none.",
        Choice("a quantile such as 0.9, or none", (None,), lambda q: q if 0 < q <= 1 else None),
    )
    drop_isolated: bool = setting(
        False, "yes|no", "Leave out references that lie far from all others.", SWITCH
    )
    backend: Backend = setting(
        "auto",
        "NAME",
        "auto, dense, faiss, or the inexact faiss-approx.",
        Choice.of(*get_args(Backend)),
    )
    scorer: str = setting(
        "knn",
        "SPEC",
        "knn, the paper's, or one that you registered.",
        lambda text: str(ScorerSpec.parse(text)),
    )

    def __post_init__(self) -> None:
        for name, own in _SETTINGS.items():
            object.__setattr__(self, name, own.checked(name, getattr(self, name)))


_SETTINGS = declared(Scoring)

ROBUST = Scoring(alpha=0.5, bands="each", density_cap=0.9, drop_isolated=True)
"""The scoring half of preset ``robust``, whose poolings are mean and max, fused."""
