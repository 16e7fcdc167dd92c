"""The settings of the scoring stage, and the scorers that it can choose from."""

from dataclasses import dataclass, replace
from typing import Literal, get_args

from asdpool.common.settings import Choice, declared, setting
from asdpool.common.specs import Method, Parameter, Registry, Spec

AlphaRule = Literal["varmin", "closed-form"]
Metric = Literal["euclidean", "cosine"]
Bands = Literal["concat", "mean", "each"]
Backend = Literal["auto", "dense", "faiss", "faiss-approx"]
Normalisation = Literal["log", "ratio", "difference"]
BandFusion = Literal["rms", "mean"]
FusionRule = Literal["max", "mean", "rms", "min", "sd-mean", "raw-max", "raw-mean", "raw-min"]

FUSION = Choice.of(*get_args(FusionRule))
MAX_ALPHA = 100

KNN_SETTINGS = ("alpha", "k", "density_cap", "normalisation")  # no other built-in scorer's


def _built_in(path: str, **parameters: Parameter) -> Method:
    """Code is given by its import path, so that reading settings does not load NumPy."""
    return Method(parameters, f"asdpool.score.scorers.{path}")


def _count(default: int) -> Parameter:
    return Parameter(default, minimum=1, whole=True)


_SEED = Parameter(0, minimum=0, maximum=2**32 - 1, whole=True)
SCORERS = Registry(
    "scorer",
    {
        "knn": _built_in("knn:Knn"),
        "mean-knn": _built_in("knn:MeanKnn", k=_count(4)),
        "lof": _built_in("knn:Lof", k=_count(4)),
        "mahalanobis": _built_in("models:Mahalanobis", shrinkage=Parameter(None, 0, 1)),
        "gmm": _built_in(
            "models:Gmm", components=_count(2), reg=Parameter(1e-6, 0, exclusive=True), seed=_SEED
        ),
        "kmeans": _built_in("models:KMeans", clusters=_count(16), seed=_SEED),
        "pca-residual": _built_in("models:PcaResidual", components=_count(32)),
    },
)
TRANSFORMS = Registry(
    "transform",
    {
        "none": Method({}),
        "standardise": _built_in("transforms:standardise"),
        "pca": _built_in("transforms:pca", components=_count(32)),
        "whiten": _built_in("transforms:whiten", components=_count(32)),
    },
)
DOMAIN_METHODS = Registry(
    "domain method",
    {
        "pooled": Method({}),
        "smote": _built_in(
            "domains:Smote", ratio=Parameter(0.2, 0, 1, exclusive=True), k=_count(2), seed=_SEED
        ),
        "memmixup": _built_in("domains:MemMixup", weight=Parameter(0.9, 0, 1), k=_count(100)),
        "apart": _built_in("domains:Apart"),
    },
)


class ScorerSpec(Spec):
    registry, _noun = SCORERS, "scorer"


class TransformSpec(Spec):
    registry, _noun = TRANSFORMS, "transform"


class DomainsSpec(Spec):
    registry, _noun = DOMAIN_METHODS, "domains"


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
        Choice.whole(1),
    )
    metric: Metric = setting(
        "euclidean", "NAME", "euclidean or cosine.", Choice.of(*get_args(Metric))
    )
    bands: Bands = setting(
        "concat",
        "MODE",
        "concat joins the bands, mean averages their vectors, and each scores them apart.",
        Choice.of(*get_args(Bands)),
    )
    density_cap: float | None = setting(
        None,
        "Q",
        "Cap the references' radii at this quantile, or none.",
        Choice("a quantile such as 0.9, or none", (None,), lambda q: q if 0 < q <= 1 else None),
    )
    drop_isolated: bool | Literal["gross"] = setting(
        False,
        "yes|no|gross",
        "Leave out references that lie far from all others; gross only those that are dead or "
        "decide the scores.",
        Choice("yes, no or gross", (True, False, "gross")),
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
        "knn (the paper's), mean-knn:k=4, lof:k=4, mahalanobis, gmm:components=2, "
        "kmeans:clusters=16 or pca-residual:components=32.",
        ScorerSpec,
    )
    transform: str = setting(
        "none",
        "SPEC",
        "none, standardise, pca:components=32 or whiten:components=32.",
        TransformSpec,
    )
    domains: str = setting(
        "pooled",
        "SPEC",
        "What to do about few target references: pooled (nothing), smote, memmixup or apart.",
        DomainsSpec,
    )
    normalisation: Normalisation = setting(
        "log",
        "FORM",
        "How knn sets a distance d against a radius r: log (log d - alpha log r), ratio "
        "(d / r^alpha) or difference (d - alpha r).",
        Choice.of(*get_args(Normalisation)),
    )
    band_fusion: BandFusion = setting(
        "rms",
        "RULE",
        "How the scores of bands=each become one: rms, or their plain mean.",
        Choice.of(*get_args(BandFusion)),
    )

    def __post_init__(self) -> None:
        for name, declaration in _SETTINGS.items():
            object.__setattr__(self, name, declaration.checked(name, getattr(self, name)))

    @property
    def specs(self) -> list[Spec]:
        """The transform, the domain method and the scorer, in the order in which they apply."""
        return [
            TransformSpec.parse(self.transform),
            DomainsSpec.parse(self.domains),
            ScorerSpec.parse(self.scorer),
        ]

    @property
    def ignored(self) -> tuple[str, ...]:
        """The settings that make no difference under this scorer and these bands."""
        name = self.scorer.partition(":")[0]
        unused = KNN_SETTINGS if name != "knn" and name in SCORERS.built_in else ()
        return unused if self.bands == "each" else (*unused, "band_fusion")

    def simplest(self) -> "Scoring":
        """The same scoring with the ignored settings at their defaults."""
        defaults = {name: _SETTINGS[name].default for name in self.ignored}
        is_simplest = all(getattr(self, name) == value for name, value in defaults.items())
        return self if is_simplest else replace(self, **defaults)


_SETTINGS = declared(Scoring)

ROBUST = Scoring(alpha=0.5, bands="each", density_cap=0.9, drop_isolated=True)
"""The scoring half of preset ``robust``, whose poolings are mean and max, fused."""
