"""The tile, and the stages that pool it.

Columns are independent once the frames' weights are known. So `walk` copies all the frames of
`TILE` columns to a small buffer, and each operator's stage takes its settings from there while the
buffer is in the fastest cache. Stages are compiled apart and called by address, so that only those
in use are compiled, and each only once for all grids and dtypes. Mean and max pooling come with the
first reading of a tile, as others need them too.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from asdpool.common.jit import kernel
from asdpool.pool.kernels.lanes import (
    LANES,
    LINE,
    Lanes,
    Memory,
    building_block,
    load,
    maximum,
    multiply_add,
    pointer_at,
    prefetch,
    splat,
    store,
    total,
)

TILE = 4 * LANES  # columns: enough independent sums to keep the multipliers busy
PITCH = TILE + LINE  # between a tile's rows; a power of two would crowd a few cache sets
TOGETHER = 3 if LANES == 16 else 2  # settings whose sums fit the registers beside a frame
SPARE_ROWS = 32  # the fewest that `Tile.spare` has
STREAMS = 4  # places in memory that are fetched at once; one alone does not reach its full rate


class Tile(NamedTuple):
    """`TILE` columns of a clip. A stage is called for each block of their frames in turn."""

    values: Memory  # frame t starts at t * pitch
    spare: Memory  # room for any stage's use: a row of PITCH for each frame
    origins: Memory  # the first frame
    shifts: Memory  # the mean less the first frame
    maxima: Memory
    vectors: Memory  # where the first row of the output has these columns
    pitch: int
    length: int
    column: int
    width: int
    emphasis: Memory  # (length,): frame t has the weight 2^(gamma * emphasis[t]), at most 1
    upcoming: Memory  # these three are for `look_ahead`
    offsets: Memory
    spacing: int


class Block(NamedTuple):
    """Frames that are summed on their own, so that rounding errors do not pile up."""

    first: int
    stop: int


class Settings(NamedTuple):
    """A stage's settings, by rising p. A parameter that they lack is 0."""

    size: int
    places: Memory  # where in `Tile.vectors` each one's result belongs
    r: Memory
    p: Memory
    gamma: Memory
    weights: Memory  # length + 1 values for each, which last from a clip's first tile to its last


Stage = Callable[[Tile, Block, Settings], None]
stage = kernel(no_cpython_wrapper=True, no_cfunc_wrapper=False)

_INT = types.int64
_BYTES, _INTS, _FLOATS, _DOUBLES = map(
    types.CPointer, (types.uint8, _INT, types.float32, types.float64)
)
_ARGUMENTS = (
    types.NamedTuple([*[_FLOATS] * 6, *[_INT] * 4, _DOUBLES, _BYTES, _INTS, _INT], Tile),
    types.NamedUniTuple(_INT, 2, Block),
    types.NamedTuple([_INT, _INTS, _DOUBLES, _DOUBLES, _DOUBLES, _FLOATS], Settings),
)


@cache
def stage_address(function: Any) -> int:
    """Compile a stage, or load it from the cache."""
    return int(types.CompileResultWAP(function.get_compile_result(types.void(*_ARGUMENTS))).address)


@intrinsic  # type: ignore[untyped-decorator]
def call_stage(_: Any, address: Any, tile: Any, block: Any, settings: Any) -> Any:
    """``call_stage(address, tile, block, settings)``, given a `stage_address`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        result = context.get_value_type(types.void)
        kind = ir.FunctionType(result, [argument.type for argument in args[1:]])
        builder.call(builder.inttoptr(args[0], kind.as_pointer()), args[1:])

    return types.void(_INT, *_ARGUMENTS), emit


@building_block
def look_ahead(tile: Tile, t: int) -> None:
    """Prefetch frames for later tiles. In a stage's longest loop, memory works while it does."""
    for stream in range(STREAMS):
        fetch_stream(tile, t, stream)


@building_block
def fetch_stream(tile: Tile, t: int, stream: int) -> None:
    """One stream's part of `look_ahead`."""
    prefetch(tile.upcoming, tile.offsets[t] + stream * tile.spacing)


@building_block
def add_to_result(tile: Tile, block: Block, place: int, terms: Lanes) -> None:
    """Add a block's sums to those of earlier blocks, and ask for the next tile's place early."""
    store(tile.vectors, place, terms + load(tile.vectors, place, TILE) if block.first else terms)
    for column in range(TILE, 2 * TILE, LINE):
        prefetch(tile.vectors, place + column)


@building_block
def add_weighted(
    tile: Tile, block: Block, settings: Settings, start: int, stop: int, rows: Memory, pitch: int
) -> None:
    """Add the block's ``sum_t(weights[t] * rows[t])`` to the results from `start` to `stop`.

    Settings share each load where there are enough, which changes no rounding.
    """
    length, setting = tile.length, start
    while setting < stop:
        weights = pointer_at(settings.weights, setting * length)
        a = b = c = splat(0.0, TILE)
        together = TOGETHER if setting + TOGETHER <= stop else 1
        if together == 1:
            for t in range(block.first, block.stop):
                if setting == 0:
                    look_ahead(tile, t)
                a = multiply_add(load(rows, t * pitch, TILE), weights[t], a)
        else:
            for t in range(block.first, block.stop):
                if setting == 0:
                    look_ahead(tile, t)
                x = load(rows, t * pitch, TILE)
                a = multiply_add(x, weights[t], a)
                b = multiply_add(x, weights[length + t], b)
                if TOGETHER == 3:
                    c = multiply_add(x, weights[2 * length + t], c)
            add_to_result(tile, block, settings.places[setting + 1], b)
            if TOGETHER == 3:
                add_to_result(tile, block, settings.places[setting + 2], c)
        add_to_result(tile, block, settings.places[setting], a)
        setting += together


@building_block
def gather(
    frames: Memory, tile: Tile, block: Block, copying: bool, summarising: bool, alone: bool
) -> bool:
    """Read a block to copy it to the tile, or to summarise it, or both. False if it is not finite.

    The sums are of x_t - x_1, so a common offset costs no precision. It is `alone` if no stage
    will look ahead.
    """
    origin = load(frames, tile.column, TILE)
    sums, top = splat(0.0, TILE), load(tile.maxima, 0, TILE) if block.first else origin
    for t in range(block.first, block.stop):
        if alone:
            look_ahead(tile, t)
        else:
            fetch_stream(tile, t, 0)
        x = load(frames, t * tile.width + tile.column, TILE)
        if copying:
            store(tile.values, t * PITCH, x)
        sums, top = sums + (x - origin), maximum(x, top)
    if summarising:
        shift = sums * (1 / tile.length)
        store(tile.origins, 0, origin)
        store(tile.shifts, 0, shift + load(tile.shifts, 0, TILE) if block.first else shift)
        store(tile.maxima, 0, top)
    return bool(total(sums * 0.0) == 0)


@stage
def mean_pool(tile: Tile, block: Block, settings: Settings) -> None:
    """MeanPool(X) = sum_t(x_t) / T."""
    mean = load(tile.origins, 0, TILE) + load(tile.shifts, 0, TILE)
    store(tile.vectors, settings.places[0], mean)


@stage
def max_pool(tile: Tile, block: Block, settings: Settings) -> None:
    """MaxPool(X) = max_t(x_t)."""
    store(tile.vectors, settings.places[0], load(tile.maxima, 0, TILE))
