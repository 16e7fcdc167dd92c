"""A run of clips as the kernels see it, and as a user's own operator does."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.pool.inputs import ClipReader, Floats, Run, aligned_empty
from asdpool.pool.kernels import eat
from asdpool.pool.kernels.tiles import TILE
from asdpool.pool.kernels.walk import Clips, Integers
from asdpool.pool.operators import Pooling, WithBands
from asdpool.pool.preprocessing import Preprocessing

# Numba has no float16, so the kernels get its bits.
_LIKE: dict[int, NDArray[Any]] = {4: np.empty(0, np.float32), 2: np.empty(0, np.uint16)}


class Batch:
    """Pre-processed clips, ready for the kernels.

    The kernels work on whole tiles, so frames of another width are padded with zeros. With
    `bands` above 1, each band of each clip counts as a clip.
    """

    def __init__(
        self, source: ClipReader, first: int, run: Run, preprocessing: Preprocessing, bands: int = 1
    ) -> None:
        self._source, self._first, self._bands = source, first, bands
        self._width = source.width // bands
        self._padded = -(-self._width // TILE) * TILE
        self._hold(run if bands == 1 and self._padded == self._width else self._rearranged(run))
        if preprocessing.low != "none" or preprocessing.high != "none":
            treated = aligned_empty((self.clips.starts[-1], self._padded))
            eat.preprocess(self.clips, *eat.constants(preprocessing), treated)
            self._hold_rows(treated)

    def __len__(self) -> int:
        return len(self.clips.addresses)

    def error(self, index: int, cause: str) -> ClipError:
        """An error that names clip `index`."""
        return self._source.error(self._first + index // self._bands, cause)

    def frames(self, index: int) -> NDArray[Any]:
        """Clip `index`, as a ``(time, values)`` view without the padding."""
        clip = self._arrays[index] if self._rows is None else self._rows[self.span(index)]
        return clip.reshape(len(clip), -1)[:, : self._width]

    def span(self, index: int) -> slice:
        """Where clip `index` lies in an array with an entry for every frame of the batch."""
        return slice(self.clips.starts[index], self.clips.starts[index + 1])

    def part_of(self, vectors: Floats) -> Floats:
        """These clips' rows of one setting's vectors, as a view with a row for each band."""
        return vectors[self._first :].reshape(-1, self._width)[: len(self)]

    def fill(
        self, vectors: Floats, rows: Integers, pool: Callable[[Floats, Integers], None]
    ) -> None:
        """Fill these clips' part of ``vectors[rows]``, and take any padding off.

        ``pool(memory, places)`` writes each row's vectors from its place in the flat memory on.
        """
        if self._padded == self._width:
            pool(vectors.reshape(-1), (rows * vectors.shape[1] + self._first) * vectors.shape[2])
            return
        padded = aligned_empty((len(rows), len(self), self._padded))
        pool(padded.reshape(-1), np.arange(len(rows), dtype=np.int64) * (len(self) * self._padded))
        for row, results in zip(rows, padded, strict=True):
            self.part_of(vectors[row])[:] = results[:, : self._width]

    def _rearranged(self, run: Run) -> Run:
        if isinstance(run, list):
            return [band for clip in run for band in self._rearranged(clip[np.newaxis])]
        count, length = run.shape[:2]
        padded = np.zeros((count, self._bands, length, self._padded), run.dtype)
        padded[..., : self._width] = run.reshape(count, length, self._bands, -1).swapaxes(1, 2)
        return padded.reshape(-1, length, self._padded)

    def _hold(self, run: Run) -> None:
        """Keep `run` alive for as long as the kernels have its addresses."""
        self._arrays = run
        self._rows: Floats | None = None
        if isinstance(run, list):
            addresses = np.array([clip.ctypes.data for clip in run], np.int64)
            length = max(map(len, run))
            starts = np.array([0, *accumulate(map(len, run))], np.int64)
        else:
            address, (count, length) = run.ctypes.data, run.shape[:2]
            addresses = np.arange(
                address, address + run.nbytes, run.nbytes // count, dtype=np.int64
            )
            starts = np.arange(0, count * length + 1, length, dtype=np.int64)
        self.clips = Clips(addresses, starts, length, self._padded, _LIKE[run[0].itemsize])

    def _hold_rows(self, rows: Floats) -> None:
        """Go on with `rows`, which holds new values for all the frames, one after another."""
        self._rows = rows
        addresses = rows.ctypes.data + self.clips.starts[:-1] * (4 * self._padded)
        self.clips = self.clips._replace(addresses=addresses, like=_LIKE[4])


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
