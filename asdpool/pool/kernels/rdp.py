"""Relative deviation pooling (RDP), and its weights, which RDP + GeM uses too."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles, Floats
from asdpool.pool.kernels.lanes import LANES, load, multiply_add, prefetch, splat, store, total
from asdpool.pool.kernels.tiles import (
    BLOCK,
    TILE,
    Clips,
    Output,
    gather,
    new_tile,
    open_clip,
    place,
    weighted_sum,
)

MAX_FLOAT32_GAMMA = 500  # gamma multiplies the deviations' rounding error in the weights
TRUSTED_SQUARE = 1e-24  # below this, float32 squares may have underflowed
NEGLIGIBLE_BITS = 64  # a weight this far below the largest becomes 0, before it makes denormals


@kernel()
def squared_deviations(clips: Clips, shifts: Floats, squares: Doubles) -> bool:
    """Write d_t^2 = |x_t - MeanPool(X)|^2 to `squares`; say if float32 had the range for it."""
    width = clips.width
    trusted = True
    for clip in range(len(clips.starts) - 1):
        frames, following, length = open_clip(clips, clip)
        start = clips.starts[clip]
        largest, half = 0.0, (length + 1) // 2
        for t in range(half):  # two frames at a time, from far apart as in `summarise`
            u = t + half if t + half < length else t
            square_t = square_u = 0.0
            for first in range(0, width, BLOCK * LANES):
                sum_t = sum_u = splat(0.0, LANES)
                stop = first + BLOCK * LANES if first + BLOCK * LANES < width else width
                for column in range(first, stop, LANES):
                    prefetch(following, t * width + column)  # its first half
                    origin = load(frames, column, LANES)
                    shift = load(shifts, clip * width + column, LANES)
                    a = (load(frames, t * width + column, LANES) - origin) - shift
                    b = (load(frames, u * width + column, LANES) - origin) - shift
                    sum_t, sum_u = multiply_add(a, a, sum_t), multiply_add(b, b, sum_u)
                square_t += total(sum_t)
                square_u += total(sum_u)
            squares[start + t], squares[start + u] = square_t, square_u
            largest += square_t + square_u
        trusted &= length == 1 or TRUSTED_SQUARE * (length + 1) < largest < np.inf
    return trusted


def exact_squared_deviations(frames: NDArray[Any]) -> Doubles:
    """`squared_deviations` of one clip in float64, for a huge gamma or extreme values."""
    squares = np.zeros(len(frames))
    for column in range(0, frames.shape[1], TILE):
        deviations = frames[:, column : column + TILE].astype(np.float64)
        deviations -= deviations[0].copy()
        deviations -= deviations.mean(axis=0)
        squares += np.square(deviations, out=deviations).sum(axis=1)
    return squares


@kernel()
def log_emphasis(starts: NDArray[np.int64], squares: Doubles) -> None:
    """Replace each d_t^2 by log2((1 + d_t / max(d)) / 2), or by 0 if all frames are the same.

    RDP's weight (1 + d_t / max(d))^gamma is proportional to 2^(gamma * this), which is at most 1.
    """
    for clip in range(len(starts) - 1):
        largest = 0.0
        for t in range(starts[clip], starts[clip + 1]):
            largest = squares[t] if squares[t] > largest else largest
        for t in range(starts[clip], starts[clip + 1]):
            relative = math.sqrt(squares[t] / largest) if largest > 0 else 1.0
            squares[t] = math.log(0.5 + 0.5 * relative) / math.log(2.0)


@kernel()
def frame_weights(starts: NDArray[np.int64], emphasis: Doubles, gammas: Doubles) -> Floats:
    """w_t = 2^(gamma * emphasis_t) over its sum in the clip, flat from ``(gammas, frames)``."""
    weights = np.empty(len(gammas) * len(emphasis), np.float32)
    for setting in range(len(gammas)):
        row = setting * len(emphasis)
        for clip in range(len(starts) - 1):
            whole = 0.0
            for t in range(starts[clip], starts[clip + 1]):
                bits = gammas[setting] * emphasis[t]
                weight = 1.0 if bits == 0 else math.exp(bits * math.log(2.0))
                weights[row + t] = weight if bits > -NEGLIGIBLE_BITS else 0.0
                whole += weight
            for t in range(starts[clip], starts[clip + 1]):
                weights[row + t] *= 1 / whole
    return weights


@kernel()
def rdp(clips: Clips, weights: Floats, target: Output) -> None:
    """RDP(X) = sum_t(w_t x_t), for each setting's `frame_weights`."""
    tile = new_tile(clips.longest)
    for clip in range(len(clips.starts) - 1):
        frames, _, length = open_clip(clips, clip)
        for column in range(0, clips.width, TILE):
            gather(frames, length, clips.width, column, tile)
            for setting in range(len(target.rows)):
                index = place(target, setting, clip, column)
                start = setting * clips.starts[-1] + clips.starts[clip]
                store(target.vectors, index, weighted_sum(tile, weights, start, length))
