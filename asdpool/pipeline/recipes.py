"""The computation that a setting stands for. Equivalent settings have equal recipes."""

from collections.abc import Sequence
from dataclasses import dataclass

from asdpool.pipeline.settings import Settings
from asdpool.pool import Pooling, Preprocessing
from asdpool.score import Scoring


@dataclass(frozen=True)
class Pooler:
    """How a member makes one vector of a clip. `source` says which encoder's frames it takes."""

    source: int
    pooling: Pooling
    preprocessing: Preprocessing
    band_weights: bool


@dataclass(frozen=True)
class Member:
    """One way from a clip's frames to a score."""

    pooler: Pooler
    scoring: Scoring


@dataclass(frozen=True)
class Recipe:
    """The members whose scores are fused into one."""

    members: tuple[Member, ...]

    @classmethod
    def of(cls, settings: Sequence[Settings]) -> "Recipe":
        """The recipe for one `Settings` per source."""
        members = (
            Member(Pooler(source, one.simplest(), own.preprocessing, own.band_weights), own.scoring)
            for source, own in enumerate(settings)
            for one in own.pool
        )
        return cls(tuple(members))

    @property
    def poolers(self) -> tuple[Pooler, ...]:
        return tuple(member.pooler for member in self.members)

    @property
    def scorings(self) -> list[Scoring]:
        return [member.scoring for member in self.members]
