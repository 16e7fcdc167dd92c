"""The computation that a setting stands for. Equivalent settings have equal recipes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.specs import Spec
from asdpool.pipeline.presets import EncoderKey
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.settings import Settings, parse_members
from asdpool.pool import Pooling, Preprocessing
from asdpool.score import ReferenceModel, Scoring
from asdpool.score.pooled import Members
from asdpool.score.settings import FusionRule


@dataclass(frozen=True)
class Pooler:
    """How a member makes one vector of a clip. `source` says which encoder's frames it takes.

    `far` is another source and a weight, if that share of its frames is subtracted first.
    """

    source: int
    pooling: Pooling
    preprocessing: Preprocessing
    band_weights: bool
    far: tuple[int, float] | None = None

    def __post_init__(self) -> None:
        self.pooling.check_band_weights(self.band_weights)


@dataclass(frozen=True)
class Member:
    """One way from a clip's frames to a score."""

    pooler: Pooler
    scoring: Scoring
    weight: float = 1.0


@dataclass(frozen=True)
class Recipe:
    """The members whose scores are fused into one."""

    members: tuple[Member, ...]
    fusion: FusionRule
    sampling: Sampling

    @classmethod
    def of(
        cls,
        settings: Sequence[Settings],
        sources: Sequence[EncoderKey],
        *,
        allow_empty: bool = False,
    ) -> "Recipe":
        """The recipe for one `Settings` per source. The first gives the fusion and the sampling."""
        members = []
        for source, base in enumerate(settings):
            for fields in parse_members(base.members) or [{}]:
                if sources[source].is_chosen_by(fields):
                    members += _members(source, sources, base.replaced(fields), fields)
        if not members and not allow_empty:
            if any(base.far_weight is not None for base in settings):
                raise AsdpoolError(
                    "far_weight needs two caches of one encoder, extracted with --channel 0 and "
                    "with --channel 1; or extract one with --channel near-far"
                )
            raise AsdpoolError(f"no member takes the frames of {sources[0]}")
        fusion = settings[0].fusion if len(members) > 1 else "max"
        return cls(tuple(members), fusion, settings[0].sampling.simplest())

    @property
    def poolers(self) -> tuple[Pooler, ...]:
        return tuple(member.pooler for member in self.members)

    @property
    def scorings(self) -> list[Scoring]:
        return [member.scoring for member in self.members]

    @property
    def own_code(self) -> list[Spec]:
        """The operators, transforms and scorers that a user registered."""
        specs = (spec for m in self.members for spec in (m.pooler.pooling, *m.scoring.specs))
        return [spec for spec in specs if not spec.is_built_in]

    def fit(self, vectors: Members, **references: Any) -> ReferenceModel:
        """The model of each member's vectors. `references` says what is known about each row."""
        weights = [member.weight for member in self.members]
        return ReferenceModel(
            vectors, self.scorings, fusion=self.fusion, weights=weights, **references
        )


def _members(
    source: int, sources: Sequence[EncoderKey], settings: Settings, fields: Mapping[str, Any]
) -> list[Member]:
    far = None
    if settings.far_weight is not None:
        near, plain = sources[source], [key[:3] for key in sources]
        if near.channel != "0" or (near.name, near.layer, "1") not in plain:
            return []
        far = plain.index((near.name, near.layer, "1")), settings.far_weight
    variant = settings.preprocessing, settings.band_weights, far
    poolers = (Pooler(source, pooling.simplest(), *variant) for pooling in settings.pool)
    scoring = settings.scoring.simplest()
    return [Member(pooler, scoring, fields.get("weight", 1.0)) for pooler in poolers]
