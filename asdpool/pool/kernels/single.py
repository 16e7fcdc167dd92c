"""A single setting, with all its steps done clip by clip while the clip is in the cache.

With no other setting to share a tile, the sums run in memory's order. Each column gets the same
operations as in the tile kernels, so the vectors are the same.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles, Floats
from asdpool.pool.kernels.elementary import SMALLEST_NORMAL
from asdpool.pool.kernels.gem import HEADROOM, running_factors, store_root, weighted_power
from asdpool.pool.kernels.lanes import (
    LANES,
    Lanes,
    building_block,
    load,
    maximum,
    multiply_add,
    prefetch,
    splat,
    store,
)
from asdpool.pool.kernels.rdp import frame_weights, log_emphasis, squared_deviations
from asdpool.pool.kernels.summary import summarise
from asdpool.pool.kernels.tiles import ALL_FINITE, BLOCK, TILE, Clips, Output, open_clip, place


def pool_alone(clips: Clips, gamma: Doubles | None, p: Doubles | None, target: Output) -> bool:
    """RDP, GeM by products, or both. False if a clip needs the stepwise kernels."""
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
        single = Clips(clips.addresses[clip:], starts, clips.longest, width, clips.like)
        if summarise(single, shifts, sums, tops) != ALL_FINITE:
            return False
        if gamma is not None:
            if not squared_deviations(single, shifts, emphasis):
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


@building_block
def _add_term(
    x: Lanes, weight: Any, inverses: Floats | None, column: int, p: int, equal: bool, sums: Lanes
) -> Lanes:
    if inverses is None:
        return multiply_add(x, weight, sums)
    if equal:
        power, last = running_factors(x * load(inverses, column, LANES), p)
        return multiply_add(power, last * weight, sums)
    return multiply_add(weighted_power(x * load(inverses, column, LANES), p), weight, sums)


@building_block
def sum_by_rows(
    clips: Clips,
    clip: int,
    weights: Floats,
    inverses: Floats | None,
    p: int,
    equal: bool,
    sums: Floats,
) -> None:
    """A clip's weighted sum of frames or, given `inverses` of the tops, of their powers.

    `equal` stands for weights of 1, and so for the powers of `gem_by_products`.
    """
    width = clips.width
    frames, following, length = open_clip(clips, clip)
    partial = np.empty(width, np.float32)
    for column in range(0, width, LANES):
        store(partial, column, splat(0.0, LANES))
        store(sums, column, splat(0.0, LANES))
    for t in range(0, length, 2):
        u = t + 1 if t + 1 < length else t
        weight_t, weight_u = weights[t], weights[u] if u > t else np.float32(0)
        for column in range(0, width, LANES):
            prefetch(following, (length + t) * width // 2 + column)  # its second half
            if equal:  # no pass for the deviations fetches the first
                prefetch(following, t * width // 2 + column)
            added = load(partial, column, LANES)
            a, b = load(frames, t * width + column, LANES), load(frames, u * width + column, LANES)
            added = _add_term(a, weight_t, inverses, column, p, equal, added)
            store(partial, column, _add_term(b, weight_u, inverses, column, p, equal, added))
        if (t + 2) % BLOCK == 0 or t + 2 >= length:
            for column in range(0, width, LANES):
                store(sums, column, load(sums, column, LANES) + load(partial, column, LANES))
                store(partial, column, splat(0.0, LANES))
