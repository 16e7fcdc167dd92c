"""Pooling with a user's own operator, whose vectors may have another width than the frames."""

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.pool.batch import Batch
from asdpool.pool.inputs import ClipReader, Floats
from asdpool.pool.operators import Pooling, WithBands


def apply_operator(pooling: Pooling, batch: Batch, index: int, shape: tuple[int, ...]) -> Floats:
    """The vector of one clip of the batch, whose frames have that `shape`."""
    function, frames = pooling.code, batch.frames(index).astype(np.float32)
    if banded := isinstance(function, WithBands):
        function, frames = function.function, frames.reshape(len(frames), -1, shape[-1])
    try:
        vector = np.asarray(function(frames, **pooling.parameters))
    except Exception as error:
        raise batch.error(index, f"operator {pooling} failed: {error!r}") from error
    if not 1 <= vector.ndim <= 1 + banded or not vector.size or vector.dtype.kind not in "fiub":
        raise AsdpoolError(
            f"operator {pooling} gave {vector.dtype} of shape {vector.shape} for frames of "
            f"shape {frames.shape}; it must give one row of real numbers"
            + (", or one for each band" if banded else "")
        )
    if not (np.abs(vector) <= np.finfo(np.float32).max).all():
        raise batch.error(index, f"operator {pooling} gave NaN or infinity")
    return vector.astype(np.float32)


def stack_vectors(pooling: Pooling, vectors: list[Floats], source: ClipReader) -> Floats:
    """All clips' vectors, with their bands apart where the width is a multiple of the frames'."""
    if not vectors:
        return np.empty((0, *source.frame_shape), np.float32)
    for index, vector in enumerate(vectors):
        if vector.shape != vectors[0].shape:
            cause = f"operator {pooling} gave shape {vector.shape}, but {vectors[0].shape} before"
            raise source.error(index, f"{cause}; every clip needs the same number of values")
    stacked = np.stack(vectors)
    if len(source.frame_shape) == 1:
        return stacked.reshape(len(stacked), -1)
    if stacked.ndim == 3:
        return stacked
    if stacked.shape[1] % source.width:
        return stacked[:, None]
    blocks = stacked.reshape(len(stacked), -1, *source.frame_shape)
    return blocks.swapaxes(1, 2).reshape(len(stacked), source.frame_shape[0], -1)
