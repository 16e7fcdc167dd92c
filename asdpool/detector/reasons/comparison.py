"""A window beside the normal ones like it, and what is plain from their levels alone."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import BANDS, MEDIANS, Floats, Sound, median

AUDIBLE, DOUBLE, CLEAR = 1.0, 3.0, 6.0  # dB: just heard, twice the power, twice the pressure
MOST = 2 / 3
_ALL = 7 / 8  # of the bands

Places = NDArray[np.intp]


@dataclass(frozen=True)
class Levels:
    """Summaries taken apart, with windows along the first axis if there are several."""

    spectrum: Floats
    usual: Floats
    peak: Floats

    @classmethod
    def of(cls, summaries: NDArray[np.floating], cells: int, bands: int) -> "Levels":
        rows = summaries.astype(np.float64)
        usual, peak = rows[..., MEDIANS], rows[..., -BANDS:]
        return cls(rows[..., :cells], usual[..., :bands], peak[..., :bands])


@dataclass(frozen=True)
class Comparison:
    """Of the windows `like` the `heard` one, the first `near` say what is normal.

    A change's `size` is the root sum of squares, over the bands, of the dB beyond all of them.
    """

    sound: Sound
    heard: Levels
    like: Levels
    near: int

    def normal(self, levels: Floats) -> Floats:
        return median(levels[: self.near])

    def is_wide(self, bands: Places) -> bool:
        return len(bands) >= _ALL * len(self.heard.usual)

    def throughout(self, kind: str, size: float, bands: Places, db: float) -> SoundChange:
        """A change in these bands that lasts as long as the window."""
        low, high = map(float, self.sound.band_hz[[bands[0], bands[-1] + 1]])
        wide = self.is_wide(bands)
        return SoundChange(kind, size, 0.0, self.sound.seconds, low, high, db, everywhere=wide)

    def level(self) -> SoundChange | None:
        """All bands, and their peaks, moved by about as much."""
        heard, like = self.heard, self.like
        moved = heard.usual - self.normal(like.usual)
        gain = float(median(moved))
        if abs(gain) < AUDIBLE:
            return None
        along = np.flatnonzero(np.abs(moved - gain) < abs(gain) * 2 / 3)
        peaks = median(heard.peak - like.peak, axis=1) / gain
        if not self.is_wide(along) or peaks.max() < 1 / 2:
            return None
        # Against the near windows alone: the others may be of a louder way of running.
        least = max(0.0, (median(heard.usual - like.usual[: self.near], axis=1) / gain).min())
        size = least * abs(gain) * len(moved) ** 0.5
        return self.throughout("level", size, np.arange(len(moved)), gain) if least else None

    def frequencies(self, heard: Floats, like: Floats, kind: str) -> SoundChange | None:
        """The run of bands that rose or fell most."""
        moved, beyond = heard - self.normal(like), heard - heard.clip(like.min(0), like.max(0))
        centre = int(np.abs(beyond).argmax())
        if abs(beyond[centre]) < AUDIBLE:
            return None
        bands = next(run for run in runs(moved / moved[centre] >= 1 / 3) if centre in run)
        size, db = float(np.linalg.norm(beyond[bands])), float(median(moved[bands]))
        return self.throughout(kind, size, bands, db)


def runs(chosen: NDArray[np.bool_], gap: int = 1) -> list[Places]:
    """The chosen places, split where they are more than `gap` apart."""
    places = np.flatnonzero(chosen)
    return np.split(places, np.flatnonzero(np.diff(places) > gap) + 1)
