"""Generalised mean (GeM) pooling, with weights:

    WGeMPool(X; w, p) = (sum_t(w_t max(x_t, 0)^p) / sum_t(w_t))^(1/p)

GeM has equal weights, and RDP + GeM has RDP's. Written as it stands, the formula overflows,
underflows or cancels somewhere for most p, so there are three forms, each for its own range.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles, Floats
from asdpool.pool.kernels.elementary import SMALLEST_NORMAL, exp2, log2, log2_of_positive_part
from asdpool.pool.kernels.lanes import (
    LANES,
    at_least,
    building_block,
    load,
    maximum,
    minimum,
    multiply_add,
    splat,
    store,
)
from asdpool.pool.kernels.tiles import (
    PITCH,
    TILE,
    Clips,
    Target,
    gather,
    new_tile,
    open_clip,
    place,
    weighted_sum,
)

MAX_PRODUCT_POWER = 32  # above this, logarithms are faster
MAX_PRODUCT_BITS = 48  # log2 of the largest weight over the smallest
MIN_LOGARITHM_POWER = 0.01  # the root multiplies rounding errors by 1 / p

# Powers start from HEADROOM and stop falling at 1, so no product is ever a slow denormal. What this
# adds is 2^-100 of the largest power, whose weight is at least 2^-MAX_PRODUCT_BITS / MAX_FRAMES.
HEADROOM = 2.0**100


@building_block
def _raise(bases: Floats, powers: Floats, length: int, reached: int, wanted: int) -> None:
    """Take `powers` from ``HEADROOM * max(bases, 0)^reached`` on to the power `wanted`."""
    for row in range(0, length * PITCH, PITCH):
        power = load(powers, row, TILE) if reached else splat(HEADROOM, TILE)
        for _ in range(reached, wanted):
            power = at_least(power * load(bases, row, TILE), 1.0)
        store(powers, row, power)


@kernel()
def gem_by_products(
    clips: Clips, maxima: Floats, weights: Floats, ps: Doubles, target: Target
) -> None:
    """For whole, rising `ps`: each column over its maximum, raised by running products."""
    bases, powers = new_tile(clips.longest), new_tile(clips.longest)
    sums = new_tile(1)
    for clip in range(len(clips.addresses)):
        frames, _, length = open_clip(clips, clip)
        for column in range(0, clips.width, TILE):
            tops = clip * clips.width + column
            inverse = 1.0 / maximum(load(maxima, tops, TILE), SMALLEST_NORMAL)
            for t in range(length):
                store(bases, t * PITCH, load(frames, t * clips.width + column, TILE) * inverse)
            reached = 0
            for setting in range(len(ps)):
                index = place(target, setting, clip, column)
                if ps[setting] > reached:
                    _raise(bases, powers, length, reached, int(ps[setting]))
                    reached = int(ps[setting])
                start = setting * clips.starts[-1] + clips.starts[clip]
                store(sums, 0, weighted_sum(powers, weights, start, length))
                for lane in range(0, TILE, LANES):
                    root = exp2(log2(load(sums, lane, LANES) * (1 / HEADROOM)) * (1 / ps[setting]))
                    top = maximum(load(maxima, tops + lane, LANES), 0.0)
                    vector = minimum(root * maximum(top, SMALLEST_NORMAL), top)
                    store(target.vectors, index + lane, vector)


@kernel()
def gem_by_logarithms(
    clips: Clips, maxima: Floats, emphasis: Doubles, gammas: Doubles, ps: Doubles, target: Target
) -> None:
    """For any p and the weights 2^(gamma * emphasis), however far apart they are.

    With z_t = log2(x_t) + log2(w_t) / p, each term is 2^(p z_t). They are summed relative to the
    largest, which need not belong to the largest value or to the largest weight.
    """
    logs = new_tile(clips.longest)
    offsets = np.empty(len(ps) * clips.longest, np.float32)
    shares = np.empty(len(ps), np.float32)
    for clip in range(len(clips.addresses)):
        frames, _, length = open_clip(clips, clip)
        for setting in range(len(ps)):
            whole = 0.0
            for t in range(length):
                bits = gammas[setting] * emphasis[clips.starts[clip] + t]
                whole += 1.0 if bits == 0 else math.exp(bits * math.log(2.0))
                offset = bits / ps[setting]
                offsets[setting * length + t] = offset if offset > -1e30 else -1e30
            shares[setting] = 1 / whole
        for column in range(0, clips.width, TILE):
            gather(frames, length, clips.width, column, logs)
            for row in range(0, length * PITCH, PITCH):
                for at in range(row, row + TILE, LANES):
                    store(logs, at, log2_of_positive_part(load(logs, at, LANES)))
            for setting in range(len(ps)):
                index = place(target, setting, clip, column)
                p = ps[setting] if ps[setting] < 1e20 else 1e20  # the root is 1 by then
                own = offsets[setting * length :]
                for lane in range(0, TILE, LANES):
                    peak = splat(-np.inf, LANES)
                    for t in range(length):
                        peak = maximum(load(logs, t * PITCH + lane, LANES) + own[t], peak)
                    terms = lost = splat(0.0, LANES)
                    for t in range(length):  # Kahan's sum, since a small p magnifies its error
                        z = load(logs, t * PITCH + lane, LANES) + own[t]
                        term = exp2(maximum((z - peak) * p, -64.0)) - lost
                        lost = ((terms + term) - terms) - term
                        terms += term
                    bits = multiply_add(log2(terms * shares[setting]), 1 / p, peak)
                    top = maximum(load(maxima, clip * clips.width + column + lane, LANES), 0.0)
                    half = exp2(bits * 0.5)  # in two factors, to reach all of float32's range
                    store(target.vectors, index + lane, minimum(half * half, top))


def gem_near_zero(frames: NDArray[Any], weights: Doubles, p: float) -> Doubles:
    """One clip in float64, for a p so small that all powers are nearly 1: sums x^p - 1 instead."""
    p = max(p, 1e-290)  # the geometric mean by then; a smaller one would make denormals
    shares = (weights / weights.sum())[:, np.newaxis]
    vector = np.empty(frames.shape[1])
    for column in range(0, len(vector), TILE):
        values = np.maximum(frames[:, column : column + TILE], 0, dtype=np.float64)
        with np.errstate(divide="ignore", under="ignore"):
            excess = (shares * np.expm1(p * np.log(values))).sum(axis=0)
            vector[column : column + TILE] = np.exp(np.log1p(np.maximum(excess, -1)) / p)
    return vector
