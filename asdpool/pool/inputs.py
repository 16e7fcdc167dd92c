"""The caller's clips: checked, named in errors, and fetched in runs of a size that stays cached."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from asdpool.common.errors import AsdpoolError, ClipError

MAX_FRAMES = 1 << 22  # 37 hours of logmel
MAX_WIDTH = 1 << 20  # values in a frame; BEATs has 6144
MAX_MAGNITUDE = 1e35  # up to here, no partial sum overflows float32

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
ClipsLike = NDArray[Any] | Sequence[Any]
# Consecutive clips of one dtype, each (time, *frame shape): one array, or a list.
Run = NDArray[Any] | list[NDArray[Any]]
# What pooling has found out about some clips: for each way to measure it, each clip's emphasis.
Statistics = dict[object, dict[int, Doubles]]

_KERNEL_DTYPES = (np.dtype(np.float32), np.dtype(np.float16))


class ClipReader:
    """A sequence of clips, each of which is fetched once. The first one fixes the frame shape."""

    def __init__(self, clips: ClipsLike, names: Sequence[str] | None = None) -> None:
        if isinstance(clips, str | bytes | Mapping) or not hasattr(clips, "__getitem__"):
            raise AsdpoolError(
                f"clips must be an array or a list of arrays, not {type(clips).__name__}"
            )
        stacked = isinstance(clips, np.ndarray | np.generic) and clips.dtype != object
        shape = np.shape(clips) if stacked else ()
        if stacked and len(shape) not in (3, 4):
            raise AsdpoolError(
                f"clips have shape {shape}, not (clips, time, values) or "
                "(clips, time, bands, channels); put a single clip in a list"
            )
        self._clips, self._names = clips, names
        self._stacked = stacked
        self.count = len(clips)
        if names is not None and len(names) != self.count:
            raise AsdpoolError(f"there are {len(names)} names for {self.count} clips")
        if not self.count and not stacked:
            raise AsdpoolError("there are no clips to pool")
        self.frame_shape: tuple[int, ...] = shape[2:]
        self.clip_bytes = 1
        if self.count:
            self._first = self._fetch(0)
            self.frame_shape = self._first.shape[1:]
            self.clip_bytes = self._first.nbytes
        self.width = math.prod(self.frame_shape)

    def error(self, index: int, cause: str) -> ClipError:
        """An error that names clip `index`."""
        name = f"clip {index}" if self._names is None else self._names[index]
        return ClipError(f"{name}: {cause}")

    def runs(self, indices: range, size: int) -> Iterator[tuple[int, Run]]:
        """Runs of about `size` bytes that cover `indices`, each with its first clip's index."""
        if self._stacked:  # slices need no work per clip
            step = max(1, size // self.clip_bytes)
            for first in indices[::step]:
                yield first, _for_kernels(self._clips[first : min(first + step, indices.stop)])
            return
        run: list[NDArray[Any]] = []
        held = 0
        for index in indices:
            clip = self._fetch(index) if index else self._first
            if run and clip.dtype != run[0].dtype:
                yield index - len(run), run
                run, held = [], 0
            run.append(clip)
            held += clip.nbytes
            if held + clip.nbytes > size or index == indices[-1]:
                yield index + 1 - len(run), run
                run, held = [], 0

    def _fetch(self, index: int) -> NDArray[Any]:
        fetched = self._clips[index]
        try:
            clip = np.asarray(fetched)
        except (ValueError, TypeError, RuntimeError) as error:
            cause = str(error).partition("\n")[0]
            raise self.error(index, f"is not an array of numbers: {cause}") from error
        if fault := self._fault(clip):
            raise self.error(index, fault)
        return _for_kernels(clip)

    def _fault(self, clip: NDArray[Any]) -> str | None:
        if clip.dtype.kind not in "fiub":
            return f"holds {clip.dtype} values, not real numbers"
        if clip.ndim not in (2, 3):
            return f"has shape {clip.shape}, not (time, values) or (time, bands, channels)"
        if not clip.size:
            return f"is empty, with shape {clip.shape}; a clip needs at least one frame"
        if self.frame_shape and clip.shape[1:] != self.frame_shape:
            return (
                f"has frames of shape {clip.shape[1:]}, but the first clip's are "
                f"{self.frame_shape}; time must be the first axis"
            )
        if len(clip) > MAX_FRAMES:
            return f"has {len(clip)} frames, over the limit of {MAX_FRAMES}; cut it into windows"
        if clip.size > MAX_WIDTH * len(clip):
            return f"has frames of shape {clip.shape[1:]}, over the limit of {MAX_WIDTH} values"
        return None


def _for_kernels(frames: Any) -> NDArray[Any]:
    """Contiguous, native float32 or float16; a copy only if `frames` is something else."""
    if frames.dtype in _KERNEL_DTYPES:
        return np.ascontiguousarray(frames)
    with np.errstate(over="ignore"):  # the infinities are reported later, with the clip's name
        return np.ascontiguousarray(frames, np.float32)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> NDArray[Any]:
    """A new array that starts on a cache line, so that no vector load or store spans two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    room = np.empty(size + 64, np.uint8)
    return room[-room.ctypes.data % 64 :][:size].view(dtype).reshape(shape)
