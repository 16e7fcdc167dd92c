"""From frames to the pooled vectors of many members, reading each clip once."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import group_by
from asdpool.common.progress import Advance
from asdpool.pipeline.recipes import Pooler
from asdpool.pool.engine import pool_each
from asdpool.pool.inputs import Statistics, aligned_empty

BLOCK_BYTES = 64 << 20

Clips = Sequence[NDArray[np.floating]]
Vectors = NDArray[np.float32]  # (clips, bands, channels)


def pool_sources(
    sources: Sequence[Clips],
    poolers: Iterable[Pooler],
    names: Sequence[str],
    advance: Advance | None = None,
    buffer: Vectors | None = None,
    statistics: Sequence[Statistics] | None = None,
) -> dict[Pooler, Vectors]:
    """Every pooler's vectors, with each source's clips fetched once.

    `statistics` has each source's, which `pool_each` fills and reuses.
    """
    vectors: dict[Pooler, Vectors] = {}
    poolers = list(dict.fromkeys(poolers))

    def empty(shape: tuple[int, ...]) -> Vectors:
        nonlocal buffer
        if buffer is None or buffer.size < math.prod(shape):
            return aligned_empty(shape)
        taken, buffer = np.split(buffer, [math.prod(shape)])
        return taken.reshape(shape)

    for source, readers in group_by(poolers, lambda pooler: pooler.source).items():
        clips = sources[source]
        groups = group_by(readers, lambda pooler: (pooler.preprocessing, pooler.band_weights))
        # One group streams the clips itself. Several share a block of them at a time.
        blocks = [(slice(None), clips)] if len(groups) == 1 else _blocks(clips, len(poolers))
        for rows, block in blocks:
            for number, (variant, group) in enumerate(groups.items()):
                pooled = pool_each(
                    block,
                    [pooler.pooling for pooler in group],
                    *variant,
                    names[rows],
                    None if number else advance,
                    empty if block is clips else None,
                    statistics[source] if statistics and block is clips else None,
                )
                for pooler, piece in zip(group, pooled, strict=True):
                    if len(piece) == len(clips):
                        vectors[pooler] = piece
                        continue
                    if pooler not in vectors:
                        vectors[pooler] = empty((len(clips), *piece.shape[1:]))
                    vectors[pooler][rows] = piece
    return vectors


def _blocks(clips: Clips, poolers: int) -> Iterator[tuple[slice, Clips]]:
    block, size = [], 0
    for stop in range(1, len(clips) + 1):
        block.append(clip := clips[stop - 1])
        size += clip.nbytes + 4 * poolers * clip[0].size
        if size >= BLOCK_BYTES or stop == len(clips):
            yield slice(stop - len(block), stop), block
            block, size = [], 0
