"""A tone that is new or louder in the mean spectrum."""

import numpy as np

from asdpool.detector.reasons.comparison import CLEAR, DOUBLE, WANDER, Comparison
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import Floats, decibels, relief

_AROUND = 32  # a tone stands out from 1/32 of the cells on each side


def find_tone(compared: Comparison, known: Floats) -> SoundChange | None:
    """A narrow peak that is higher above its surroundings than any `known` one."""
    sound, heard = compared.sound, compared.heard.spectrum
    side, hertzes = len(sound.cell_hz) // _AROUND * sound.blur, sound.cell_hz[: len(heard)]
    rises = relief(np.vstack([heard, known[: len(compared.like.usual)]]), side)
    height, heights, normal = rises[0], rises[1:], compared.normal(known)
    second, highest = np.sort(np.vstack([_widened(heights), 0 * height]).clip(0), axis=0)[-2:]
    passing = (highest - second).max()  # tones as high as this come and go in normal sound
    bar = np.maximum(highest + sound.noise_db, passing)
    beyond = np.minimum(height - bar, heard - normal - sound.noise_db)
    crests = (heard >= _widened(_widened(heard))) & (beyond >= DOUBLE)
    if not crests.any():
        return None
    cell = int(np.where(crests, beyond, 0).argmax())
    around, power = slice(cell - 1, cell + 2), 10 ** (heard / 10)
    hertz = float(np.average(hertzes[around], weights=power[around]))
    reach = max(2 * sound.blur * (hertzes[cell] - hertzes[cell - 1]), WANDER * hertz)
    apart, added = np.abs(hertzes - hertz), np.maximum(power - 10 ** (normal / 10), 0)
    course = sound.cells[:, around].sum(axis=1, dtype=np.float64)
    sums = np.concatenate([[0.0], np.cumsum(course - course.mean() / 2)])
    last = int((sums - np.minimum.accumulate(sums)).argmax())
    first, db = int(sums[: last + 1].argmin()), float(heard[cell] - normal[cell])
    # A warble or a voice spreads over the cells beside it.
    narrow = added[apart <= reach].sum() >= 0.8 * added[apart <= 4 * reach].sum()
    start, end, seconds = 0.0, sound.seconds, None
    if last - first < 3 / 4 * len(course):
        start, end = (first + 0.5) * sound.cell_step, (last + 0.5) * sound.cell_step
        seconds = end - start
        db = float(decibels(sound.cells[first:last].mean(axis=0))[cell] - normal[cell])
    usual = compared.normal(heights)
    gone = np.minimum(usual - _widened(height), normal - heard)[apart <= hertz / 10]
    if not narrow or gone.max() >= max(CLEAR, height[cell] / 2):  # or it only moved
        return None
    louder = usual[cell] >= max(CLEAR, db / 2)
    kind, size = "louder-tone" if louder else "tone", float(beyond[cell])
    count = int(np.count_nonzero(crests & (beyond >= size / 2)))
    low, high = float(hertz - reach), float(hertz + reach)
    return SoundChange(kind, size, start, end, low, high, db, seconds, hertz, count)


def _widened(values: Floats) -> Floats:
    """The highest of each cell and its neighbours, as a tone that moved by a cell is the same."""
    places = np.arange(-1, 2)[:, None] + np.arange(values.shape[-1])
    return np.asarray(values.take(places, axis=-1, mode="clip").max(axis=-2))
