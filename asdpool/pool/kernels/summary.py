"""Mean and max pooling, in the one pass that also finds NaN and infinity."""

import numpy as np

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Floats
from asdpool.pool.kernels.lanes import LANES, load, maximum, splat, store, total
from asdpool.pool.kernels.tiles import ALL_FINITE, BLOCK, Clips, open_clip, prefetch_row

ROWS = 4  # frames taken at once, which saves loading and storing the sums
AHEAD = 1024  # values


@kernel()
def summarise(clips: Clips, shifts: Floats, means: Floats, maxima: Floats) -> int:
    """MeanPool(X) = sum_t(x_t) / T and MaxPool(X) = max_t(x_t), each ``(clips, width)``.

    The sums are of x_t - x_1, so a common offset costs no precision; `shifts` gets the mean minus
    x_1.
    """
    width = clips.width
    sums = np.empty(width, np.float32)
    for clip in range(len(clips.starts) - 1):
        frames, _, length = open_clip(clips, clip)
        row = clip * width
        for column in range(0, width, LANES):
            store(sums, column, splat(0.0, LANES))
            store(shifts, row + column, splat(0.0, LANES))
            store(maxima, row + column, splat(-np.inf, LANES))
        for t in range(0, length, ROWS):
            # Past the end, the first frame stands in: it adds 0, and is no new maximum.
            at = t * width
            second = at + width if t + 1 < length else 0
            third = at + 2 * width if t + 2 < length else 0
            fourth = at + 3 * width if t + 3 < length else 0
            for column in range(0, width, LANES):
                prefetch_row(frames, at + ROWS * (width + column) + AHEAD)
                origin = load(frames, column, LANES)
                a, b = load(frames, at + column, LANES), load(frames, second + column, LANES)
                c, d = load(frames, third + column, LANES), load(frames, fourth + column, LANES)
                added = ((a - origin) + (b - origin)) + ((c - origin) + (d - origin))
                store(sums, column, load(sums, column, LANES) + added)
                top = maximum(maximum(a, b), maximum(c, d))
                store(maxima, row + column, maximum(load(maxima, row + column, LANES), top))
            if (t + ROWS) % (ROWS * BLOCK) == 0 or t + ROWS >= length:
                for column in range(0, width, LANES):
                    share = load(sums, column, LANES) / length
                    store(shifts, row + column, load(shifts, row + column, LANES) + share)
                    store(sums, column, splat(0.0, LANES))
        zeros = splat(0.0, LANES)
        for column in range(0, width, LANES):
            mean = load(frames, column, LANES) + load(shifts, row + column, LANES)
            store(means, row + column, mean)
            zeros += mean * 0.0
        if total(zeros) != 0:
            return clip
    return ALL_FINITE
