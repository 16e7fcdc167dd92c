"""Dividing a section's recipes into passes over its frames, so that the vectors fit in memory."""

from collections.abc import Sequence

from asdpool.common.threads import thread_count
from asdpool.pipeline.chains import chains_of
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import BLOCK_BYTES
from asdpool.score.neighbours.space import DENSE_REFERENCES
from asdpool.storage import Cache

_TOUCH_COST = 3  # touching new memory takes about this many times as long as reading cached frames
_SMALL_PASS_BYTES, _SETTINGS_A_PASS = 384 << 20, 21  # fewer leave little work to share
_LIBRARY_BYTES = 200 << 20  # Numba, the kernels and the plots, which load after the budget is set


def plan_passes(
    caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe], room: int, *, frugal: bool
) -> list[list[Recipe]]:
    """Passes whose vectors fit into `room` bytes. Each has a recipe, however little the room.

    A `frugal` plan takes less than the room where reading the frames again costs less than
    touching new memory. A chain stays in one pass if it fits into one.
    """
    room -= overhead(caches, section, recipes)
    if frugal and not any("://" in cache.location for cache in caches):
        frames = sum(
            4 * cache.clips[at].n_frames * cache.provenance.bands * cache.provenance.channels
            for cache in caches
            for at in section.positions
        )
        one = max(pass_bytes(caches, section, [recipe]) for recipe in recipes)
        room = min(room, max(_SMALL_PASS_BYTES, _SETTINGS_A_PASS * one, frames // _TOUCH_COST))
    passes: list[list[Recipe]] = []
    held: set[Pooler] = set()
    sizes = [_vector_bytes(cache, section) for cache in caches]

    def fits(poolers: set[Pooler]) -> bool:
        return sum(sizes[one.source] for one in poolers) <= room

    for chain in chains_of(recipes):
        whole = fits({pooler for group in chain for pooler in group[0].poolers})
        for groups in [chain] if whole else ([group] for group in chain):
            poolers = {pooler for group in groups for pooler in group[0].poolers}
            if not passes or not fits(held | poolers):
                passes.append([])
                held = set()
            passes[-1] += (recipe for group in groups for recipe in group)
            held |= poolers
    return passes


def pass_bytes(caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe]) -> int:
    """The size of these recipes' vectors."""
    poolers = {pooler for recipe in recipes for pooler in recipe.poolers}
    return sum(_vector_bytes(caches[pooler.source], section) for pooler in poolers)


def overhead(caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe]) -> int:
    """The bytes needed beside a pass's vectors: each thread's clip, copies and distances."""
    fused = max(len(recipe.members) for recipe in recipes)
    plain = {("none", "pooled", "knn")}
    steps = {(s.transform, s.domains, s.scorer) for recipe in recipes for s in recipe.scorings}
    copies, per_thread = 2 if steps == plain else 8, 0  # the others work on copies in float64
    for cache in caches:
        frame = cache.provenance
        longest = max(cache.clips[at].n_frames for at in section.positions)
        apart = any(one.bands == "each" for recipe in recipes for one in recipe.scorings)
        pairs = len(section.entries) * min(len(section.entries), DENSE_REFERENCES)
        matrices = 24 * pairs * (frame.bands if apart else 1)
        scoring = fused * (copies * _vector_bytes(cache, section) + matrices)
        per_thread = max(per_thread, scoring + 3 * 4 * longest * frame.bands * frame.channels)
    variants = {(m.preprocessing, m.band_weights) for recipe in recipes for m in recipe.poolers}
    blocks = 2 * BLOCK_BYTES if len(variants) > 1 else 0
    results = 8 * len(section.tests) * len(recipes) * (1 + len(section.folds))
    return _LIBRARY_BYTES + thread_count() * per_thread + blocks + results


def _vector_bytes(cache: Cache, section: Section) -> int:
    return 4 * len(section.entries) * cache.provenance.bands * cache.provenance.channels
