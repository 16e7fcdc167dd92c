"""One setting with all its steps done clip by clip, while the clip is in the cache."""

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles, Floats
from asdpool.pool.kernels.elementary import SMALLEST_NORMAL
from asdpool.pool.kernels.gem import HEADROOM, store_root
from asdpool.pool.kernels.lanes import LANES, load, maximum, store
from asdpool.pool.kernels.rdp import frame_weights, log_emphasis, squared_deviations
from asdpool.pool.kernels.rows import sum_by_rows
from asdpool.pool.kernels.summary import summarise
from asdpool.pool.kernels.tiles import ALL_FINITE, TILE, Clips, Output, place


def pool_alone(clips: Clips, gamma: Doubles | None, p: Doubles | None, target: Output) -> bool:
    """RDP, GeM by products, or both. Gives up, with False, on a clip that needs more care."""
    inverses = None if p is None else np.empty(clips.width, np.float32)
    scratch = np.zeros(2, np.int64), np.empty(clips.longest), np.ones(clips.longest, np.float32)
    return _clip_by_clip(clips, gamma, 1 if p is None else int(p[0]), inverses, *scratch, target)


@kernel()
def _clip_by_clip(
    clips: Clips,
    gamma: Doubles | None,
    p: int,
    inverses: Floats | None,
    starts: NDArray[np.int64],
    emphasis: Doubles,
    weights: Floats,
    target: Output,
) -> bool:
    """Numba leaves out the steps of an argument that is None: RDP's `gamma` or GeM's `inverses`."""
    width = clips.width
    shifts, tops = np.empty(width, np.float32), np.empty(width, np.float32)
    sums = np.empty(width, np.float32)
    for clip in range(len(clips.starts) - 1):
        starts[1] = length = clips.starts[clip + 1] - clips.starts[clip]
        one = Clips(clips.addresses[clip:], starts, clips.longest, width, clips.like)
        if summarise(one, shifts, sums, tops) != ALL_FINITE:
            return False
        if gamma is not None:
            if not squared_deviations(one, shifts, emphasis):
                return False
            log_emphasis(starts, emphasis)
            weights = frame_weights(starts, emphasis, gamma)
        if inverses is not None:
            for column in range(0, width, LANES):
                top = maximum(load(tops, column, LANES), 0.0)
                store(tops, column, top)
                store(inverses, column, 1.0 / maximum(top, SMALLEST_NORMAL))
        sum_by_rows(clips, clip, weights, inverses, p, gamma is None, sums)
        unit = 1 / (HEADROOM * (length if gamma is None else 1))
        for column in range(0, width, TILE):
            index = place(target, 0, clip, column)
            if inverses is None:
                store(target.vectors, index, load(sums, column, TILE))
            else:
                store_root(sums, column, unit, p, tops[column:], target, index)
    return True
