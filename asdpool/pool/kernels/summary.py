"""Mean and max pooling. Both come with the first reading of a tile, as others need them too."""

from asdpool.pool.kernels.lanes import Memory, building_block, load, maximum, splat, store, total
from asdpool.pool.kernels.tiles import (
    PITCH,
    TILE,
    Block,
    Settings,
    Tile,
    fetch_stream,
    look_ahead,
    stage,
)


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
