"""Which axis of an imported array is time, which the bands and which the channels."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.storage.model import USUAL_BANDS

Shape = tuple[int, ...]
Profile = tuple[NDArray[np.float64], NDArray[np.float64]]

_FRAME = ("time", "bands", "dims")
_EXAMPLES = {1: "dims", 2: "time,dims or dims,time", 3: "batch,time,dims or time,bands,dims"}
_FEWEST = 8  # clips and positions, so that noise seldom passes for a pattern


@dataclass(frozen=True)
class Axes:
    """A name for each axis. ``batch`` has length 1, and a number picks that one position.

    Without names, an array is (time, dims) or (time, bands, dims).
    """

    names: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Axes":
        names = tuple(re.split(r"[\s,]+", text.lower().strip("() ").replace("channels", "dims")))
        kept = [name for name in names if not re.fullmatch(r"batch|-?[0-9]{1,9}", name)]
        if "dims" not in kept or len(set(kept).intersection(_FRAME)) < len(kept):
            raise AsdpoolError(
                f"axes must name the array's axes in order, as in batch,time,dims, not "
                f"{text[:80]!r}; use dims and, where they apply, time, bands and batch"
            )
        return cls(names)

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


def find_axes(shapes: Sequence[Shape], sample: Callable[[Axes], list[Profile]]) -> Axes:
    """The axes of arrays of these shapes, or a refusal. `sample` reads a few under given axes.

    Only time takes three lengths or more. Where no axis does, time is first unless the shape or
    the values speak against that.
    """
    [(rank, _)] = Counter(map(len, shapes)).most_common(1)
    alike = Counter(shape for shape in shapes if len(shape) == rank)
    [(shape, _)] = alike.most_common(1)
    counts = [len(set(lengths)) for lengths in zip(*alike, strict=True)]
    batches = len(list(takewhile(lambda n: shape[n] == counts[n] == 1, range(rank - 2))))
    inner, counts = shape[batches:], counts[batches:]
    names = {1: ("dims",), 2: ("time", "dims"), 3: _FRAME}.get(len(inner))
    if len(inner) == 2 and counts[0] == 1 and counts[1] > 2:
        return Axes(("batch",) * batches + ("dims", "time"))
    axes = Axes(("batch",) * batches + names if names and (batches or rank == 1) else ())
    if len(inner) in (2, 3) and counts[0] > max(2, *counts[1:]):
        return axes
    is_steady = names and max(counts) < 3 and (len(inner) == 3 or counts[-1] == 1)
    if is_steady and (rank == 1 or _looks_plain(inner, batches)):
        over_time, over_values = map(_pattern, zip(*sample(axes), strict=True))
        if over_values > over_time or (over_time == 0 and rank > 1):
            return axes
    raise AsdpoolError(
        f"the arrays, of shape {shape}, do not show which axis is time; name their axes in order "
        f"with --axes, as in {_EXAMPLES.get(rank, 'batch,channels,bands,time')}"
    )


def _looks_plain(shape: Shape, batches: int) -> bool:
    """False for what may be one frame's bands, stacked layers, a feature map or a spectrogram."""
    first, last = shape[0], shape[-1]
    if len(shape) == 3 and (batches or shape[1] > max(USUAL_BANDS, first)):
        return False
    # Models have round widths, and a clip's length is seldom round.
    is_odd = last % (16 if len(shape) == 2 else 8) and max(last, first / 8) > 32
    ends_in_time = is_odd and (last > first or first % 16 == 0)
    return first == 1 or not (ends_in_time or (batches and first <= USUAL_BANDS))


@np.errstate(all="ignore")
def profile(frames: NDArray[Any]) -> Profile:
    """A clip's mean at each time, and of each value of a frame."""
    return frames.mean((1, 2), float), frames.mean(0, float).ravel()


@np.errstate(all="ignore")
def _pattern(profiles: Sequence[NDArray[np.float64]]) -> float:
    """The rank correlation that two thirds of the clips reach with the next; 0 if it is chance.

    Each value has its own level in all clips, whereas events come at other times in each.
    """
    length = min(map(len, profiles))
    if min(length, len(profiles)) < _FEWEST:
        return 0.0
    ranks = [np.sort(row[:length]).searchsorted(row[:length]) for row in profiles]
    usual = float(np.quantile(np.nan_to_num(np.diagonal(np.corrcoef(ranks), 1)), 1 / 3))
    return usual if usual > max(0.2, 1.5 / length**0.5) else 0.0
