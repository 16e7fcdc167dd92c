"""Mean and max pooling, in the one pass that also finds NaN and infinity."""

import numpy as np

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Floats
from asdpool.pool.kernels.lanes import LANES, load, maximum, splat, store, total
from asdpool.pool.kernels.tiles import ALL_FINITE, BLOCK, Clips, open_clip

STREAMS = 4  # frames read at once, from far apart: the processor then prefetches for each of them


@kernel()
def summarise(clips: Clips, shifts: Floats, means: Floats, maxima: Floats) -> int:
    """MeanPool(X) = sum_t(x_t) / T and MaxPool(X) = max_t(x_t).

    The sums are of x_t - x_1, so a common offset costs no precision; `shifts` gets the mean minus
    x_1. Each output is flat, with a row per clip, or with a single row if it is not wanted.
    """
    width = clips.width
    sums = np.empty(width, np.float32)
    for clip in range(len(clips.starts) - 1):
        frames, _, length = open_clip(clips, clip)
        shift_row = clip * width if len(shifts) > width else 0
        mean_row = clip * width if len(means) > width else 0
        max_row = clip * width if len(maxima) > width else 0
        for column in range(0, width, LANES):
            store(sums, column, splat(0.0, LANES))
            store(shifts, shift_row + column, splat(0.0, LANES))
            store(maxima, max_row + column, splat(-np.inf, LANES))
        steps = (length + STREAMS - 1) // STREAMS
        for step in range(steps):
            for column in range(0, width, LANES):
                origin = load(frames, column, LANES)
                added, top = splat(-0.0, LANES), load(maxima, max_row + column, LANES)
                for stream in range(STREAMS):
                    # Past the end, the first frame stands in: it adds 0, and is no new maximum.
                    t = stream * steps + step
                    x = load(frames, (t * width if t < length else 0) + column, LANES)
                    added, top = added + (x - origin), maximum(top, x)
                store(sums, column, load(sums, column, LANES) + added)
                store(maxima, max_row + column, top)
            if (step + 1) % BLOCK == 0 or step + 1 == steps:
                for column in range(0, width, LANES):
                    shift = load(shifts, shift_row + column, LANES)
                    store(shifts, shift_row + column, shift + load(sums, column, LANES) / length)
                    store(sums, column, splat(0.0, LANES))
        zeros = splat(0.0, LANES)
        for column in range(0, width, LANES):
            mean = load(frames, column, LANES) + load(shifts, shift_row + column, LANES)
            store(means, mean_row + column, mean)
            zeros += mean * 0.0
        if total(zeros) != 0:
            return clip
    return ALL_FINITE
