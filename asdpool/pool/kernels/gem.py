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
    Lanes,
    at_least,
    building_block,
    load,
    maximum,
    minimum,
    multiply_add,
    prefetch,
    splat,
    store,
)
from asdpool.pool.kernels.tiles import (
    ALL_FINITE,
    BLOCK,
    PITCH,
    TILE,
    Clips,
    Output,
    gather,
    new_tile,
    open_clip,
    place,
    weighted_sum,
)

MAX_PRODUCT_POWER = 32  # above this, logarithms are faster
MAX_PRODUCT_BITS = 48  # log2 of the largest weight over the smallest
MIN_LOGARITHM_POWER = 0.01  # the root multiplies rounding errors by 1 / p

# Powers start from HEADROOM and have a floor, so that no product is ever a slow denormal. The
# floors lie far below float32's resolution of the largest power times its weight.
HEADROOM = 2.0**100
SMALLEST_BASE = 2.0**-40
SMALLEST_POWER = 2.0**36
HALF_TILE = TILE // 2  # what fits the registers along with a few temporaries


@building_block
def _scale_columns(tile: Floats, length: int, tops: Floats) -> None:
    """Divide each column by its maximum, which goes to `tops`, and clamp it at almost zero."""
    _column_tops(tile, length, tops)
    inverse = 1.0 / maximum(load(tops, 0, TILE), SMALLEST_NORMAL)
    for row in range(0, length * PITCH, PITCH):
        store(tile, row, at_least(load(tile, row, TILE) * inverse, SMALLEST_BASE))


@building_block
def _column_tops(tile: Floats, length: int, tops: Floats) -> None:
    top = splat(0.0, TILE)
    for row in range(0, length * PITCH, PITCH):
        top = maximum(load(tile, row, TILE), top)
    store(tops, 0, top)


@building_block
def store_root(
    sums: Floats, at: int, unit: float, p: float, tops: Floats, target: Output, index: int
) -> None:
    """``top * (sum * unit)^(1/p)``, for the tile's sums from ``sums[at]`` on."""
    for lane in range(0, TILE, HALF_TILE):
        root = exp2(log2(load(sums, at + lane, HALF_TILE) * unit) * (1 / p))
        top = load(tops, lane, HALF_TILE)
        store(target.vectors, index + lane, minimum(root * maximum(top, SMALLEST_NORMAL), top))


@kernel()
def gem_by_products(clips: Clips, ps: Doubles, target: Output) -> int:
    """For equal weights and whole, rising `ps`: running products, summed four powers at a time."""
    highest = int(ps[-1])
    pace = LANES // ((highest + 3) // 4) + 1  # spreads the next clip's prefetch over the passes
    bases, powers = new_tile(clips.longest), new_tile(BLOCK)
    sums, tops = new_tile(highest + 4), new_tile(1)
    for clip in range(len(clips.starts) - 1):
        frames, following, length = open_clip(clips, clip)
        for column in range(0, clips.width, TILE):
            if not gather(frames, length, clips.width, column, bases):
                return clip
            _scale_columns(bases, length, tops)
            for row in range(highest + 3):
                store(sums, row * PITCH, splat(0.0, TILE))
            upcoming = column * length
            for first in range(0, length, BLOCK):
                count = BLOCK if first + BLOCK < length else length - first
                for lane in range(0, TILE, LANES):
                    for t in range(count):
                        store(powers, t * LANES, splat(HEADROOM, LANES))
                    for reached in range(0, highest, 4):
                        a = b = c = d = splat(0.0, LANES)
                        for t in range(count):
                            prefetch(following, upcoming)
                            upcoming += pace
                            base = load(bases, (first + t) * PITCH + lane, LANES)
                            power, square = load(powers, t * LANES, LANES), base * base
                            higher = power * square
                            a, b = multiply_add(power, base, a), b + higher
                            c, power = multiply_add(higher, base, c), higher * square
                            d += power
                            store(powers, t * LANES, at_least(power, SMALLEST_POWER))
                        at = reached * PITCH + lane
                        _add_to(sums, at, a)
                        _add_to(sums, at + PITCH, b)
                        _add_to(sums, at + 2 * PITCH, c)
                        _add_to(sums, at + 3 * PITCH, d)
            for setting in range(len(ps)):
                index, at = place(target, setting, clip, column), int(ps[setting] - 1) * PITCH
                store_root(sums, at, 1 / (HEADROOM * length), ps[setting], tops, target, index)
    return ALL_FINITE


@building_block
def running_factors(scaled: Lanes, p: int) -> tuple[Lanes, Lanes]:
    """Two factors of ``HEADROOM * scaled^p``, by the steps that `gem_by_products` takes to it."""
    base, power = at_least(scaled, SMALLEST_BASE), splat(HEADROOM, LANES)
    square = base * base
    for _ in range((p - 1) >> 2):
        power = at_least((power * square) * square, SMALLEST_POWER)
    if (p - 1) & 3:
        power = power * square
    if p & 3 == 0:
        power = power * square
    return power, base if p & 1 else splat(1.0, LANES)


@building_block
def _add_to(sums: Floats, at: int, terms: Lanes) -> None:
    store(sums, at, load(sums, at, LANES) + terms)


@kernel()
def weighted_gem_by_products(clips: Clips, weights: Floats, ps: Doubles, target: Output) -> int:
    """For whole, rising `ps`: one tile of powers serves all the weights that go with it."""
    powers, sums, tops = new_tile(clips.longest), new_tile(1), new_tile(1)
    for clip in range(len(clips.starts) - 1):
        frames, _, length = open_clip(clips, clip)
        for column in range(0, clips.width, TILE):
            for setting in range(len(ps)):
                index = place(target, setting, clip, column)
                if setting == 0 or ps[setting] != ps[setting - 1]:
                    if not gather(frames, length, clips.width, column, powers):
                        return clip
                    _column_tops(powers, length, tops)
                    _raise(powers, length, tops, int(ps[setting]))
                start = setting * clips.starts[-1] + clips.starts[clip]
                store(sums, 0, weighted_sum(powers, weights, start, length))
                store_root(sums, 0, 1 / HEADROOM, ps[setting], tops, target, index)
    return ALL_FINITE


@building_block
def _raise(tile: Floats, length: int, tops: Floats, p: int) -> None:
    """Replace each x by its `weighted_power` over its column's top."""
    for lane in range(0, TILE, HALF_TILE):
        inverse = 1.0 / maximum(load(tops, lane, HALF_TILE), SMALLEST_NORMAL)
        for at in range(lane, length * PITCH, PITCH):
            store(tile, at, weighted_power(load(tile, at, HALF_TILE) * inverse, p))


@building_block
def weighted_power(scaled: Lanes, p: int) -> Lanes:
    """``HEADROOM * max(scaled, 0)^p``."""
    if p == 3:  # the paper's power, unrolled
        base = at_least(scaled, 2.0**-33)
        return (base * HEADROOM) * (base * base)
    power = at_least(scaled * HEADROOM, 1.0)
    for _ in range(p - 1):
        power = at_least(power * scaled, 1.0)
    return power


@kernel()
def gem_by_logarithms(
    clips: Clips, emphasis: Doubles, gammas: Doubles, ps: Doubles, target: Output
) -> int:
    """For any p and the weights 2^(gamma * emphasis), however far apart they are.

    With z_t = log2(x_t) + log2(w_t) / p, each term is 2^(p z_t). They are summed relative to the
    largest, which need not belong to the largest value or to the largest weight.
    """
    logs, tops = new_tile(clips.longest), new_tile(1)
    offsets = np.empty(len(ps) * clips.longest, np.float32)
    shares = np.empty(len(ps), np.float32)
    for clip in range(len(clips.starts) - 1):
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
            if not gather(frames, length, clips.width, column, logs):
                return clip
            _column_tops(logs, length, tops)
            for row in range(0, length * PITCH, PITCH):
                for at in range(row, row + TILE, LANES):
                    store(logs, at, log2_of_positive_part(load(logs, at, LANES)))
            for setting in range(len(ps)):
                index = place(target, setting, clip, column)
                p = ps[setting] if ps[setting] < 1e20 else 1e20  # the root is 1 by then
                weighting = offsets[setting * length :]
                for lane in range(0, TILE, LANES):
                    peak = splat(-np.inf, LANES)
                    for t in range(length):
                        peak = maximum(load(logs, t * PITCH + lane, LANES) + weighting[t], peak)
                    terms = lost = splat(0.0, LANES)
                    for t in range(length):  # Kahan's sum, since a small p magnifies its error
                        z = load(logs, t * PITCH + lane, LANES) + weighting[t]
                        term = exp2(maximum((z - peak) * p, -64.0)) - lost
                        lost = ((terms + term) - terms) - term
                        terms += term
                    bits = multiply_add(log2(terms * shares[setting]), 1 / p, peak)
                    top = load(tops, lane, LANES)
                    half = exp2(bits * 0.5)  # in two factors, to reach all of float32's range
                    store(target.vectors, index + lane, minimum(half * half, top))
    return ALL_FINITE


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
