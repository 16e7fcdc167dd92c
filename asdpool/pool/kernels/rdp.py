"""Relative deviation pooling (RDP), and its weights, which RDP + GeM uses too."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles
from asdpool.pool.kernels.lanes import (
    LANES,
    Memory,
    building_block,
    fold,
    load,
    splat,
    store,
    total,
)
from asdpool.pool.kernels.tiles import TILE, Block, Settings, Tile, add_weighted, look_ahead, stage

MAX_FLOAT32_GAMMA = 500  # gamma multiplies the deviations' rounding error in the weights
TRUSTED_SQUARE = 1e-24  # below this, float32 squares may have underflowed
FLOAT32_COLUMNS = 256 * TILE  # so many squares are summed in float32, and those sums in float64
NEGLIGIBLE_BITS = 64  # a weight this far below the largest becomes 0, before it makes denormals


@stage
def measure_emphasis(tile: Tile, block: Block, settings: Settings) -> None:
    """Add up d_t^2 = |x_t - MeanPool(X)|^2 over the tiles, and end with `log_emphasis`.

    The emphasis stays NaN if float32 lacks the range for the squares.
    """
    squares, length, done = tile.emphasis, tile.length, tile.column + TILE
    origin, shift = load(tile.origins, 0, TILE), load(tile.shifts, 0, TILE)
    going_on = tile.column % FLOAT32_COLUMNS
    for t in range(block.first, block.stop):
        look_ahead(tile, t)
        deviation = (load(tile.values, t * tile.pitch, TILE) - origin) - shift
        sums = load(tile.spare, t * LANES, LANES) if going_on else splat(0.0, LANES)
        store(tile.spare, t * LANES, sums + fold(deviation * deviation))
    if done % FLOAT32_COLUMNS == 0 or done == tile.width:
        for t in range(block.first, block.stop):
            earlier = squares[t] if done > FLOAT32_COLUMNS else 0.0
            squares[t] = earlier + total(load(tile.spare, t * LANES, LANES))
    if done == tile.width and block.stop == length:
        largest = log_emphasis(squares, length)
        if not (length == 1 or TRUSTED_SQUARE < largest < math.inf):
            squares[0] = math.nan


def exact_emphasis(frames: NDArray[Any]) -> Doubles:
    """`measure_emphasis` of one clip in float64, for a huge gamma or extreme values."""
    squares = np.zeros(len(frames))
    for column in range(0, frames.shape[1], TILE):
        deviations = frames[:, column : column + TILE].astype(np.float64)
        deviations -= deviations[0].copy()
        deviations -= deviations.mean(axis=0)
        squares += np.square(deviations, out=deviations).sum(axis=1)
    log_emphasis(squares, len(squares))
    return squares


@kernel()
def log_emphasis(squares: Memory, length: int) -> float:
    """Replace each d_t^2 by log2((1 + d_t / max(d)) / 2), or by 0 if all frames are the same.

    RDP's weight (1 + d_t / max(d))^gamma is proportional to 2^(gamma * this), which is at most 1.
    Returns the largest square.
    """
    largest = 0.0
    for t in range(length):
        largest = squares[t] if squares[t] > largest else largest
    for t in range(length):
        relative = math.sqrt(squares[t] / largest) if largest > 0 else 1.0
        squares[t] = math.log(0.5 + 0.5 * relative) * (1 / math.log(2.0))
    return largest


@building_block
def weigh_frames(tile: Tile, settings: Settings) -> None:
    """Give each setting the weights w_t = 2^(gamma * emphasis_t) over their sum."""
    for setting in range(settings.size):
        row, whole = setting * tile.length, 0.0
        for t in range(tile.length):
            bits = settings.gamma[setting] * tile.emphasis[t]
            weight = 1.0 if bits == 0 else math.exp(bits * math.log(2.0))
            settings.weights[row + t] = weight if bits > -NEGLIGIBLE_BITS else 0.0
            whole += weight
        for t in range(tile.length):
            settings.weights[row + t] *= 1 / whole


@stage
def rdp(tile: Tile, block: Block, settings: Settings) -> None:
    """RDP(X) = sum_t(w_t x_t)."""
    if tile.column == block.first == 0:
        weigh_frames(tile, settings)
    add_weighted(tile, block, settings, 0, settings.size, tile.values, tile.pitch)
