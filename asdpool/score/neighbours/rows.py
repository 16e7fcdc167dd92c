"""Vectors as the compiled search reads them: each as ``(vector * factor - origin) * scale``."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from asdpool.score.arrays import Vectors

BLOCK = 128  # values summed in the rows' own precision, before their sum is added in float64
LARGEST_NORM = 2.0**80  # leaves room for FAISS's weights in float32
TASK_VALUES = 1 << 20  # a thread is worth starting for about this many values


class Rows(NamedTuple):
    """The last three fields have one type, and the arithmetic is float32 if all four are."""

    vectors: Vectors  # (N, D)
    factors: Vectors  # (N,): 1, or under the cosine metric the inverse length
    origin: Vectors  # (D,)
    scale: np.floating[Any]

    def part(self, block: slice) -> "Rows":
        """Some of the rows, ready for a kernel."""
        return Rows(read_only(self.vectors[block]), self.factors[block], self.origin, self.scale)


def read_only(vectors: Vectors) -> Vectors:
    """Numba compiles for writable and read-only arrays apart, so it gets only one kind."""
    view = vectors.view()
    view.flags.writeable = False
    return view


@lru_cache(maxsize=8)
def probe(size: int, dtype: DTypeLike) -> Vectors:
    """A fixed unit vector in general position. Copies have equal products with it."""
    direction = np.sin(np.arange(1.0, size + 1) ** 2)
    return np.asarray(direction / math.sqrt(np.square(direction).sum()), dtype)
