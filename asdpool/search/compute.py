"""One section under many recipes: the sweep's task, here or on a Dask worker."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.progress import Advance
from asdpool.common.threads import thread_count, thread_map
from asdpool.experiment.engine import (
    BLOCK_BYTES,
    Member,
    Recipe,
    Vectors,
    fit_caveats,
    merge_folds,
    pool_section,
    rows_of,
)
from asdpool.experiment.sections import Section
from asdpool.score import Scoring, score_grid
from asdpool.storage import Cache

_LIBRARY_BYTES = 200 << 20  # Numba, the kernels and the plots, which load after the budget is set
_DENSE_REFERENCES = 8192  # beyond this the scorer holds no matrix of all pairs


@dataclass(frozen=True)
class Scores:
    """A recipe's scores for a section's test clips, or the reason why it has none."""

    values: NDArray[np.float64]
    alpha: float
    failure: str = ""
    caveats: str = ""  # one on each line


Group = tuple[tuple[Member, ...], list[Scoring]]  # scorings that share their distances


def plan_passes(
    caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe], room: int
) -> list[list[Group]]:
    """Divide the recipes into passes over the frames whose vectors fit into `room` bytes.

    A pass has at least one set of members, however little room there is.
    """
    groups: dict[tuple[Member, ...], list[Scoring]] = {}
    for recipe in recipes:
        groups.setdefault(recipe.members, []).append(recipe.scoring)
    sizes = [_vector_bytes(cache, section) for cache in caches]
    room -= overhead(caches, section, recipes)
    passes: list[list[Group]] = []
    held: set[Member] = set()
    for members, scorings in groups.items():
        if not passes or sum(sizes[member.source] for member in held.union(members)) > room:
            passes.append([])
            held = set()
        passes[-1].append((members, scorings))
        held.update(members)
    return passes


def overhead(caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe]) -> int:
    """The bytes needed beside a pass's vectors: each thread's clip, copies and distances."""
    fused = max(len(recipe.members) for recipe in recipes)
    per_thread = 0
    for cache in caches:
        frame = cache.provenance
        longest = max(cache.clips[at].n_frames for at in section.positions)
        apart = any(recipe.scoring.bands == "each" for recipe in recipes)
        pairs = len(section.entries) * min(len(section.entries), _DENSE_REFERENCES)
        matrices = 8 * pairs * (frame.bands if apart else 1)
        scoring = fused * (2 * _vector_bytes(cache, section) + matrices)
        per_thread = max(per_thread, scoring + 3 * 4 * longest * frame.bands * frame.channels)
    variants = {(m.preprocessing, m.band_weights) for recipe in recipes for m in recipe.members}
    blocks = 2 * BLOCK_BYTES if len(variants) > 1 else 0
    results = 8 * len(section.tests) * len(recipes)
    return _LIBRARY_BYTES + thread_count() * per_thread + blocks + results


def sweep_section(
    caches: Sequence[Cache],
    section: Section,
    recipes: Sequence[Recipe],
    room: int,
    advance: Advance,
) -> Iterator[dict[Recipe, Scores]]:
    """Yield the scores of each pass over the section's frames. `advance` counts recipes."""
    for groups in plan_passes(caches, section, recipes, room):
        yield _run_pass(caches, section, groups, advance)


def _run_pass(
    caches: Sequence[Cache], section: Section, groups: Sequence[Group], advance: Advance
) -> dict[Recipe, Scores]:
    vectors = pool_section(caches, section, (one for members, _ in groups for one in members))

    def score_group(group: Group) -> list[Scores]:
        scored = _score(section, vectors, *group)
        advance(len(scored))
        return scored

    return {
        Recipe(members, scoring): scores
        for (members, scorings), scored in zip(groups, thread_map(score_group, groups), strict=True)
        for scoring, scores in zip(scorings, scored, strict=True)
    }


def _score(
    section: Section,
    vectors: dict[Member, Vectors],
    members: tuple[Member, ...],
    scorings: list[Scoring],
) -> list[Scores]:
    try:
        folds = [
            score_grid(
                rows_of(vectors, members, fold.references),
                rows_of(vectors, members, fold.tests),
                scorings,
            )
            for fold in section.folds
        ]
    except AsdpoolError as error:
        # One impossible setting, such as a K beyond the references, must not end the search.
        if len(scorings) > 1:
            return [_score(section, vectors, members, [one])[0] for one in scorings]
        return [Scores(np.full(len(section.tests), np.nan), np.nan, str(error))]
    return [
        Scores(
            merge_folds(section, [one.scores for one in own], [one.centre for one in own]),
            float(np.mean([one.alpha for one in own])),
            caveats="\n".join(
                dict.fromkeys(
                    caveat
                    for fold, one in zip(section.folds, own, strict=True)
                    for caveat in fit_caveats(section, fold, one.notes, one.dominant)
                )
            ),
        )
        for own in zip(*folds, strict=True)
    ]


def _vector_bytes(cache: Cache, section: Section) -> int:
    return 4 * len(section.entries) * cache.provenance.bands * cache.provenance.channels
