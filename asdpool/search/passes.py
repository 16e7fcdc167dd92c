"""Dividing a section's recipes into passes over its frames, so that the vectors fit in memory."""

from collections.abc import Sequence

from asdpool.common.threads import thread_count
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pipeline.scoring import sharing_vectors
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import BLOCK_BYTES
from asdpool.score.space import DENSE_REFERENCES
from asdpool.storage import Cache

_LIBRARY_BYTES = 200 << 20  # Numba, the kernels and the plots, which load after the budget is set


def plan_passes(
    caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe], room: int
) -> list[list[Recipe]]:
    """Passes whose vectors fit into `room` bytes. Each has a recipe, however little the room."""
    sizes = [_vector_bytes(cache, section) for cache in caches]
    room -= overhead(caches, section, recipes)
    passes: list[list[Recipe]] = []
    held: set[Pooler] = set()
    for group in sharing_vectors(recipes):
        if not passes or sum(sizes[one.source] for one in held.union(group[0].poolers)) > room:
            passes.append([])
            held = set()
        passes[-1] += group
        held.update(group[0].poolers)
    return passes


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
        matrices = 8 * pairs * (frame.bands if apart else 1)
        scoring = fused * (copies * _vector_bytes(cache, section) + matrices)
        per_thread = max(per_thread, scoring + 3 * 4 * longest * frame.bands * frame.channels)
    variants = {(m.preprocessing, m.band_weights) for recipe in recipes for m in recipe.poolers}
    blocks = 2 * BLOCK_BYTES if len(variants) > 1 else 0
    results = 8 * len(section.tests) * len(recipes) * (1 + len(section.folds))
    return _LIBRARY_BYTES + thread_count() * per_thread + blocks + results


def _vector_bytes(cache: Cache, section: Section) -> int:
    return 4 * len(section.entries) * cache.provenance.bands * cache.provenance.channels
