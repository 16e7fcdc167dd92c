"""How fast a pooling is on given clips."""

import math
from time import perf_counter
from typing import NamedTuple

from asdpool.pool.engine import pool_frames
from asdpool.pool.inputs import Run
from asdpool.pool.operators import Pooling
from asdpool.pool.preprocessing import Preprocessing


class Cost(NamedTuple):
    """The time for all the clips, and the rates at which they and their frames are read."""

    seconds: float
    clips_per_second: float
    bytes_per_second: float


def pooling_cost(
    clips: Run,
    pooling: str | Pooling,
    preprocessing: str | Preprocessing = "none",
    band_weights: bool = False,
    seconds: float = 0.2,
) -> Cost:
    """Time one setting alone on clips in memory, with the present threads, without compiling.

    The fastest call counts, of as many as start within `seconds`, and at least one.
    """
    pool_frames(clips[:1], pooling, preprocessing=preprocessing, band_weights=band_weights)
    best, deadline = math.inf, perf_counter() + seconds
    while (start := perf_counter()) < deadline or best == math.inf:
        pool_frames(clips, pooling, preprocessing=preprocessing, band_weights=band_weights)
        best = min(best, perf_counter() - start)
    return Cost(best, len(clips) / best, sum(clip.nbytes for clip in clips) / best)
