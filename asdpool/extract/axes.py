"""Which axis of an imported array is time, which the bands and which the channels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError, Note
from asdpool.storage.model import USUAL_BANDS

Shape = tuple[int, ...]

_FRAME = ("time", "bands", "dims")
_SYNONYMS = {"channels": "dims"}


@dataclass(frozen=True)
class Axes:
    """A name for each axis. ``batch`` has length 1, and a number picks that one position.

    Without names, an array is (time, dims) or (time, bands, dims).
    """

    names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Axes":
        words = re.split(r"[\s,]+", text.lower().strip("() "))
        names = tuple(_SYNONYMS.get(word, word) for word in words)
        kept = [name for name in names if not re.fullmatch(r"batch|-?[0-9]{1,9}", name)]
        if "dims" not in kept or len(set(kept).intersection(_FRAME)) < len(kept):
            raise AsdpoolError(
                f"axes must name the array's axes in order, as in batch,time,dims, not "
                f"{text[:80]!r}; use dims and, where they apply, time, bands and batch"
            )
        return cls(names)

    def __str__(self) -> str:
        return ",".join(self.names)

    @property
    def recorded(self) -> dict[str, str]:
        """What a cache must remember, because the same file would give other frames without it."""
        kept = [name for name in self.names if name != "batch"]
        in_order = kept == [name for name in _FRAME if name in kept]
        return {} if in_order else {"axes": ",".join(kept)}

    def frame_shape(self, shape: Shape) -> Shape:
        """The (time, bands, channels) that an array of this shape gives."""
        lengths = dict(zip(self._of(shape), shape, strict=True))
        return tuple(lengths.get(name, 1) for name in _FRAME)

    def frames(self, array: NDArray[Any]) -> NDArray[Any]:
        """The array as (time, bands, channels)."""
        names = self._of(array.shape)
        picks = (slice(None) if n in _FRAME else 0 if n == "batch" else int(n) for n in names)
        kept = [name for name in names if name in _FRAME]
        order = [kept.index(name) for name in _FRAME if name in kept]
        return array[tuple(picks)].transpose(order).reshape(self.frame_shape(array.shape))

    def _of(self, shape: Shape) -> Sequence[str]:
        unbatched = tuple(name for name in self.names if name != "batch")
        for names in (self.names, unbatched) if self.names else (("time", "dims"), _FRAME):
            if len(names) == len(shape) and all(map(_fits, names, shape)):
                return names
        expected = ", ".join(self.names) or "time, dims) or (time, bands, channels"
        raise ClipError(f"its shape is {shape}, not ({expected}); name its axes with --axes")


def _fits(name: str, length: int) -> bool:
    if name in _FRAME:
        return length > 0
    return length == 1 if name == "batch" else -length <= int(name) < length


def guess_axes(shapes: Sequence[Shape]) -> tuple[Axes, list[Note]]:
    """The likeliest reading of arrays of these shapes, with a note unless it is the only one."""
    [(rank, _)] = Counter(map(len, shapes)).most_common(1)
    alike = Counter(shape for shape in shapes if len(shape) == rank)
    [(shape, _)] = alike.most_common(1)
    varying = [axis for axis in range(rank) if len({lengths[axis] for lengths in alike}) > 1]
    batches = 0
    while batches < rank - 2 and all(lengths[batches] == 1 for lengths in alike):
        batches += 1
    inner = shape[batches:]
    if not 0 < len(inner) <= len(_FRAME) or (rank == 1 and varying):
        return Axes(), []
    # Only time differs between clips. Two lengths alone may be those of two models.
    time_is_known = len(varying) == 1 and len(alike) > 2
    time = varying[0] - batches if time_is_known else 0
    if rank == 3 and batches and not varying and 1 < inner[0] <= USUAL_BANDS:
        return Axes(), [_note(shape, Axes(), "batch,time,dims")]
    names = ["bands", "dims"][-max(len(inner) - 1, 1) :]
    if rank > 1:
        names.insert(time, "time")
    axes = Axes(("batch",) * batches + tuple(names))
    if rank == 1:
        return axes, [_note(shape, axes, "")]
    if batches or time:
        is_plain = len(inner) == 2 and not time and (time_is_known or inner[0] == 1)
        other = ",".join(_FRAME) if rank == 3 and not time_is_known else ""
        return axes, [] if is_plain else [_note(shape, axes, other)]
    if rank == 3 and shape[1] > max(USUAL_BANDS, shape[0]):  # such as every layer's frames
        return Axes(), [_note(shape, axes, "bands,time,dims")]
    # Models have round widths. A spectrogram is (dims, time), and its length is seldom round.
    is_spectrogram = rank == 2 and shape[0] % 16 == 0 and shape[1] % 8 and 0 not in varying
    if is_spectrogram and shape[1] > 2 * USUAL_BANDS:
        return Axes(), [_note(shape, axes, "dims,time")]
    return Axes(), []


def _note(shape: Shape, axes: Axes, other: str) -> Note:
    time, bands, dims = axes.frame_shape(shape)
    frames = "1 frame" if time == 1 else f"{time} frames"
    values = f"{dims} values" if bands == 1 else f"{bands} bands of {dims} values"
    text = (
        f"the shape {shape} is ambiguous, and is read as {frames} of {values}; confirm that with "
        f"--axes {axes if axes.names else ','.join(_FRAME)}, or import into a new cache with "
        + (f"another order, such as --axes {other}" if other else "another order")
    )
    return Note(text, "axes")
