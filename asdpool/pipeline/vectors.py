"""From frames to the pooled vectors of many members, reading each clip once."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asdpool.common.progress import Advance
from asdpool.pipeline.recipes import Pooler
from asdpool.pool import Preprocessing
from asdpool.pool.engine import pool_each

BLOCK_BYTES = 64 << 20

Vectors = NDArray[np.float32]  # (clips, bands, channels)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A new array that starts on a cache line, so that no vector load or store spans two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


def pool_sources(
    sources: Sequence[Sequence[NDArray[np.floating]]],
    poolers: Iterable[Pooler],
    names: Sequence[str],
    advance: Advance | None = None,
    buffer: Vectors | None = None,
) -> dict[Pooler, Vectors]:
    """Every pooler's vectors, with each source's clips fetched once."""
    vectors: dict[Pooler, Vectors] = {}
    poolers = list(dict.fromkeys(poolers))

    def empty(shape: tuple[int, ...]) -> Vectors:
        nonlocal buffer
        if buffer is None or buffer.size < math.prod(shape):
            return aligned_empty(shape)
        taken, buffer = np.split(buffer, [math.prod(shape)])
        return taken.reshape(shape)

    for source, clips in enumerate(sources):
        groups: dict[tuple[Preprocessing, bool], list[Pooler]] = {}
        for pooler in poolers:
            if pooler.source == source:
                groups.setdefault((pooler.preprocessing, pooler.band_weights), []).append(pooler)
        # One group streams the clips itself. Several share a block of them at a time.
        blocks = [(slice(None), clips)] if len(groups) <= 1 else _blocks(clips, len(poolers))
        for rows, block in blocks:
            for number, ((preprocessing, band_weights), group) in enumerate(groups.items()):
                poolings, counted = (
                    [pooler.pooling for pooler in group],
                    None if number else advance,
                )
                pooled = pool_each(
                    block,
                    poolings,
                    preprocessing,
                    band_weights,
                    names[rows],
                    counted,
                    empty if block is clips else None,
                )
                for pooler, piece in zip(group, pooled, strict=True):
                    if len(piece) == len(clips):
                        vectors[pooler] = piece
                        continue
                    if pooler not in vectors:
                        vectors[pooler] = empty((len(clips), *piece.shape[1:]))
                    vectors[pooler][rows] = piece
    return vectors


def _blocks(
    clips: Sequence[NDArray[np.floating]], poolers: int
) -> Iterator[tuple[slice, Sequence[NDArray[np.floating]]]]:
    block: list[NDArray[np.floating]] = []
    size = 0
    for stop in range(1, len(clips) + 1):
        block.append(clip := clips[stop - 1])
        size += clip.nbytes + 4 * poolers * clip[0].size
        if size >= BLOCK_BYTES or stop == len(clips):
            yield slice(stop - len(block), stop), block
            block, size = [], 0
