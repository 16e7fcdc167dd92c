"""Dividing a section's recipes into passes over its frames, so that the vectors fit in memory."""

from collections.abc import Sequence
from typing import NamedTuple

from asdpool.common.threads import thread_count
from asdpool.pipeline.chains import chains_of
from asdpool.pipeline.memory import (
    LIBRARY_BYTES,
    frame_bytes,
    product_bytes,
    vector_bytes,
    working_bytes,
)
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import BLOCK_BYTES
from asdpool.score.neighbours.bounds import FEWEST_VALUES
from asdpool.score.neighbours.space import KEPT_PRODUCTS
from asdpool.storage import Cache

# Without --memory. More settings in a pass save next to nothing, and an interruption loses them.
_SMALL_PASS_BYTES, _SETTINGS_A_PASS = 384 << 20, 128


class Passes(NamedTuple):
    """A section's recipes by pass, and the bytes that the largest pass holds."""

    recipes: list[list[Recipe]]
    vectors: int
    frames: int  # 0 unless they are kept from one pass to the next
    total: int  # with the products that bound other settings'


def plan_passes(
    caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe], room: int, *, frugal: bool
) -> Passes:
    """Passes that fit into `room` bytes. Each has a recipe, however little the room.

    A `frugal` plan takes no more than is useful. A chain stays in one pass if it fits into one.
    """
    room -= overhead(caches, section, recipes)
    vectors, sizes = [vector_bytes(cache, section) for cache in caches], []
    for cache, size in zip(caches, vectors, strict=True):
        is_bounded = cache.provenance.bands * cache.provenance.channels >= FEWEST_VALUES
        products = min(product_bytes(cache, section, recipes), 8 * KEPT_PRODUCTS)
        sizes.append(size + is_bounded * products)

    def held(poolers: set[Pooler], sizes: list[int] = sizes) -> int:
        return sum(sizes[pooler.source] for pooler in poolers)

    largest = max(held(set(recipe.poolers)) for recipe in recipes)
    most = max(_SMALL_PASS_BYTES, _SETTINGS_A_PASS * largest) if frugal else room
    frames = sum(frame_bytes(cache, section) for cache in caches)
    everything = held({pooler for recipe in recipes for pooler in recipe.poolers})
    if everything <= min(room, most) or 2 * frames > room:
        frames = 0
    room = min(room - frames, most)
    passes: list[tuple[list[Recipe], set[Pooler]]] = []
    for chain in chains_of(recipes):
        whole = held({pooler for group in chain for pooler in group[0].poolers}) <= room
        for groups in [chain] if whole else ([group] for group in chain):
            poolers = {pooler for group in groups for pooler in group[0].poolers}
            if not passes or held(passes[-1][1] | poolers) > room:
                passes.append(([], set()))
            passes[-1][0].extend(recipe for group in groups for recipe in group)
            passes[-1][1].update(poolers)
    return Passes(
        recipes=[members for members, _ in passes],
        vectors=max(held(poolers, vectors) for _, poolers in passes),
        frames=frames,
        total=frames + max(held(poolers) for _, poolers in passes),
    )


def overhead(caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe]) -> int:
    """The bytes needed beside a pass: the libraries, each thread's work, and the results."""
    variants = {(p.preprocessing, p.band_weights) for recipe in recipes for p in recipe.poolers}
    blocks = 2 * BLOCK_BYTES if len(variants) > 1 else 0
    results = 8 * len(section.tests) * len(recipes) * (1 + len(section.folds))
    threads = thread_count() * working_bytes(caches, section, recipes)
    return LIBRARY_BYTES + threads + blocks + results
