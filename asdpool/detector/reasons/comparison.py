"""A window beside the normal ones like it, and what is plain from their levels alone."""

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import BANDS, MEDIANS, Floats, Sound, Summary, median, relief

AUDIBLE, DOUBLE, CLEAR = 1.0, 3.0, 6.0  # dB: just heard, twice the power, twice the pressure
MOST = 2 / 3
WANDER = 0.005  # of its speed: what every motor does
_ALL = 7 / 8  # or nearly
_LIKE, _KNOWN = 8, 64  # normal windows that show how the levels vary, and which speeds occur
_AS_NEAR = 1.5  # times the nearest one's distance

Places = NDArray[np.intp]


class Levels:
    """Summaries taken apart, with windows along the first axis if there are several."""

    def __init__(self, summaries: NDArray[np.floating], cells: int, bands: int) -> None:
        rows: Floats = summaries.astype(np.float64)
        self.spectrum = rows[..., :cells]
        self.usual, self.peak = rows[..., MEDIANS][..., :bands], rows[..., -BANDS:][..., :bands]


class Comparison:
    """A window and the `normal` ones, by their summaries, below `top_hz`.

    Of the windows `like` the `heard` one in timbre, the first `near` say what is normal. A change's
    `size` is the root sum of squares, over the bands, of the dB beyond all of them.
    """

    def __init__(
        self, sound: Sound, heard: Summary, normal: Summary, top_hz: float, ignore_gain: bool
    ) -> None:
        cells = int(np.count_nonzero(sound.cell_hz < top_hz))
        bands = max(1, int(np.count_nonzero(sound.band_hz[1:] <= top_hz)))
        self.sound, self.heard = sound, Levels(heard, cells, bands)
        offsets = self.heard.usual - normal[:, MEDIANS][:, :bands]
        gains = median(offsets, axis=1)
        # Absolute differences, so that a change in a few bands does not pick other windows.
        distances = np.abs(offsets - gains[:, None]).mean(axis=1)
        rows = np.argsort(distances, kind="stable")[:_KNOWN]
        self.near = int(np.count_nonzero(distances[rows[:_LIKE]] <= _AS_NEAR * distances[rows[0]]))
        known = np.asarray(normal[rows] + np.float32(ignore_gain * gains[rows, None]))
        self.like, self.spectra = Levels(known[:_LIKE], cells, bands), known[:, :cells]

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
        """One gain, if it explains three quarters of how far levels and peaks are out of range."""
        gains = median(self.heard.usual - self.like.usual, axis=1)[:, None]
        heard, like = (np.hstack([side.usual, side.peak]) for side in (self.heard, self.like))
        beyond, rest = (np.abs(outside(heard, like + db)).mean() for db in (0, gains))
        bands, gain = np.arange(len(self.heard.usual)), float(self.normal(gains)[0])
        if min(beyond, abs(gain)) <= AUDIBLE or 4 * rest >= beyond:
            return None
        rough = np.abs(relief(np.vstack([self.heard.spectrum, self.like.spectrum]), 16)).mean(1)
        if rough[0] < _ALL * rough[1:].min():  # added sound fills the gaps between tones
            return None
        return self.throughout("level", beyond * len(bands) ** 0.5, bands, gain)

    def frequencies(self, heard: Floats, like: Floats, kind: str) -> SoundChange | None:
        """The run of bands that rose or fell most."""
        moved, beyond = heard - self.normal(like), outside(heard, like)
        centre = int(np.abs(beyond).argmax())
        if abs(beyond[centre]) < AUDIBLE:
            return None
        bands = next(run for run in runs(moved / moved[centre] >= 1 / 3) if centre in run)
        size, db = float(np.linalg.norm(beyond[bands])), float(median(moved[bands]))
        return self.throughout(kind, size, bands, db)


def outside(heard: Floats, like: Floats) -> Floats:
    """How far each value lies above or below all that are `like` it."""
    return np.asarray(heard - heard.clip(like.min(axis=0), like.max(axis=0)))


def runs(chosen: NDArray[np.bool_], gap: int = 1) -> list[Places]:
    """The chosen places, split where they are more than `gap` apart."""
    places = np.flatnonzero(chosen)
    return np.split(places, np.flatnonzero(np.diff(places) > gap) + 1)
