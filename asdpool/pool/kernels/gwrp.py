"""Global weighted ranking pooling (GWRP), which sorts a tile by Batcher's odd-even merge sort.

A sorting network does the same comparisons whatever the data, so each is one vector max and one
vector min. Networks of `GROUP` rows run in registers; longer merges are built from them.
"""

import math
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from asdpool.pool.kernels.lanes import (
    LANES,
    Memory,
    building_block,
    element_address,
    extreme,
    load,
    maximum,
    minimum,
    read_vector,
    splat,
    store,
    write_vector,
)
from asdpool.pool.kernels.tiles import PITCH, TILE, Block, Settings, Tile, add_weighted, stage

NEGLIGIBLE = 2.0**-40  # all the ranks from this weight on carry less than it together
GROUP = 16  # rows, as many as AVX2 has registers

Network = list[tuple[int, int]]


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


def merging_network(rows: range) -> Network:
    """The comparisons that merge the sorted halves of `rows`, a power of two of them."""
    if len(rows) == 2:
        return [(rows[0], rows[1])]
    neighbours = list(zip(rows[1:-1:2], rows[2::2], strict=True))
    return merging_network(rows[::2]) + merging_network(rows[1::2]) + neighbours


def sorting_network(rows: range) -> Network:
    """The comparisons that sort `rows`, a power of two of them."""
    if len(rows) == 1:
        return []
    half = len(rows) // 2
    return sorting_network(rows[:half]) + sorting_network(rows[half:]) + merging_network(rows)


def _unrolled(network: Network) -> Any:
    """``run(tile, first, stride, last)``: the network on rows ``min(first + i * stride, last)``."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        tile, first, stride, last = args
        number = first.type
        rows = []
        for i in range(GROUP):
            row = builder.add(first, builder.mul(stride, number(i)))
            row = builder.select(builder.icmp_signed("<", row, last), row, last)
            index = builder.mul(row, number(PITCH))
            rows.append(element_address(context, builder, signature.args[0], tile, index))
        with cgutils.for_range_slice(builder, number(0), number(TILE), number(LANES)) as (at, _):
            places = [builder.gep(row, [at]) for row in rows]
            values: dict[int, Any] = {}
            last_use = {i: step for step, pair in enumerate(network) for i in pair}
            # Loading late and storing early keeps few values alive at once.
            for step, (i, j) in enumerate(network):
                for k in (k for k in (i, j) if k not in values):
                    values[k] = read_vector(builder, places[k], ir.FloatType(), LANES)
                a, b = values[i], values[j]
                values[i], values[j] = extreme(builder, "max", a, b), extreme(builder, "min", a, b)
                for k in (i, j):
                    if last_use[k] == step:
                        write_vector(builder, places[k], values[k])

    def run(_: Any, tile: Any, first: Any, stride: Any, last: Any) -> Any:
        return types.void(tile, types.intp, types.intp, types.intp), emit

    return intrinsic(run)


_sort_group = _unrolled(sorting_network(range(GROUP)))
_merge_group = _unrolled(merging_network(range(GROUP)))


@building_block
def sort_descending(tile: Memory, length: int) -> None:
    """Sort each column. The tile needs one spare row, which stands for all rows past the end."""
    store(tile, length * PITCH, splat(-math.inf, TILE))
    for first in range(0, length - 1, GROUP):
        _sort_group(tile, first, 1, length)
    run = GROUP
    while run < length:
        for first in range(0, length - run, 2 * run):
            # `merging_network` from the inside out: its recursion ends in groups of spaced rows.
            gap = 2 * run // GROUP
            for offset in range(gap):
                _merge_group(tile, first + offset, gap, length)
            stop = first + 2 * run if first + 2 * run < length else length
            while gap > 1:
                gap //= 2
                for block in range(first + gap, stop - gap, 2 * gap):
                    for t in range(block, block + gap if block + 2 * gap < stop else stop - gap):
                        for high in range(t * PITCH, t * PITCH + TILE, LANES):
                            low = high + gap * PITCH
                            a, b = load(tile, high, LANES), load(tile, low, LANES)
                            store(tile, high, maximum(a, b))
                            store(tile, low, minimum(a, b))
        run *= 2
