"""Pooling with a user's own operator, whose vectors may have another width than the frames."""

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.pool.batch import Batch
from asdpool.pool.inputs import ClipReader, Floats
from asdpool.pool.operators import Pooling


def apply_operator(pooling: Pooling, batch: Batch, index: int) -> Floats:
    """The vector of one clip of the batch."""
    frames = batch.frames(index).astype(np.float32)
    try:
        vector = np.asarray(pooling.code(frames, **pooling.parameters))
    except Exception as error:
        raise batch.error(index, f"operator {pooling} failed: {error!r}") from error
    if vector.ndim != 1 or not vector.size or vector.dtype.kind not in "fiub":
        raise AsdpoolError(
            f"operator {pooling} gave {vector.dtype} of shape {vector.shape} for frames of "
            f"shape {frames.shape}; it must give one row of real numbers"
        )
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise batch.error(index, f"operator {pooling} gave NaN or infinity")
    return vector.astype(np.float32)


def stack_vectors(pooling: Pooling, vectors: list[Floats], source: ClipReader) -> Floats:
    """All clips' vectors, with their bands apart where the width is a multiple of the frames'."""
    if not vectors:
        return np.empty((0, *source.frame_shape), np.float32)
    for index, vector in enumerate(vectors):
        if len(vector) != len(vectors[0]):
            cause = f"operator {pooling} gave {len(vector)} values, but {len(vectors[0])} before"
            raise source.error(index, f"{cause}; every clip needs the same number")
    stacked = np.stack(vectors)
    if len(source.frame_shape) == 1:
        return stacked
    if stacked.shape[1] % source.width:
        return stacked[:, None]
    blocks = stacked.reshape(len(stacked), -1, *source.frame_shape)
    return blocks.swapaxes(1, 2).reshape(len(stacked), source.frame_shape[0], -1)
