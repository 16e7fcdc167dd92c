"""What all kernels share: their arguments, and the tile.

Columns are independent once the weights are known. So a kernel copies all the frames of `TILE`
columns to a small buffer, and computes every setting from there while it is in the fastest cache.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.pool.inputs import Floats
from asdpool.pool.kernels.lanes import (
    LANES,
    Lanes,
    Memory,
    building_block,
    load,
    multiply_add,
    pointer_to,
    prefetch,
    splat,
    store,
    total,
)

TILE = 64  # columns: enough independent sums to keep the multipliers busy
PITCH = TILE + LANES  # between a tile's rows; a power of two would crowd a few cache sets
BLOCK = 256  # terms summed on their own, so that rounding errors do not pile up in a long clip
ALL_FINITE = -1  # what a kernel returns, unless it is the first clip with NaN or infinity


class Clips(NamedTuple):
    """Contiguous clips of any lengths, anywhere in memory."""

    addresses: NDArray[np.int64]
    starts: NDArray[np.int64]  # (clips + 1,): how many frames come before each clip
    longest: int
    width: int  # a multiple of TILE
    like: NDArray[Any]  # empty; float32, or uint16 for float16 clips


class Output(NamedTuple):
    """Setting s of clip c belongs in ``vectors[rows[s], first + c]``."""

    vectors: Floats
    rows: NDArray[np.int64]
    first: int


@building_block
def open_clip(clips: Clips, clip: int) -> tuple[Memory, Memory, int]:
    """A clip's frames, the next clip's (to prefetch), and its length."""
    following = clip + 1 if clip + 1 < len(clips.addresses) else clip
    return (
        pointer_to(clips.addresses[clip], clips.like),
        pointer_to(clips.addresses[following], clips.like),
        clips.starts[clip + 1] - clips.starts[clip],
    )


@building_block
def place(target: Output, setting: int, clip: int, column: int) -> int:
    """The flat index in `target.vectors` of a tile's result, whose memory is asked for early."""
    _, count, width = target.vectors.shape
    index: int = (target.rows[setting] * count + target.first + clip) * width + column
    prefetch_row(target.vectors, index + TILE)
    return index


@building_block
def new_tile(length: int) -> Floats:
    """Room for `length` rows, starting on a cache line."""
    room = np.empty(length * PITCH + LANES, np.float32)
    return room[-np.int64(room.ctypes.data) % (4 * LANES) // 4 :]


@building_block
def gather(frames: Memory, length: int, width: int, column: int, tile: Floats) -> bool:
    """Copy the `TILE` columns from `column` on, and say whether they are finite."""
    zeros = splat(0.0, TILE)
    for t in range(length):
        row = load(frames, t * width + column, TILE)
        store(tile, t * PITCH, row)
        zeros = multiply_add(row, 0.0, zeros)
        prefetch_row(frames, t * width + column + TILE)
    return bool(total(zeros) == 0)


@building_block
def prefetch_row(memory: Memory, index: int) -> None:
    """Ask for the `TILE` values from `index` on."""
    for lane in range(0, TILE, LANES):
        prefetch(memory, index + lane)


@building_block
def weighted_sum(tile: Floats, weights: Floats, start: int, length: int) -> Lanes:
    """The sum over t < length of ``weights[start + t] * tile[t]``."""
    result = splat(0.0, TILE)
    for first in range(0, length, BLOCK):
        partial = splat(0.0, TILE)
        for t in range(first, first + BLOCK if first + BLOCK < length else length):
            partial = multiply_add(
                load(tile, t * PITCH, TILE), weights[np.uint64(start + t)], partial
            )
        result += partial
    return result
