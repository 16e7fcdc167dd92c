"""Global weighted ranking pooling (GWRP)."""

import numpy as np

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles, Floats
from asdpool.pool.kernels.lanes import building_block, store
from asdpool.pool.kernels.sorting import sort_descending
from asdpool.pool.kernels.tiles import (
    ALL_FINITE,
    TILE,
    Clips,
    Output,
    gather,
    new_tile,
    open_clip,
    place,
    weighted_sum,
)

NEGLIGIBLE = 2.0**-40  # all the ranks from this weight on carry less than it together


@building_block
def _rank_weights(r: float, length: int, weights: Floats, start: int) -> int:
    """Write r^t over their sum from ``weights[start]`` on, and return how many of them matter."""
    count, whole, weight = 0, 0.0, 1.0
    while count < length and weight > NEGLIGIBLE:
        count, whole, weight = count + 1, whole + weight, weight * r
    weight = 1 / whole
    for t in range(count):
        weights[start + t] = weight
        weight *= r
    return count


@kernel()
def gwrp(clips: Clips, rs: Doubles, target: Output) -> int:
    """GWRP(X; r) = sum_t(r^(t-1) x_(t)) / sum_t(r^(t-1)), x_(t) being a column's t-th largest."""
    tile = new_tile(clips.longest + 1)
    weights = np.empty(len(rs) * clips.longest, np.float32)
    counts = np.empty(len(rs), np.int64)
    for clip in range(len(clips.starts) - 1):
        frames, following, length = open_clip(clips, clip)
        for setting in range(len(rs)):
            counts[setting] = _rank_weights(rs[setting], length, weights, setting * length)
        for column in range(0, clips.width, TILE):
            if not gather(frames, length, clips.width, column, tile):
                return clip
            sort_descending(tile, length, following, column * length)
            for setting in range(len(rs)):
                index = place(target, setting, clip, column)
                vector = weighted_sum(tile, weights, setting * length, counts[setting])
                store(target.vectors, index, vector)
    return ALL_FINITE
