"""The array types of scoring, and the sample that stands for a very large set."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.floating[Any]]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

SAMPLE = 4096


def sample(items: Ints, most: int = SAMPLE) -> Ints:
    """All `items`, or a seeded sample of `most` of them, in order."""
    if len(items) <= most:
        return items
    return items[np.sort(np.random.default_rng(0).choice(len(items), most, replace=False))]
