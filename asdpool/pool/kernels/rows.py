"""The sums of a setting that has no companions, in memory's own order.

With nothing to share, a tile would be a needless copy. Each column gets the very operations that
the tile kernels give it, so the vectors are the same.
"""

from typing import Any

import numpy as np

from asdpool.pool.inputs import Floats
from asdpool.pool.kernels.gem import running_factors, weighted_power
from asdpool.pool.kernels.lanes import (
    LANES,
    Lanes,
    building_block,
    load,
    multiply_add,
    prefetch,
    splat,
    store,
)
from asdpool.pool.kernels.tiles import BLOCK, Clips, open_clip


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
