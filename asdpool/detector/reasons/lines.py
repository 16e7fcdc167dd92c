"""The lines of the mean spectrum: a tone that is new or louder, or all moved by another speed."""

import math
from dataclasses import replace

import numpy as np

from asdpool.detector.reasons.comparison import CLEAR, DOUBLE, MOST, Comparison, Places
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import Floats, Sound, decibels

_AROUND = 64  # a tone stands out from 1/64 of the cells on each side, or at least four
_SPEEDS = np.exp(np.arange(-150, 151) / 1000)  # from 14% slower to 16% faster
_WANDER = 0.005  # of its speed: what every motor does
_CHANCE = 1e-5  # that so many lines meet at one of the thousand or so speeds and windows


def find_speed(compared: Comparison, known: Floats) -> tuple[SoundChange, Floats] | None:
    """The speed that lays the lines on those of a `known` spectrum, and those at both speeds.

    More lines must meet than chance allows, or else most of them, by height. Those of other
    machines stay where they are, so only the lines that meet must have left their places.
    """
    spectra = np.vstack([compared.heard.spectrum, known], dtype=np.float32)
    owners, places, heights = _lines(spectra, compared.sound)
    heard, cells = owners == 0, np.arange(known.shape[1])
    marks = np.zeros((_slot(len(cells) / _SPEEDS)[0] + 1, len(known)), np.float32)
    slots = _slot(places[~heard]) + np.arange(-1, 2)[:, None]
    marks[slots, owners[~heard] - 1] = heights[~heard]
    # The height that each line shares with a known one: (speeds, lines, known).
    shared = np.minimum(marks[_slot(places[heard] / _SPEEDS[:, None])], heights[heard, None])
    fits = shared.sum(axis=1)
    row = int(fits.max(axis=0).argmax())
    best = np.flatnonzero(fits[:, row] == fits[:, row].max())
    speed, moved = _SPEEDS[middle := best[len(best) // 2]], shared[middle, :, row]
    unmoved = shared[len(_SPEEDS) // 2, moved > 0].sum(axis=0).max()
    if abs(speed - 1) <= _WANDER or 2 * unmoved >= moved.sum():
        return None
    count, usual = np.count_nonzero(moved), np.count_nonzero(shared[..., row]) / len(_SPEEDS)
    chance = count * math.log(usual) - usual - math.lgamma(count + 1)  # its log, by Poisson
    total = max(heights[heard].sum(), heights[owners == row + 1].sum())
    if chance > math.log(_CHANCE) and moved.sum() < max(MOST * total, 2 * CLEAR):
        return None
    low, high = map(float, compared.sound.cell_hz[1] * places[heard][moved > 0][[0, -1]])
    size = moved.max() + _slack(compared.sound)
    change = SoundChange("speed", size, 0.0, compared.sound.seconds, low, high, 0.0)
    both = np.maximum(known, known.take((cells / speed).round().astype(int), axis=1, mode="clip"))
    first = both[[row] * compared.near]  # says what is normal
    return replace(change, percent=round(100 * float(speed - 1), 1)), np.vstack([first, both])


def _lines(spectra: Floats, sound: Sound) -> tuple[Places, Floats, Floats]:
    """Each line's spectrum, its place in cells, which is the top of a parabola, and its height."""
    around = _around(spectra, 3).swapaxes(0, 1)
    heights = spectra - around[[0, 1, 5, 6]].mean(axis=0) - _slack(sound)
    lines = (spectra > around[2]) & (spectra >= around[4]) & (heights > 0)
    lines[:, :2] = False  # drift
    (left, top, right), (owners, cells) = around[2:5, lines], lines.nonzero()
    return owners, cells + (left - right) / (left - 2 * top + right) / 2, heights[lines]


def _slot(places: Floats) -> Places:
    """Lines meet within a slot on each side, which is 0.1% plus 0.15 cells."""
    return np.asarray((1500 * np.log1p(places / 150)).round(), np.intp)


def find_tone(
    compared: Comparison, known: Floats, focus: tuple[float, float]
) -> SoundChange | None:
    """A narrow peak that is higher above its surroundings than any `known` one."""
    sound, heard = compared.sound, compared.heard.spectrum
    side = max(4, len(sound.cell_hz) // _AROUND)
    rises = _heights(np.vstack([heard, known], dtype=np.float32), side)
    height, heights, counts = rises[0], rises[1:], (compared.near, len(compared.like.usual), None)
    # A tone that moved by a cell is the same tone.
    highest = np.stack([heights[:count].max(axis=0) for count in counts])
    highest = _around(highest, int(sound.is_fine)).max(axis=1)
    normal = compared.normal(known)
    margins = (np.minimum(height - highest.clip(0), heard - normal) - _slack(sound)).clip(0)
    # New beside the near windows is enough, but a tone that others have counts for less.
    crests = (heard >= _around(heard, 2).max(axis=0)) & (margins[0] >= DOUBLE)
    beyond, hertzes = margins.mean(axis=0), sound.cell_hz[: len(heard)]
    crests[:2] = False  # drift, not a tone
    if not crests.any():
        return None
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
