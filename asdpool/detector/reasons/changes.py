"""What changed in the sound: a bang, a tone, the level, or some range of frequencies.

A window is compared with the normal windows of the most similar timbre. A change counts only as
far as it goes beyond all of those, so each machine's own variation sets the bar. Of the changes
that do, the largest is named, and a second one if it is at least half as large.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import (
    BANDS,
    CELLS,
    MEDIANS,
    Floats,
    Sound,
    decibels,
    power_frames,
)

_LIKE, _KNOWN = 8, 64  # normal windows that show how the levels vary, and which tones occur
_AS_NEAR = 1.5  # times the nearest one's distance
_AUDIBLE, _DOUBLE, _CLEAR = 1.0, 3.0, 6.0  # dB: just heard, twice the power, twice the pressure
_FADED = 20.0  # dB below its peak, a bang is over
_LONGEST_BANG, _ONE_BANG = 1.0, 0.1  # seconds: its length, and the gap that it may have
_AROUND = 64  # a tone stands out from 1/64 of the cells on each side, or at least four
_ALL = 7 / 8  # of the bands


@dataclass(frozen=True)
class _Levels:
    """Summaries taken apart, with windows along the first axis if there are several."""

    spectrum: Floats
    usual: Floats
    peak: Floats

    @classmethod
    def of(cls, summaries: NDArray[np.floating], cells: int, bands: int) -> "_Levels":
        spectrum, usual, peak = np.split(summaries.astype(np.float64), [-2 * BANDS, -BANDS], -1)
        return cls(spectrum[..., :cells], usual[..., :bands], peak[..., :bands])


def find_changes(
    sound: Sound,
    summary: NDArray[np.floating],
    normal: NDArray[np.floating],
    top_hz: float,
    focus: tuple[float, float],
    *,
    ignore_gain: bool = False,
) -> list[SoundChange]:
    """The main changes below `top_hz`, given the summaries of the window and the `normal` ones.

    `focus` is the band that raised the alarm. A change elsewhere counts half.
    """
    cells = int(np.count_nonzero(sound.cell_hz < top_hz))
    bands = max(1, int(np.count_nonzero(sound.band_hz[1:] <= top_hz)))
    heard = _Levels.of(summary, cells, bands)
    offsets = heard.usual - normal[:, MEDIANS][:, :bands]
    gains = np.median(offsets, axis=1)
    # Absolute differences, so that a change in a few bands does not pick other windows.
    distances = np.abs(offsets - gains[:, None]).mean(axis=1)
    rows = np.argsort(distances, kind="stable")[:_KNOWN]
    near = int(np.count_nonzero(distances[rows[:_LIKE]] <= _AS_NEAR * distances[rows[0]]))
    known = normal[rows] + ignore_gain * gains[rows, None]
    like = _Levels.of(known[:_LIKE], cells, bands)
    sound = replace(sound, cells=sound.cells[:, :cells], bands=sound.bands[:, :bands])
    compared = _Comparison(sound, heard, like, near)
    burst, level = compared.burst(), compared.level()
    tone = compared.tone(_Levels.of(known, cells, bands).spectrum, focus)
    if burst and tone and _during(tone, burst):
        tone = None  # the same sound, or the ring of the bang
    steady = None if level else compared.frequencies(heard.usual, like.usual, "range")
    if steady and tone and steady.low_hz <= tone.high_hz and tone.low_hz <= steady.high_hz:
        # A tone lifts its own band and the next; what is wider is more than the tone.
        inside = (sound.band_hz >= steady.low_hz) & (sound.band_hz < steady.high_hz)
        steady = steady if inside.sum() > 2 or steady.db < 0 else None
    found = [change for change in (burst, tone, level, steady) if change]
    if not found:
        plain = compared.frequencies(heard.peak, like.peak, "peaks")
        plain = plain or compared.frequencies(heard.usual, like.usual[:near], "range")
        return [plain] if plain and abs(plain.db) >= _DOUBLE else []

    def weight(change: SoundChange) -> float:
        return change.size / (1 if change.low_hz < focus[1] and focus[0] < change.high_hz else 2)

    found.sort(key=weight, reverse=True)
    return [change for change in found[:2] if 2 * weight(change) >= weight(found[0])]


def _during(tone: SoundChange, burst: SoundChange) -> bool:
    shared = min(tone.end, burst.end) - max(tone.start, burst.start)
    return shared > (tone.end - tone.start) / 4


class _Comparison:
    """A window beside the normal ones like it, of which the first `near` say what is normal.

    A change's `size` is the root sum of squares, over the bands, of the dB beyond all of them.
    """

    def __init__(self, sound: Sound, heard: _Levels, like: _Levels, near: int) -> None:
        self._sound, self._heard, self._like, self._near = sound, heard, like, near
        self._seconds = (len(sound.bands) + 1) * sound.band_step

    def _normal(self, levels: Floats) -> Floats:
        return np.asarray(np.median(levels[: self._near], axis=0))

    def _hertz(self, bands: NDArray[np.intp]) -> tuple[float, float]:
        return float(self._sound.band_hz[bands[0]]), float(self._sound.band_hz[bands[-1] + 1])

    def _wide(self, bands: NDArray[np.intp]) -> bool:
        return len(bands) >= _ALL * len(self._heard.usual)

    def level(self) -> SoundChange | None:
        """All bands, and their peaks, moved by about as much."""
        heard, like = self._heard, self._like
        moved = heard.usual - self._normal(like.usual)
        gain = float(np.median(moved))
        if abs(gain) < _AUDIBLE:
            return None
        along = np.flatnonzero(np.abs(moved - gain) < abs(gain) * 2 / 3)
        peaks = np.median(heard.peak - like.peak, axis=1) / gain
        if not self._wide(along) or peaks.max() < 1 / 2:
            return None
        # Against the near windows alone: the others may be of a louder way of running.
        least = max(0.0, (np.median(heard.usual - like.usual[: self._near], axis=1) / gain).min())
        size = least * abs(gain) * len(moved) ** 0.5
        hertz = self._hertz(np.arange(len(moved)))
        return SoundChange("level", size, 0.0, self._seconds, *hertz, gain) if least else None

    def frequencies(self, heard: Floats, like: Floats, kind: str) -> SoundChange | None:
        """The run of bands that rose or fell most."""
        moved, beyond = heard - self._normal(like), heard - heard.clip(like.min(0), like.max(0))
        centre = int(np.abs(beyond).argmax())
        if abs(beyond[centre]) < _AUDIBLE:
            return None
        bands = _run_around(moved / moved[centre] >= 1 / 3, centre)
        size, db = float(np.linalg.norm(beyond[bands])), float(np.median(moved[bands]))
        wide = self._wide(bands)
        return SoundChange(kind, size, 0.0, self._seconds, *self._hertz(bands), db, everywhere=wide)

    def burst(self) -> SoundChange | None:
        """Sound that comes and goes, and stands out from its window more than normal peaks do."""
        heard, like, levels = self._heard, self._like, self._sound.bands
        ceiling = np.maximum(like.peak.max(axis=0), heard.usual + (like.peak - like.usual).max(0))
        rise, over = levels - np.median(levels, axis=0), heard.peak - ceiling
        odd = (over >= _DOUBLE) & (rise.max(axis=0) >= _CLEAR)
        if not odd.any():
            return None
        excess = np.maximum(levels - levels.max(axis=0) + over, 0.0) * odd
        strength = np.linalg.norm(excess, axis=1)
        top = int(strength.argmax())
        course = rise[:, excess[top] > 0].mean(axis=1)
        gap = round(_ONE_BANG / self._sound.band_step)
        frames = _run_around(course >= max(min(_CLEAR, course[top] / 2), course[top] - _FADED), top)
        # A steady stretch of noise dips now and then, so its parts are joined.
        loud = _runs(np.flatnonzero(course >= max(course[top] / 2, course[top] - _CLEAR)), gap)
        joined = next((run for run in loud if run[0] <= top <= run[-1]), frames)
        frames = np.arange(min(frames[0], joined[0]), max(frames[-1], joined[-1]) + 1)
        step = self._sound.band_step
        start, end = float(frames[0] + 0.5) * step, float(frames[-1] + 1.5) * step
        size = float(strength[top])
        seconds = max(1, len(frames) - 1) * step  # the frames at both ends hold only part of it
        if tone := self._brief_tone(start, end):
            return replace(tone, size=size, seconds=seconds)
        heights = decibels((10 ** (rise[frames] / 10)).mean(axis=0))
        held = np.median(rise[frames], axis=0)  # a normal click in the same stretch is left out
        bands = np.flatnonzero(held >= min(held.max(), max(_DOUBLE, held.max() / 4)))
        wide = self._wide(np.flatnonzero(held >= _DOUBLE))
        bands = np.arange(len(heights)) if wide else bands
        others = np.setdiff1d(np.flatnonzero(strength >= max(_DOUBLE, size / 2)), frames)
        count = len(_runs(np.union1d(others, frames), gap))
        db, hertz = float(np.median(heights[bands])), self._hertz(bands)
        kind = "bang" if seconds <= _LONGEST_BANG and db >= _CLEAR else "range"
        return SoundChange(kind, size, start, end, *hertz, db, seconds, None, count, wide)

    def _brief_tone(self, start: float, end: float) -> SoundChange | None:
        """The stretch as a tone, if most of what it adds lies around one frequency."""
        sound, cells = self._sound, len(self._heard.spectrum)
        if sound.wave is None:
            first = int(start / sound.cell_step)
            power = sound.cells[first : max(first + 1, int(end / sound.cell_step))].mean(axis=0)
        else:
            rate = 2 * sound.band_hz[-1]
            piece = sound.wave[round(start * rate) : round(end * rate)]
            power = power_frames(piece, 2 * CELLS).mean(axis=0)[:cells]
        background = np.median(sound.cells, axis=0)
        added = np.maximum(power / (background + 1e-30) - 1, 0.0)
        cell = int(added.argmax())
        # A short sound is wide by nature, and a squeak wavers.
        reach = max(2 / (end - start), 0.02 * sound.cell_hz[cell], 2 * self._spacing(cell))
        around = np.abs(sound.cell_hz[:cells] - sound.cell_hz[cell]) <= reach
        if added[around].sum() < 0.8 * added.sum() or reach > sound.cell_hz[cell] / 4:
            return None
        hertz = float(np.average(sound.cell_hz[:cells][around], weights=added[around] + 1e-30))
        db = float(decibels(power)[cell] - self._normal(self._like.spectrum)[cell])
        return SoundChange(
            "tone", 0.0, start, end, hertz - reach, hertz + reach, db, end - start, hertz
        )

    def _spacing(self, cell: int) -> float:
        return float(np.gradient(self._sound.cell_hz)[cell])

    def tone(self, like: Floats, focus: tuple[float, float]) -> SoundChange | None:
        """A peak of the spectrum that is higher above its surroundings than any normal one."""
        sound, heard = self._sound, self._heard.spectrum
        side = max(4, len(sound.cell_hz) // _AROUND)
        height, heights = (
            heard - _sliding(heard, side, np.median),
            like - _sliding(like, side, np.median),
        )
        # A tone that moved by a cell is the same tone. The slack is what noise alone can reach.
        highest = np.stack([heights[:count].max(axis=0) for count in (self._near, _LIKE, _KNOWN)])
        known = _sliding(highest, int(sound.wave is not None), np.max).clip(0)
        frames = len(sound.cells)
        slack = 10 * np.log10(1 + 4 / frames**0.5 + 6 / frames)
        normal = self._normal(like)
        margins = (np.minimum(height - known, heard - normal) - slack).clip(0)
        # New beside the near windows is enough, but a tone that others have counts for less.
        crests = (heard >= _sliding(heard, 2, np.max)) & (margins[0] >= _DOUBLE)
        beyond = margins.mean(axis=0)
        crests[:2] = False  # drift, not a tone
        if not crests.any():
            return None
        hertzes = sound.cell_hz[: len(heard)]
        aside = (hertzes < focus[0]) | (hertzes > focus[1])
        cell = int(np.where(crests, beyond / (1 + aside), 0).argmax())
        around = slice(cell - 1, min(cell + 2, len(heard)))
        hertz = float(np.average(sound.cell_hz[around], weights=10 ** (heard[around] / 10)))
        course = sound.cells[:, around].sum(axis=1, dtype=np.float64)
        sums = np.concatenate([[0.0], np.cumsum(course - course.mean() / 2)])
        last = int((sums - np.minimum.accumulate(sums)).argmax())
        first = int(sums[: last + 1].argmin())
        start, end, seconds = 0.0, self._seconds, None
        db, reach = float(heard[cell] - normal[cell]), 2 * self._spacing(cell)
        if last - first < 3 / 4 * frames:
            start, end = (first + 0.5) * sound.cell_step, (last + 0.5) * sound.cell_step
            seconds = end - start
            db = float(decibels(sound.cells[first:last].mean(axis=0))[cell] - normal[cell])
        louder = self._normal(heights)[cell] >= max(_CLEAR, db / 2)
        kind, size = "louder-tone" if louder else "tone", beyond[cell]
        count = np.count_nonzero(crests & (beyond >= size / 2))
        low, high = hertz - reach, hertz + reach
        return SoundChange(kind, float(size), start, end, low, high, db, seconds, hertz, int(count))


def _sliding(values: Floats, side: int, statistic: Callable[..., object]) -> Floats:
    """A statistic of each value with its neighbours along the last axis."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 1) + [(side, side)], "edge")
    return np.asarray(statistic(sliding_window_view(padded, 2 * side + 1, -1), axis=-1))


def _runs(places: NDArray[np.intp], gap: int = 1) -> list[NDArray[np.intp]]:
    return np.split(places, np.flatnonzero(np.diff(places) > gap) + 1)


def _run_around(chosen: NDArray[np.bool_], place: int) -> NDArray[np.intp]:
    places = np.union1d(np.flatnonzero(chosen), [place])
    return next(run for run in _runs(places) if run[0] <= place <= run[-1])
