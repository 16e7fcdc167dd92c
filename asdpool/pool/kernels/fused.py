"""One setting with all its steps done clip by clip, while the clip is in the cache."""

import numpy as np

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles
from asdpool.pool.kernels.elementary import SMALLEST_NORMAL
from asdpool.pool.kernels.gem import HEADROOM, store_root
from asdpool.pool.kernels.lanes import LANES, load, maximum, store
from asdpool.pool.kernels.rdp import frame_weights, log_emphasis, squared_deviations
from asdpool.pool.kernels.rows import sum_by_rows
from asdpool.pool.kernels.summary import summarise
from asdpool.pool.kernels.tiles import ALL_FINITE, TILE, Clips, Output, place


@kernel()
def pool_alone(clips: Clips, gamma: Doubles | None, p: Doubles | None, target: Output) -> bool:
    """RDP, GeM by products, or both. Gives up, with False, on a clip that needs more care."""
    width = clips.width
    shifts, tops = np.empty(width, np.float32), np.empty(width, np.float32)
    sums, inverses = np.empty(width, np.float32), np.empty(width, np.float32)
    emphasis = np.empty(clips.longest, np.float64)
    weights = np.empty(clips.longest, np.float32)
    for t in range(clips.longest):
        weights[t] = 1.0
    starts = np.empty(2, np.int64)
    for clip in range(len(clips.starts) - 1):
        starts[0], starts[1] = 0, clips.starts[clip + 1] - clips.starts[clip]
        one = Clips(clips.addresses[clip:], starts, clips.longest, width, clips.like)
        if summarise(one, shifts, sums, tops) != ALL_FINITE:
            return False
        if gamma is not None:
            if not squared_deviations(one, shifts, emphasis):
                return False
            log_emphasis(starts, emphasis)
            weights = frame_weights(starts, emphasis, gamma)
        if p is None:
            vector = target.vectors[target.rows[0], target.first + clip]
            sum_by_rows(one, weights, None, 1, False, vector)
        else:
            for column in range(0, width, LANES):
                top = maximum(load(tops, column, LANES), 0.0)
                store(tops, column, top)
                store(inverses, column, 1.0 / maximum(top, SMALLEST_NORMAL))
            sum_by_rows(one, weights, inverses, int(p[0]), gamma is None, sums)
            unit = 1 / (HEADROOM * (starts[1] if gamma is None else 1))
            for column in range(0, width, TILE):
                index = place(target, 0, clip, column)
                store_root(sums, column, unit, p[0], tops[column:], target, index)
    return True
