"""Scoring a section under any number of recipes, in four steps: pool, draw, fit and score.

A sweep, a trial of a study and `score` all come here. A single setting is a sweep of one.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import group_by
from asdpool.common.errors import AsdpoolError
from asdpool.common.progress import Advance
from asdpool.common.threads import even_slices, thread_map
from asdpool.pipeline.chains import Group, along_chains, chains_of
from asdpool.pipeline.memory import Memory, frame_bytes
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.scoring import Draw, FoldScores, Scores, fit, merge_folds, score
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import Clips, Vectors, pool_sources
from asdpool.pool.inputs import Statistics, aligned_empty
from asdpool.score.neighbours import bounds
from asdpool.score.neighbours.bounds import DistanceCache
from asdpool.score.pooled import Pooled, checked_vectors
from asdpool.score.scorers.base import scorer_of
from asdpool.storage import Cache


@dataclass(frozen=True)
class _PooledSection:
    """A section's vectors under one pooler and, if they are kept, the draws made from them."""

    vectors: Vectors
    draws: dict[tuple[int, Sampling, int], list[Pooled]] | None  # references and tests


@dataclass(frozen=True)
class _Pass:
    """One call of `OpenSection.score`. An outcome is a fold's scores, or why it has none."""

    pooled: Mapping[Pooler, _PooledSection]
    is_sweep: bool
    calibrate: bool
    on_scored: Advance
    outcomes: dict[tuple[Recipe, int], FoldScores | str] = field(default_factory=dict)


class OpenSection:
    """A section of some caches, with what is worth keeping of it as far as `memory` allows.

    That is its verified frames, each clip's statistics, and the latest vectors with their
    distances. Frames that are not kept are read again and checked against the checksums that the
    caches had when they were opened, so they are either the same or an error.
    """

    def __init__(self, caches: Sequence[Cache], section: Section, memory: Memory | None) -> None:
        self.caches, self.section, self._memory = caches, section, memory
        self._admitted: dict[int, bool] = {}
        self._frames: dict[int, Clips] = {}
        self._statistics: list[Statistics] = [{} for _ in caches]

    def score(
        self,
        recipes: Sequence[Recipe],
        *,
        calibrate: bool = False,
        on_pooled: Advance | None = None,
        on_scored: Advance = lambda steps: None,
        on_vectors: Callable[[Vectors], object] = lambda vectors: None,
        buffer: Vectors | None = None,
    ) -> dict[Recipe, Scores]:
        """Every recipe's scores, from one pass over the frames. One that fails stops no other.

        `on_pooled` counts the clips that are read, and `on_scored` the recipes that are done.
        `on_vectors` is shown the first member's vectors. With a flat `buffer`, which passes reuse,
        the vectors are put there and not kept.
        """
        # A user's code may give other results the next time, and so may the approximate search
        # after other settings have used it.
        repeatable = not any(
            recipe.own_code or any(s.backend == "faiss-approx" for s in recipe.scorings)
            for recipe in recipes
        )
        memory = self._memory if repeatable and buffer is None else None
        pooled = self._pool(recipes, memory, on_pooled, buffer)
        on_vectors(pooled[recipes[0].poolers[0]].vectors)
        work, chains = _Pass(pooled, len(recipes) > 1, calibrate, on_scored), chains_of(recipes)
        folds = range(len(self.section.folds))
        for fold in folds:
            along_chains(chains, partial(self._score_group, work, fold))
        if memory:
            for pooler, vectors in pooled.items():
                memory.keep(self, pooler, vectors)
        return {
            recipe: merge_folds(self.section, [work.outcomes[recipe, fold] for fold in folds])
            for recipe in recipes
        }

    def _pool(
        self,
        recipes: Sequence[Recipe],
        memory: Memory | None,
        advance: Advance | None,
        buffer: Vectors | None,
    ) -> dict[Pooler, _PooledSection]:
        """Each pooler's vectors: those that were kept, and the others from one pass."""
        poolers = dict.fromkeys(pooler for recipe in recipes for pooler in recipe.poolers)
        pooled = {p: kept for p in poolers if memory and (kept := memory.take(self, p))}
        due = [pooler for pooler in poolers if pooler not in pooled]
        used = {pooler.source for pooler in due}
        sources = [self._clips(n) if n in used else [] for n in range(len(self.caches))]
        paths = [entry.path for entry in self.section.entries]
        plain = {pooler: pooler for pooler in due}
        for (near, far), group in group_by(due, lambda pooler: (pooler.source, pooler.far)).items():
            if far:  # the difference is one more source
                plain |= {p: replace(p, source=len(sources), far=None) for p in group}
                _check_alike(self.caches[near], self.caches[far[0]])
                sources.append(_Difference(self._clips(near), self._clips(far[0]), far[1]))
        statistics = self._statistics + [{} for _ in sources] if self._memory else None
        vectors = pool_sources(sources, plain.values(), paths, advance, buffer, statistics)
        return pooled | {p: _PooledSection(vectors[plain[p]], {} if memory else None) for p in due}

    def _clips(self, source: int) -> Clips:
        """A cache's frames: in memory if there is room, and else read as they are needed."""
        cache, memory = self.caches[source], self._memory
        if source not in self._admitted:
            size = frame_bytes(cache, self.section)
            self._admitted[source] = memory is not None and memory.admit_frames(size)
        if not self._admitted[source]:
            return cache.view(self.section.positions)
        if source not in self._frames:
            self._frames[source] = _read_frames(cache, self.section.positions)
        return self._frames[source]

    def _score_group(
        self, work: _Pass, fold: int, group: Group, around: tuple[DistanceCache, ...], stretch: int
    ) -> DistanceCache | None:
        """Score recipes of the same vectors. Return their distances if those can bound others."""
        distances = DistanceCache(around, stretch)
        members = [work.pooled[pooler] for pooler in group[0].poolers]
        draws: dict[Sampling, Draw] = {}  # only the latest
        for recipe in sorted(group, key=_sharing_order):
            try:
                if (sampling := recipe.sampling) not in draws:
                    cache = distances if work.is_sweep else None
                    draws = {sampling: self._draw(members, fold, sampling, cache)}
                model, centred = fit(recipe, draws[sampling]), bool(self.section.held_in)
                scores = score(model, draws[sampling], centred=centred, calibrate=work.calibrate)
                work.outcomes[recipe, fold] = scores
            except AsdpoolError as error:
                work.outcomes[recipe, fold] = str(error)
        work.on_scored(len(group) if fold == len(self.section.folds) - 1 else 0)
        return distances if distances.is_anchor else None

    def _draw(
        self,
        members: Sequence[_PooledSection],
        fold: int,
        sampling: Sampling,
        distances: DistanceCache | None,
    ) -> Draw:
        """The fold's tests, and those of its references that `sampling` chooses."""
        entries, whole = self.section.entries, self.section.folds[fold]
        rows = {"reference": whole.references, "test": whole.tests}
        chosen = np.arange(len(entries))[whole.references]
        if is_sampled := sampling != Sampling():
            targets = [entries[row].domain == "target" for row in chosen]
            rows["reference"] = chosen = chosen[sampling.draw(targets)]
        cache = None if is_sampled or len(chosen) < bounds.FEWEST_REFERENCES else distances
        sides, key = [], (fold, sampling, len(members))
        for number, member in enumerate(members):
            draws = {} if member.draws is None else member.draws
            if key not in draws:
                parts = {role: checked_vectors(member.vectors[rows[role]], role) for role in rows}
                draws[key] = [Pooled(parts[r], len(members), cache, (number, r)) for r in rows]
            sides.append(draws[key])
        return Draw([entries[row] for row in chosen.tolist()], *zip(*sides, strict=True))


@dataclass(frozen=True)
class _Difference(Sequence[NDArray[np.floating]]):
    """The near microphone's frames less a share of the far one's, made as they are asked for."""

    near: Clips
    far: Clips
    weight: float

    def __len__(self) -> int:
        return len(self.near)

    def __getitem__(self, clip: Any) -> Any:
        return self.near[clip] - self.weight * np.asarray(self.far[clip], np.float32)


def _check_alike(near: Cache, far: Cache) -> None:
    ours, theirs = (replace(c.provenance, channel="", dtype="float32") for c in (near, far))
    if differences := ours.differences(theirs):
        raise AsdpoolError(
            f"{near.name} and {far.name} must differ only in the channel, but {differences[0]}"
        )


def _sharing_order(recipe: Recipe) -> tuple[str, int]:
    """Recipes of one draw share the work on it, and the widest search serves the narrower ones."""
    return repr(recipe.sampling), -max(scorer_of(s).neighbours(s) for s in recipe.scorings)


def _read_frames(cache: Cache, positions: Sequence[int]) -> Clips:
    """Verified copies of the clips, in one block of memory, which is far quicker to fill."""
    view, made = cache.view(positions), cache.provenance
    lengths = [cache.clips[at].n_frames for at in positions]
    block = aligned_empty((sum(lengths), made.bands, made.channels), made.stored_dtype)
    clips = np.split(block, np.cumsum(lengths)[:-1])

    def read(rows: slice) -> None:
        for row in range(rows.start, rows.stop):
            clips[row][:] = view[row]

    thread_map(read, even_slices(len(clips), len(clips) * (16 << 20) // block.nbytes))
    is_even = len(set(lengths)) == 1
    return cast(Clips, block.reshape(len(clips), *clips[0].shape) if is_even else clips)
