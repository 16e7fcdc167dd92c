"""One RDP setting with all its steps done clip by clip, while the clip is in the cache."""

import numpy as np

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles
from asdpool.pool.kernels.gem import weighted_gem_by_products
from asdpool.pool.kernels.rdp import frame_weights, log_emphasis, rdp_by_rows, squared_deviations
from asdpool.pool.kernels.summary import summarise
from asdpool.pool.kernels.tiles import ALL_FINITE, Clips, Target


@kernel()
def pool_by_deviation(clips: Clips, gamma: Doubles, p: Doubles | None, target: Target) -> bool:
    """RDP, or RDP + GeM if `p` is given. Gives up, with False, on a clip that needs more care."""
    shifts = np.empty(clips.width, np.float32)
    unused = np.empty(clips.width, np.float32)
    emphasis = np.empty(clips.longest, np.float64)
    starts = np.empty(2, np.int64)
    for clip in range(len(clips.starts) - 1):
        starts[0], starts[1] = 0, clips.starts[clip + 1] - clips.starts[clip]
        one = Clips(clips.addresses[clip:], starts, clips.longest, clips.width, clips.like)
        own = Target(target.vectors, target.rows, target.first + clip)
        if summarise(one, shifts, unused, unused) != ALL_FINITE:
            return False
        if not squared_deviations(one, shifts, emphasis):
            return False
        log_emphasis(starts, emphasis)
        weights = frame_weights(starts, emphasis, gamma)
        if p is None:
            rdp_by_rows(one, weights, own)
        else:
            weighted_gem_by_products(one, weights, p, own)
    return True
