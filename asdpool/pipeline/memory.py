"""What scoring a section takes of memory, and what is kept from one call to the next."""

import gc
import threading
from collections.abc import Hashable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from asdpool.common.threads import thread_count
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.sections import Section
from asdpool.score.neighbours.space import DENSE_REFERENCES
from asdpool.storage import Cache

LIBRARY_BYTES = 200 << 20  # Numba, the kernels and the plots, which load after a bound is set
KEPT_POOLINGS = 8  # for each section
_THREAD_BYTES = 512 << 20  # what sections that are scored together may take for each thread


def frame_bytes(cache: Cache, section: Section) -> int:
    """The size of a section's frames, as they are stored."""
    return sum(cache.clips[at].n_frames for at in section.positions) * cache.provenance.frame_bytes


def vector_bytes(cache: Cache, section: Section) -> int:
    """The size of a section's vectors under one pooling."""
    return 4 * len(section.entries) * cache.provenance.bands * cache.provenance.channels


def product_bytes(cache: Cache, section: Section, recipes: Sequence[Recipe]) -> int:
    """The most that the products between those vectors take."""
    apart = any(scoring.bands == "each" for recipe in recipes for scoring in recipe.scorings)
    pairs = len(section.entries) * min(len(section.entries), DENSE_REFERENCES)
    return 4 * pairs * (cache.provenance.bands if apart else 1)


def working_bytes(caches: Sequence[Cache], section: Section, recipes: Sequence[Recipe]) -> int:
    """What one thread needs beside the vectors: a clip, copies of vectors, and distances."""
    fused = max(len(recipe.members) for recipe in recipes)
    steps = {(s.transform, s.domains, s.scorer) for recipe in recipes for s in recipe.scorings}
    copies = 2 if steps == {("none", "pooled", "knn")} else 8  # the others work in float64
    are_views = not section.held_in and all(r.sampling == Sampling() for r in recipes)
    if are_views and all(s.bands == "concat" for recipe in recipes for s in recipe.scorings):
        copies -= 1  # the references and tests need no copy but the centred one
    sizes = []
    for cache in caches:
        longest = max(cache.clips[at].n_frames for at in section.positions)
        member = copies * vector_bytes(cache, section) + 4 * product_bytes(cache, section, recipes)
        sizes.append(
            fused * member + 3 * 4 * longest * cache.provenance.bands * cache.provenance.channels
        )
    return max(sizes)


def sections_at_once(count: int, section_bytes: int, room: int) -> int:
    """How many of `count` sections to work on together, so that serial steps leave no thread idle.

    A few threads are kept busy by one large section, and gain too little for a second one's memory.
    """
    fitting = min(room, thread_count() * _THREAD_BYTES) // section_bytes
    return max(1, min(fitting, count, thread_count()))


class Memory:
    """The `room`, in bytes, in which open sections keep frames and what they computed from them.

    Frames stay once they are admitted, up to `frame_room`: evicting them in turn would mean
    reading all of them each time. Of the rest, what was used longest ago goes first.
    """

    def __init__(self, room: int, frame_room: int) -> None:
        self._room, self._frame_room = room, frame_room
        self._kept: dict[tuple[Hashable, Hashable], tuple[Any, int]] = {}
        self._lock = threading.Lock()

    @property
    def working_room(self) -> int:
        """What is left even when the most frames have been admitted."""
        return self._room - self._frame_room

    def admit_frames(self, size: int) -> bool:
        """Set `size` bytes aside, if there is room for them."""
        with self._lock:
            if admitted := size <= self._frame_room:
                self._frame_room, self._room = self._frame_room - size, self._room - size
        self.make_room(0)
        return admitted

    def take(self, owner: Hashable, key: Hashable) -> Any:
        """Remove and return what `owner` kept under `key`, or None."""
        with self._lock:
            return self._kept.pop((owner, key), (None, 0))[0]

    def keep(self, owner: Hashable, key: Hashable, value: object) -> None:
        """Keep `value`, in place of the owner's oldest if it has KEPT_POOLINGS already."""
        size = _array_bytes(value)
        with self._lock:
            self._kept[owner, key] = value, size
            for old in [pair for pair in self._kept if pair[0] is owner][:-KEPT_POOLINGS]:
                del self._kept[old]
        self.make_room(0)

    def make_room(self, size: int) -> None:
        """Forget the oldest values until `size` more bytes fit, and admit no frames into those."""
        with self._lock:
            self._frame_room = min(self._frame_room, self._room - size)
            excess = size + sum(held for _, held in self._kept.values()) - self._room
            while excess > 0 and self._kept:
                excess -= self._kept.pop(next(iter(self._kept)))[1]


def _array_bytes(root: object) -> int:
    """The memory of all the arrays that `root` leads to."""
    total, seen, due = 0, set(), [root]
    while due:
        item = due.pop()
        if id(item) in seen or isinstance(item, type | ModuleType | FunctionType):
            continue
        seen.add(id(item))
        if isinstance(item, np.ndarray):
            total += item.nbytes if item.base is None else 0
            due.append(item.base)
        else:
            due += gc.get_referents(item)
    return total
