"""The lines of the mean spectrum: a tone that is new or louder, or all moved by another speed."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.reasons.comparison import CLEAR, DOUBLE, MOST, Comparison, Places
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import CELLS, Floats, Sound, decibels

_AROUND = 64  # a tone stands out from 1/64 of the cells on each side, or at least four
_SPEEDS = np.exp(np.arange(-150, 151) / 1000)  # from 14% slower to 16% faster
_WANDER = 0.005  # of its speed: what every motor does
_CHANCE = 1e-5  # that so many lines meet at one of the thousand or so speeds and windows


def find_speed(compared: Comparison, known: Floats) -> tuple[SoundChange, Floats] | None:
    """The speed that lays the lines on a like window's, and the `known` spectra at both speeds.

    More lines must meet than chance allows, or else most of them, by height. Those of other
    machines stay where they are, so only the lines that meet must be new to every known window.
    """
    sound, cells = compared.sound, np.arange(known.shape[1])
    _, places, heights = _lines(compared.heard.spectrum[None], sound)

    def shared(spectra: Floats, speeds: Floats) -> tuple[Floats, NDArray[Any]]:
        """The height that lines have in common, (spectra, speeds, lines), and each one's total."""
        owners, theirs, rises = _lines(spectra, sound)
        marks = np.zeros((len(spectra), _slot(len(cells) / speeds)[0] + 1), np.float32)
        marks[owners, _slot(theirs) + np.arange(-1, 2)[:, None]] = rises
        met = marks.take(_slot(places / speeds[:, None]), axis=1)
        return np.minimum(met, heights.astype(np.float32)), np.bincount(owners, rises, len(spectra))

    common, totals = shared(compared.like.spectrum, _SPEEDS)
    fits = common.sum(axis=2)
    row = int(fits.max(axis=1).argmax())
    best = np.flatnonzero(fits[row] == fits[row].max())
    speed, moved = _SPEEDS[middle := best[len(best) // 2]], common[row, middle]
    count, usual = np.count_nonzero(moved), np.count_nonzero(common[row]) / len(_SPEEDS)
    if not count or abs(speed - 1) <= _WANDER:
        return None
    chance = count * math.log(usual) - usual - math.lgamma(count + 1)  # its log, by Poisson
    most = moved.sum() >= max(MOST * heights.sum(), MOST * totals[row], 2 * CLEAR)
    if chance > math.log(_CHANCE) and not most:
        return None
    if 2 * shared(known, np.ones(1))[0][..., moved > 0].sum(axis=2).max() >= moved.sum():
        return None
    low, high = map(float, sound.cell_hz[1] * places[moved > 0][[0, -1]])
    percent = round(100 * float(speed - 1), 1)
    change = SoundChange("speed", moved.max(), 0.0, sound.seconds, low, high, 0.0, percent=percent)
    both = np.maximum(known, known.take((cells / speed).round().astype(int), axis=1, mode="clip"))
    return change, np.vstack([both[[row] * compared.near], both])  # the first say what is normal


def _lines(spectra: Floats, sound: Sound) -> tuple[Places, Floats, Floats]:
    """Each line's spectrum, its place in cells, which is the top of a parabola, and its height."""
    step = max(1, round(2 * CELLS / len(sound.wave)))  # a short wave is padded, and its lines wide
    spectra, noise = spectra[:, ::step], _slack(sound) + CLEAR / len(sound.cells)
    left, top, right = spectra[:, 2:-4], spectra[:, 3:-3], spectra[:, 4:-2]
    heights = top - (spectra[:, :-6] + spectra[:, 1:-5] + spectra[:, 5:-1] + spectra[:, 6:]) / 4
    owners, cells = lines = np.nonzero((top > left) & (top >= right) & (heights > noise))
    left, top, right = left[lines], top[lines], right[lines]
    places = cells + 3 + (left - right) / (left - 2 * top + right) / 2
    return owners, step * places, heights[lines] - noise


def _slot(places: Floats) -> Places:
    """Lines meet within a slot on each side, which is 0.1% plus 0.15 cells."""
    return np.asarray((1500 * np.log1p(places / 150)).round(), np.intp)


def find_tone(
    compared: Comparison, known: Floats, focus: tuple[float, float]
) -> SoundChange | None:
    """A narrow peak that is higher above its surroundings than any `known` one."""
    sound, heard = compared.sound, compared.heard.spectrum
    side, like = max(4, len(sound.cell_hz) // _AROUND), len(compared.like.usual)
    rises = _heights(np.vstack([heard, known[:like]], dtype=np.float32), side)
    height, heights, normal = rises[0], rises[1:], compared.normal(known)

    def margin(highest: Floats) -> Floats:
        """A tone that moved by a cell is the same tone."""
        highest = _around(highest.max(axis=0), int(sound.is_fine)).max(axis=0).clip(0)
        return np.asarray(np.minimum(height - highest, heard - normal) - _slack(sound)).clip(0)

    # New beside the near windows is enough, but a tone that others have counts for less.
    new, hertzes = margin(heights[: compared.near]), sound.cell_hz[: len(heard)]
    crests = (heard >= _around(heard, 2).max(axis=0)) & (new >= DOUBLE)
    crests[:2] = False  # drift, not a tone
    if not crests.any():
        return None
    envelope = (known - known.mean(axis=1, keepdims=True)).max(axis=0, keepdims=True)
    beyond = (new + margin(heights) + margin(np.vstack([heights, _heights(envelope, side)]))) / 3
    aside = (hertzes < focus[0]) | (hertzes > focus[1])
    cell = int(np.where(crests, beyond / (1 + aside), 0).argmax())
    around, power = slice(cell - 1, cell + 2), 10 ** (heard / 10)
    hertz = float(np.average(hertzes[around], weights=power[around]))
    reach = max(2 * (hertzes[cell] - hertzes[cell - 1]), _WANDER * hertz)
    apart, added = np.abs(hertzes - hertz), np.maximum(power - 10 ** (normal / 10), 0)
    course = sound.cells[:, around].sum(axis=1, dtype=np.float64)
    sums = np.concatenate([[0.0], np.cumsum(course - course.mean() / 2)])
    last = int((sums - np.minimum.accumulate(sums)).argmax())
    first = int(sums[: last + 1].argmin())
    held, db = course[first:last], float(heard[cell] - normal[cell])
    # A warble or a voice spreads over the cells beside it.
    narrow = added[apart <= reach].sum() >= 0.8 * added[apart <= 4 * reach].sum()
    start, end, seconds = 0.0, sound.seconds, None
    if len(held) < 3 / 4 * len(course):
        start, end = (first + 0.5) * sound.cell_step, (last + 0.5) * sound.cell_step
        seconds = end - start
        db = float(decibels(sound.cells[first:last].mean(axis=0))[cell] - normal[cell])
    usual = compared.normal(heights)
    gone = np.minimum(usual - _around(height, 1).max(axis=0), normal - heard)[apart <= hertz / 10]
    if not narrow or gone.max() >= max(CLEAR, height[cell] / 2):  # or it only moved
        return None
    louder = usual[cell] >= max(CLEAR, db / 2)
    kind, size = "louder-tone" if louder else "tone", float(beyond[cell])
    count = int(np.count_nonzero(crests & (beyond >= size / 2)))
    low, high = float(hertz - reach), float(hertz + reach)
    return SoundChange(kind, size, start, end, low, high, db, seconds, hertz, count)


def _slack(sound: Sound) -> float:
    """The dB that noise alone can reach."""
    return 10 * math.log10(1 + 4 / len(sound.cells) ** 0.5 + 6 / len(sound.cells))


def _around(values: Floats, side: int, step: int = 1) -> Floats:
    """Each `step`-th value along the last axis, with its neighbours along a new one before it."""
    places = np.arange(-side, side + 1)[:, None] + np.arange(0, values.shape[-1], step)
    return values.take(places, axis=-1, mode="clip")


def _heights(spectra: Floats, side: int) -> Floats:
    """Each cell above the median around it, which is smooth enough to take at only some cells."""
    medians = np.sort(_around(spectra, side, side), axis=1)[:, side, :, None]
    slopes = np.diff(medians, axis=1, append=medians[:, -1:]) / side
    floor = (medians + slopes * np.arange(side, dtype=spectra.dtype)).reshape(len(spectra), -1)
    return np.asarray(spectra - floor[:, : spectra.shape[1]])
