"""Generalised mean (GeM) pooling, with weights:

    WGeMPool(X; w, p) = (sum_t(w_t max(x_t, 0)^p) / sum_t(w_t))^(1/p)

GeM has equal weights, and RDP + GeM has RDP's. Written as it stands, the formula overflows,
underflows or cancels somewhere for most p, so there are four forms, each for its own range. The
first two take the powers of each value over its column's top, which lie between 0 and 1.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.pool.inputs import Doubles
from asdpool.pool.kernels.elementary import SMALLEST_NORMAL, exp2, log2, log2_of_positive_part
from asdpool.pool.kernels.lanes import (
    LANES,
    Lanes,
    at_least,
    building_block,
    if_less,
    join,
    load,
    maximum,
    minimum,
    multiply_add,
    pointer_at,
    splat,
    store,
)
from asdpool.pool.kernels.rdp import weigh_frames
from asdpool.pool.kernels.tiles import (
    PITCH,
    TILE,
    Block,
    Settings,
    Tile,
    add_to_result,
    add_weighted,
    fetch_stream,
    look_ahead,
    stage,
)

MAX_WHOLE_POWER = 20  # five times four sums fill the registers
MIN_DIRECT_POWER, MAX_DIRECT_POWER = 0.5, 1000  # of `weighted_gem`
MAX_DIRECT_BITS = 48  # log2 of its largest weight over its smallest
MIN_LOGARITHM_POWER = 0.01  # the root multiplies rounding errors by 1 / p

# Powers start from HEADROOM and have a floor, so that no product is ever a slow denormal. The
# floors lie far below float32's resolution of the largest power times its weight.
SMALLEST_BASE = 2.0**-25
HEADROOM = 2.0**100


@building_block
def _factors(scaled: Lanes, p: int) -> tuple[Lanes, Lanes]:
    """``HEADROOM * x^(4a)`` and ``x^b``, where p = 4a + b and b is from 1 to 4."""
    x, high = at_least(scaled, SMALLEST_BASE), splat(HEADROOM, TILE)
    square = x * x
    for _ in range((p - 1) >> 2):
        high = at_least(high * (square * square), 1.0)
    if p & 1:
        return high, square * x if p & 2 else x
    return high, square if p & 2 else square * square


@building_block
def _take_roots(tile: Tile, settings: Settings, unit: float) -> None:
    """Replace each sum by ``top * (sum * unit)^(1/p)``, or by 0 where the top is not positive."""
    top = maximum(load(tile.maxima, 0, TILE), 0.0)
    scale = if_less(0.0, top, maximum(top, SMALLEST_NORMAL), 0.0)
    for setting in range(settings.size):
        place = settings.places[setting]
        bits = log2(at_least(load(tile.vectors, place, TILE), 1.0) * unit)
        root = exp2(maximum(bits * (1 / settings.p[setting]), -64.0))
        store(tile.vectors, place, minimum(root * scale, top))


@building_block
def _sum_all_powers(tile: Tile, block: Block, strip: int) -> None:
    """Sum the products of `_factors` for every p in registers, for a strip of `LANES` columns."""
    inverse = 1.0 / maximum(load(tile.maxima, strip * LANES, LANES), SMALLEST_NORMAL)
    s0 = s1 = s2 = s3 = s4 = splat(0.0, TILE)  # one for each a, with a strip for each b
    for t in range(block.first, block.stop):
        fetch_stream(tile, t, strip)
        scaled = load(tile.values, t * tile.pitch + strip * LANES, LANES) * inverse
        x = at_least(scaled, SMALLEST_BASE)
        square = x * x
        fourth = square * square
        low = join(x, square, square * x, fourth)
        s0, high = multiply_add(HEADROOM, low, s0), at_least(HEADROOM * fourth, 1.0)
        s1 = multiply_add(join(high, high, high, high), low, s1)
        high = at_least(high * fourth, 1.0)
        s2 = multiply_add(join(high, high, high, high), low, s2)
        high = at_least(high * fourth, 1.0)
        s3 = multiply_add(join(high, high, high, high), low, s3)
        high = at_least(high * fourth, 1.0)
        s4 = multiply_add(join(high, high, high, high), low, s4)
    store(tile.spare, strip * MAX_WHOLE_POWER * LANES, join(s0, s1, s2, s3))
    store(tile.spare, strip * MAX_WHOLE_POWER * LANES + 4 * TILE, s4)


@stage
def gem_of_whole_powers(tile: Tile, block: Block, settings: Settings) -> None:
    """For equal weights and whole p. Each term is one multiply-add of its `_factors`."""
    if settings.size == 1:
        inverse = 1.0 / maximum(load(tile.maxima, 0, TILE), SMALLEST_NORMAL)
        p, terms = int(settings.p[0]), splat(0.0, TILE)
        for t in range(block.first, block.stop):
            look_ahead(tile, t)
            high, low = _factors(load(tile.values, t * tile.pitch, TILE) * inverse, p)
            terms = multiply_add(high, low, terms)
        add_to_result(tile, block, settings.places[0], terms)
    else:
        for strip in range(4):
            _sum_all_powers(tile, block, strip)
        for setting in range(settings.size):
            sums = pointer_at(tile.spare, int(settings.p[setting] - 1) * LANES)
            apart = MAX_WHOLE_POWER * LANES
            a, b = load(sums, 0, LANES), load(sums, apart, LANES)
            c, d = load(sums, 2 * apart, LANES), load(sums, 3 * apart, LANES)
            add_to_result(tile, block, settings.places[setting], join(a, b, c, d))
    if block.stop == tile.length:
        _take_roots(tile, settings, 1 / (HEADROOM * tile.length))


@stage
def weighted_gem(tile: Tile, block: Block, settings: Settings) -> None:
    """For weights and powers of moderate range. A block of powers serves all weights of its p."""
    if tile.column == block.first == 0:
        weigh_frames(tile, settings)
    inverse = 1.0 / maximum(load(tile.maxima, 0, TILE), SMALLEST_NORMAL)
    start: Any = np.int64(0)  # for a literal, Numba would compile `add_weighted` twice
    powers = pointer_at(tile.spare, -block.first * PITCH)
    while start < settings.size:
        p, stop = settings.p[start], start + 1
        while stop < settings.size and settings.p[stop] == p:
            stop += 1
        whole = int(p) if p == int(p) and p <= MAX_WHOLE_POWER else 0
        if not whole:  # with the next loop's steps too, the processor would wait for each result
            for t in range(block.first, block.stop):
                fetch_stream(tile, t, 1)
                x = at_least(load(tile.values, t * tile.pitch, TILE) * inverse, 1 / HEADROOM)
                store(powers, t * PITCH, maximum(log2(x) * p, -100.0))
        terms = splat(0.0, TILE)
        for t in range(block.first, block.stop):
            look_ahead(tile, t)
            if whole:
                high, low = _factors(load(tile.values, t * tile.pitch, TILE) * inverse, whole)
                power = at_least(high * low, 1.0)
            else:
                power = exp2(load(powers, t * PITCH, TILE)) * HEADROOM
            if stop == start + 1:
                terms = multiply_add(power, settings.weights[start * tile.length + t], terms)
            else:
                store(powers, t * PITCH, power)
        if stop == start + 1:
            add_to_result(tile, block, settings.places[start], terms)
        else:
            add_weighted(tile, block, settings, start, stop, powers, PITCH)
        start = stop
    if block.stop == tile.length:
        _take_roots(tile, settings, 1 / HEADROOM)


@stage
def gem_by_logarithms(tile: Tile, block: Block, settings: Settings) -> None:
    """For any p and any weights, however far apart they are.

    With z_t = log2(x_t) + log2(w_t) / p, each term is 2^(p z_t). They are summed relative to the
    largest, which need not belong to the largest value or to the largest weight.
    """
    if block.first:  # the first call took all the frames
        return
    length, logs, top = tile.length, tile.spare, maximum(load(tile.maxima, 0, TILE), 0.0)
    for t in range(length):
        look_ahead(tile, t)
        store(logs, t * PITCH, log2_of_positive_part(load(tile.values, t * tile.pitch, TILE)))
    for setting in range(settings.size):
        offsets = pointer_at(settings.weights, setting * (length + 1))
        if tile.column == 0:
            whole = 0.0
            for t in range(length):
                bits = settings.gamma[setting] * tile.emphasis[t]
                whole += 1.0 if bits == 0 else math.exp(bits * math.log(2.0))
                offset = bits / settings.p[setting]
                offsets[t] = offset if offset > -1e30 else -1e30
            offsets[length] = 1 / whole
        p = settings.p[setting] if settings.p[setting] < 1e20 else 1e20  # the root is 1 by then
        peak = splat(-math.inf, TILE)
        for t in range(length):
            peak = maximum(load(logs, t * PITCH, TILE) + offsets[t], peak)
        terms = lost = splat(0.0, TILE)
        for t in range(length):  # Kahan's sum, since a small p magnifies its error
            z = load(logs, t * PITCH, TILE) + offsets[t]
            term = exp2(maximum((z - peak) * p, -64.0)) - lost
            lost = ((terms + term) - terms) - term
            terms += term
        half_bits = multiply_add(log2(terms * offsets[length]), 1 / p, peak) * 0.5
        half = exp2(maximum(half_bits, -127.0))  # in two factors, to reach all of float32's range
        store(tile.vectors, settings.places[setting], minimum(half * half, top))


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
