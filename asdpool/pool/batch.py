"""A run of clips as the kernels see it, and what several operators need to know about it."""

from collections.abc import Callable
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import ClipError
from asdpool.pool.inputs import MAX_MAGNITUDE, ClipReader, Doubles, Floats, Run
from asdpool.pool.kernels import eat, rdp
from asdpool.pool.kernels.summary import summarise
from asdpool.pool.kernels.tiles import ALL_FINITE, TILE, Clips, Output
from asdpool.pool.preprocessing import Preprocessing

Deviations = Literal["none", "float32", "float64"]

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
            treated = np.empty((self.clips.starts[-1], self._padded), np.float32)
            eat.preprocess(self.clips, *eat.constants(preprocessing), treated)
            self._hold_rows(treated)
        self._emphases: dict[Deviations, Doubles] = {}

    def summarise(self, **wanted: Floats) -> None:
        """Write the `shifts`, `means` or `maxima` that are named, and see that all is finite."""
        outputs = (
            wanted[name].reshape(-1) if name in wanted else np.empty(self._padded, np.float32)
            for name in ("shifts", "means", "maxima")
        )
        self.check(summarise(self.clips, *outputs))

    def check(self, bad: int) -> None:
        """Raise the error for the clip that a kernel returned, if any."""
        if bad != ALL_FINITE:
            raise self.error(
                bad,
                f"holds NaN, infinity or values beyond {MAX_MAGNITUDE:g}; "
                "repair it or leave it out",
            )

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

    def emphasis(self, deviations: Deviations) -> Doubles:
        """`rdp.log_emphasis` of every frame, from deviations of that precision; 0 for "none"."""
        if deviations not in self._emphases:
            squares = self._emphases[deviations] = np.zeros(self.clips.starts[-1])
            if deviations != "none":
                self._square_deviations(squares, exact=deviations == "float64")
                rdp.log_emphasis(self.clips.starts, squares)
        return self._emphases[deviations]

    def _square_deviations(self, squares: Doubles, *, exact: bool) -> None:
        shifts = np.empty(len(self) * self._padded, np.float32)
        self.summarise(shifts=shifts)
        if exact or not rdp.squared_deviations(self.clips, shifts, squares):
            for index in range(len(self)):
                clip_squares = squares[self.span(index)]
                if not rdp.TRUSTED_SQUARE < clip_squares.max() < np.inf:
                    clip_squares[:] = rdp.exact_squared_deviations(self.frames(index))

    def fill(
        self, vectors: Floats, rows: NDArray[np.int64], pool: Callable[[Output], None]
    ) -> None:
        """Have `pool` write these clips' part of ``vectors[rows]``, and take any padding off."""
        if self._bands == 1 and self._padded == self._width:
            pool(Output(vectors, rows, self._first))
            return
        padded = np.empty((len(rows), len(self), self._padded), np.float32)
        pool(Output(padded, np.arange(len(rows), dtype=np.int64), 0))
        trimmed = padded[..., : self._width].reshape(len(rows), -1, vectors.shape[2])
        vectors[rows, self._first : self._first + trimmed.shape[1]] = trimmed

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
