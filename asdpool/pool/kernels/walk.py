"""The one walk over the frames: clip by clip and tile by tile, through all the stages.

A clip is read once, and once more before that if RDP's emphasis is unknown. A long clip's tiles
would overflow the caches, so they span only some of its frames, unless a stage needs whole columns.
The mean and the maxima then take a pass of their own. None of this changes any rounding.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.common.jit import kernel
from asdpool.pool.inputs import Doubles, Floats, aligned_empty
from asdpool.pool.kernels.lanes import pointer_at, pointer_to
from asdpool.pool.kernels.tiles import (
    PITCH,
    SPARE_ROWS,
    STREAMS,
    TILE,
    Block,
    Settings,
    Tile,
    call_stage,
    gather,
)

Integers = NDArray[np.int64]

PANEL_BYTES = 1 << 18  # two panels fit the second-level cache
BLOCK = 64  # frames: a block and its powers fit the first-level cache
LONGEST_TILE = 256  # frames: a panel still has 1 kB of each
LONG_CLIP, LONG_BLOCK = 1 << 14, 256  # or the rounding errors would pile up between the blocks
_BYTES = np.empty(0, np.uint8)


class Clips(NamedTuple):
    """Contiguous clips of any lengths, anywhere in memory."""

    addresses: Integers
    starts: Integers  # (clips + 1,): how many frames come before each clip
    longest: int
    width: int  # a multiple of TILE
    like: NDArray[Any]  # empty; float32, or uint16 for float16 clips


class Program(NamedTuple):
    """Stages to run. Stage i has the settings from ``bounds[i]`` to ``bounds[i + 1]``."""

    stages: Integers  # their addresses
    bounds: Integers
    parameters: Doubles  # every setting's r, then every p, then every gamma
    measuring: int  # so many stages find the emphasis, in a pass of their own before the others
    brief: bool  # the stages only hand on the mean and the maxima
    copying: bool  # a stage changes the tile, or the stages read it often
    whole_columns: bool  # a stage needs all the frames at once


class _Tiling(NamedTuple):
    """How clips of one size are cut up."""

    span: int  # a tile's frames
    panel: int  # a panel's columns
    offsets: Integers  # the bytes at which one stream reads its part of a panel, step by step


@lru_cache(maxsize=8)
def _tiling(length: int, width: int, itemsize: int, whole_columns: bool) -> _Tiling:
    """Group neighbouring tiles into panels. While one is pooled, the next is prefetched.

    That goes along the panel's frames, as memory gives only half its rate to a tile's short pieces.
    """
    block = BLOCK if length <= LONG_CLIP else LONG_BLOCK
    span = length
    if not whole_columns:
        span = min(length, block * max(1, PANEL_BYTES // (block * width * itemsize)))
    panel = math.ceil(width / TILE / math.ceil(span * width * itemsize / PANEL_BYTES)) * TILE
    frames, columns = np.divmod(np.arange(0, span * panel // STREAMS, TILE // STREAMS), panel)
    return _Tiling(span, panel, (frames * width + columns) * itemsize)


def walk(
    clips: Clips, start: int, program: Program, emphasis: Doubles, vectors: Floats, places: Integers
) -> tuple[int, bool]:
    """Pool the clips from `start` on. Setting s of clip c goes to ``places[s] + c * width``.

    `emphasis` has an entry for each frame, and is filled in for the clips where it starts with NaN.
    Returns the first clip that was not pooled, and whether it is finite. If it is, the stages could
    not find its emphasis.
    """
    whole = program.whole_columns or (clips.longest <= LONGEST_TILE and not program.brief)
    tiling = _tiling(clips.longest, clips.width, clips.like.itemsize, whole)
    # A few sums over a tile that overflows the cache are faster from the frames themselves.
    copying = program.copying or clips.like.itemsize == 2 or tiling.span <= BLOCK
    rows = max(clips.longest + 1, SPARE_ROWS)
    room = aligned_empty((2 * rows * PITCH + 3 * clips.width + len(places) * rows,))
    return _walk(clips, start, program, tiling, copying, emphasis, vectors, places, room, rows)


@kernel()
def _walk(
    clips: Clips,
    start: int,
    program: Program,
    tiling: _Tiling,
    copying: bool,
    all_emphasis: Doubles,
    vectors: Floats,
    places: Integers,
    room: Floats,
    rows: int,
) -> tuple[int, bool]:
    count, width, itemsize = len(clips.addresses), clips.width, clips.like.itemsize
    summaries = pointer_at(room, 2 * rows * PITCH)
    clip, top, summarised = start, 0, False
    summarising = measuring = False
    while clip < count:  # one turn for each span of each pass
        address, length = clips.addresses[clip], clips.starts[clip + 1] - clips.starts[clip]
        emphasis = pointer_at(all_emphasis, clips.starts[clip])
        bottom = top + tiling.span if top + tiling.span < length else length
        step = BLOCK if length <= LONG_CLIP else LONG_BLOCK
        if top == 0:
            summarising = not summarised and bottom < length and not program.brief
            measuring = not summarising and math.isnan(emphasis[0])
        pooling, alone = not (summarising or measuring), summarising or program.brief
        first_stage = program.measuring if pooling else 0
        last_stage = len(program.stages) if pooling else program.measuring * measuring

        spacing = (bottom - top + STREAMS - 1) // STREAMS * width * itemsize
        following = clips.addresses[clip + (clip + 1 < count)]
        if bottom < length:
            following = address + bottom * width * itemsize
        elif not pooling and (top > 0 or tiling.panel < width):
            following = address
        elif not pooling:  # the clip stays in the cache, so both passes fetch the next one
            spacing //= STREAMS

        next_panel = steps = 0
        for column in range(0, width, TILE):
            if column == next_panel:
                next_panel, steps = next_panel + tiling.panel, -top
            upcoming = address + (top * width + next_panel) * itemsize
            in_place = pointer_to(address + column * itemsize, room)
            tile = Tile(
                pointer_at(room, -top * PITCH) if copying else in_place,
                pointer_at(room, rows * PITCH),
                pointer_at(summaries, column),
                pointer_at(summaries, width + column),
                pointer_at(summaries, 2 * width + column),
                pointer_at(vectors, clip * width + column),
                PITCH if copying else width,
                length,
                column,
                width,
                emphasis,
                pointer_to(upcoming if next_panel < width else following, _BYTES),
                pointer_at(tiling.offsets, steps),
                spacing,
            )
            steps += bottom - top
            frames = pointer_to(address, clips.like)
            for first in range(top, bottom if copying or not summarised else top, step):
                block = Block(first, first + step if first + step < bottom else bottom)
                if not gather(frames, tile, block, copying and not alone, not summarised, alone):
                    return clip, False
            for index in range(first_stage, last_stage):
                at = program.bounds[index]
                settings = Settings(
                    program.bounds[index + 1] - at,
                    pointer_at(places, at),
                    pointer_at(program.parameters, at),
                    pointer_at(program.parameters, len(places) + at),
                    pointer_at(program.parameters, 2 * len(places) + at),
                    pointer_at(summaries, 3 * width + at * rows),
                )
                for first in range(top, bottom, step):
                    block = Block(first, first + step if first + step < bottom else bottom)
                    call_stage(program.stages[index], tile, block, settings)

        top = bottom if bottom < length else 0
        if top == 0:
            if measuring and math.isnan(emphasis[0]):
                return clip, True
            clip, summarised = clip + pooling, not pooling
    return count, True
