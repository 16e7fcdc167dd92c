"""Global weighted ranking pooling (GWRP)."""

from asdpool.pool.kernels.sorting import sort_descending
from asdpool.pool.kernels.tiles import Block, Settings, Tile, add_weighted, stage

NEGLIGIBLE = 2.0**-40  # all the ranks from this weight on carry less than it together


@stage
def gwrp(tile: Tile, block: Block, settings: Settings) -> None:
    """GWRP(X; r) = sum_t(r^(t-1) x_(t)) / sum_t(r^(t-1)), x_(t) being a column's t-th largest.

    It sorts the tile in place, so it is the last stage.
    """
    for setting in range(settings.size if tile.column == block.first == 0 else 0):
        whole, weight = 0.0, 1.0
        for t in range(setting * tile.length, (setting + 1) * tile.length):
            settings.weights[t] = weight
            whole += weight
            weight = weight * settings.r[setting] if weight > NEGLIGIBLE else 0.0
        for t in range(setting * tile.length, (setting + 1) * tile.length):
            settings.weights[t] *= 1 / whole
    if block.first == 0:
        sort_descending(tile.values, tile.length)
    add_weighted(tile, block, settings, 0, settings.size, tile.values, tile.pitch)
