"""From a section's cached frames to its scores, for one setting or for thousands."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.progress import Advance
from asdpool.experiment.sections import Fold, Rows, Section
from asdpool.experiment.settings import Settings
from asdpool.pool import Pooling, Preprocessing, pool_many
from asdpool.score import Scoring
from asdpool.storage import Cache

BLOCK_BYTES = 64 << 20

Vectors = NDArray[np.float32]  # (clips, bands, channels)


@dataclass(frozen=True)
class Member:
    """One way to make a vector of a clip: which of the fused encoders, and how it is pooled."""

    source: int
    pooling: Pooling
    preprocessing: Preprocessing
    band_weights: bool


@dataclass(frozen=True)
class Recipe:
    """The computation that a setting stands for. Equivalent settings have equal recipes."""

    members: tuple[Member, ...]
    scoring: Scoring

    @classmethod
    def of(cls, settings: Sequence[Settings]) -> "Recipe":
        """The recipe of one `Settings` for each fused encoder. They are scored as the first."""
        members = (
            Member(source, pooling.simplest(), own.preprocessing, own.band_weights)
            for source, own in enumerate(settings)
            for pooling in own.pool
        )
        return cls(tuple(members), settings[0].scoring)


def pool_members(
    sources: Sequence[Sequence[NDArray[np.floating]]],
    members: Iterable[Member],
    names: Sequence[str],
    advance: Advance | None = None,
) -> dict[Member, Vectors]:
    """Every member's vectors, with each source's clips fetched once."""
    vectors: dict[Member, Vectors] = {}
    members = list(dict.fromkeys(members))
    for source, clips in enumerate(sources):
        groups: dict[tuple[Preprocessing, bool], list[Member]] = {}
        for member in members:
            if member.source == source:
                groups.setdefault((member.preprocessing, member.band_weights), []).append(member)
        # One group streams the clips itself. Several share a block of them at a time.
        blocks = [(slice(None), clips)] if len(groups) <= 1 else _blocks(clips, len(members))
        for rows, block in blocks:
            for number, ((preprocessing, band_weights), group) in enumerate(groups.items()):
                pooled = pool_many(
                    block,
                    [member.pooling for member in group],
                    preprocessing=preprocessing,
                    band_weights=band_weights,
                    names=names[rows],
                    advance=None if number else advance,
                )
                for member, piece in zip(group, pooled, strict=True):
                    if len(piece) == len(clips):
                        vectors[member] = piece
                        continue
                    if member not in vectors:
                        vectors[member] = np.empty((len(clips), *piece.shape[1:]), np.float32)
                    vectors[member][rows] = piece
    return vectors


def _blocks(
    clips: Sequence[NDArray[np.floating]], members: int
) -> Iterator[tuple[slice, Sequence[NDArray[np.floating]]]]:
    block: list[NDArray[np.floating]] = []
    size = 0
    for stop in range(1, len(clips) + 1):
        block.append(clip := clips[stop - 1])
        size += clip.nbytes + 4 * members * clip[0].size
        if size >= BLOCK_BYTES or stop == len(clips):
            yield slice(stop - len(block), stop), block
            block, size = [], 0


def pool_section(
    caches: Sequence[Cache],
    section: Section,
    members: Iterable[Member],
    advance: Advance | None = None,
) -> dict[Member, Vectors]:
    """The vectors of a section's rows."""
    views = [cache.view(section.positions) for cache in caches]
    return pool_members(views, members, [entry.path for entry in section.entries], advance)


def rows_of(
    vectors: Mapping[Member, Vectors], members: Sequence[Member], rows: Rows = slice(None)
) -> list[Vectors]:
    """Some rows of each member's vectors, as the scorer takes them."""
    return [vectors[member][rows] for member in members]


def merge_folds(
    section: Section, scores: Sequence[NDArray[np.float64]], centres: Sequence[float]
) -> NDArray[np.float64]:
    """One score for each test clip.

    Each fold has its own alpha, which shifts all its scores. So folds are first aligned on the
    median score of their own references.
    """
    level = float(np.mean(centres))
    return section.merge([fold - (own - level) for fold, own in zip(scores, centres, strict=True)])


def fit_caveats(
    section: Section, fold: Fold, notes: Sequence[str], dominant: tuple[int, float] | None
) -> list[str]:
    """The scorer's notes on one fold, and the name of a reference that dominates it."""
    if dominant is None:
        return list(notes)
    row = np.arange(len(section.entries))[fold.references][dominant[0]]
    return [
        *notes,
        f"the reference {section.entries[row].path} dominates the scores, which can hide every "
        "fault; listen to it and remove it if it is bad, or use preset robust",
    ]


def in_section(section: Section, error: AsdpoolError) -> AsdpoolError:
    """The scorer's error, with the section that it is about."""
    return AsdpoolError(f"{section.name}: {error}")
