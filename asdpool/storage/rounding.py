"""Whether a cache's type is too narrow to keep the frames apart."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from asdpool.common.errors import Note, some_of
from asdpool.storage.model import Encoded, Frames, Provenance

_SAMPLED_FRAMES, _SAMPLED_VALUES = 8, 4096
# Of normally distributed values, this share round to one number where a step of the type is about
# 0.7 of their standard deviation.
_FLUSHED_SHARE = 0.2


class RoundingCheck:
    """Counts, for each folder, the values that differ but become equal once they are stored.

    A few frames of each clip are compared with each other, and with those of the clip before.
    """

    def __init__(self, provenance: Provenance) -> None:
        self._dtype = provenance.stored_dtype
        self._before: Frames | None = None
        self._different: Counter[tuple[str, int]] = Counter()
        self._flushed: Counter[tuple[str, int]] = Counter()

    def add(self, *clips: Encoded) -> None:
        """Look at clips that are known not to overflow."""
        for clip in clips:
            if np.can_cast(clip.frames.dtype, self._dtype):
                continue
            frames = clip.frames[:: -(-len(clip.frames) // _SAMPLED_FRAMES)]
            frames = frames.reshape(len(frames), -1)
            sample = frames[:, :: -(-frames.shape[1] // _SAMPLED_VALUES)].copy()
            # A clip is told from the one before it, and a frame from the one before it.
            before = sample if self._before is None else self._before
            shared = min(len(sample), len(before))
            folder = clip.path.rpartition("/")[0]
            pairs = ((sample[:shared], before[:shared]), (sample[1:], sample[:-1]))
            for kind, (later, earlier) in enumerate(pairs):
                differ = later != earlier
                merged = differ & (later.astype(self._dtype) == earlier.astype(self._dtype))
                self._different[folder, kind] += int(differ.sum())
                self._flushed[folder, kind] += int(merged.sum())
            self._before = sample

    def flushed(self) -> set[str]:
        """The folders whose clips lose too much."""
        counts = self._different.items()
        return {key[0] for key, count in counts if self._flushed[key] > _FLUSHED_SHARE * count}


def rounding_notes(folders: Iterable[str], provenance: Provenance) -> list[Note]:
    """The note on the folders that a `RoundingCheck` found, if there are any."""
    if not (names := sorted(f"{folder or '.'}/" for folder in folders)):
        return []
    remedy = "store float32" if provenance.dtype == "float16" else "centre or rescale the arrays"
    text = (
        f"{provenance.dtype} is too narrow for the frames in {some_of(names)}: over "
        f"{_FLUSHED_SHARE:.0%} of the differences between their values round to zero, which can "
        f"hide faults; {remedy}, in a new cache"
    )
    return [Note(text, "rounding")]
