"""What changed in the sound: bangs, a tone, the speed, the level, or some frequencies.

A window is compared with the normal windows of the most similar timbre. A change counts only as
far as it goes beyond all of those, so each machine's own variation sets the bar. Of the changes
that do, the largest is named, and a second one if it is the speed, or half as large.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.reasons.bursts import find_burst
from asdpool.detector.reasons.comparison import DOUBLE, Comparison, Levels
from asdpool.detector.reasons.speed import find_speed
from asdpool.detector.reasons.tones import find_tone
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import CELLS, MEDIANS, Sound, median

_LIKE, _KNOWN = 8, 64  # normal windows that show how the levels vary, and which tones occur
_SQUEAK_SECONDS = 0.07  # one pitch that is heard for longer is no knock, though it fades
_AS_NEAR = 1.5  # times the nearest one's distance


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
    heard = Levels.of(summary, cells, bands)
    offsets = heard.usual - normal[:, MEDIANS][:, :bands]
    gains = median(offsets, axis=1)
    # Absolute differences, so that a change in a few bands does not pick other windows.
    distances = np.abs(offsets - gains[:, None]).mean(axis=1)
    rows = np.argsort(distances, kind="stable")[:_KNOWN]
    near = int(np.count_nonzero(distances[rows[:_LIKE]] <= _AS_NEAR * distances[rows[0]]))
    known = normal[rows] + np.float32(ignore_gain * gains[rows, None])
    like, spectra = Levels.of(known[:_LIKE], cells, bands), known[:, :cells]
    compared = Comparison(sound, heard, like, near)
    burst, level, speed = find_burst(compared), compared.level(), None
    if len(sound.cell_hz) == CELLS and (shifted := find_speed(compared, spectra)):  # not in mels
        speed, spectra = shifted
    tone = find_tone(compared, spectra)

    def is_narrow(change: SoundChange) -> bool:
        """A line that comes or moves changes its own band and the next."""
        return bool(((change.low_hz <= sound.band_hz) & (sound.band_hz < change.high_hz)).sum() < 3)

    if burst and tone and _is_part(tone, burst):
        alone = tone.seconds and tone.count == 1 and not (burst.per_second or burst.everywhere)
        rings_on = alone and (burst.seconds or 0.0) >= _SQUEAK_SECONDS
        if rings_on if burst.kind == "bang" else is_narrow(burst):  # the bands time it closely
            tone = replace(tone, start=burst.start, end=burst.end, seconds=burst.seconds)
            burst = None
        elif burst.kind == "bang" or tone.seconds:
            tone = None  # its ring, or a harmonic of a voice
    steady = None if level else compared.frequencies(heard.usual, like.usual, "range")
    if steady and is_narrow(steady) and (speed or (tone and _share_a_band(steady, tone))):
        steady = None
    if steady and burst and steady.db > 0 and _is_part(steady, burst):
        if burst.kind == "bang" or burst.size > steady.size:
            burst, steady = replace(burst, size=max(burst.size, steady.size)), None
        else:  # steady noise has peaks too
            burst = None
    found = [change for change in (burst, tone, speed, level, steady) if change]
    if not found:
        plain = compared.frequencies(heard.peak, like.peak, "peaks")
        plain = plain or compared.frequencies(heard.usual, like.usual[:near], "range")
        return [plain] if plain and abs(plain.db) >= DOUBLE else []

    def weight(change: SoundChange) -> float:
        return change.size / (1 if change.low_hz < focus[1] and focus[0] < change.high_hz else 2)

    found.sort(key=weight, reverse=True)
    if speed and found[0] is not speed:  # it sends someone to a part, as a mere band does not
        return [speed, found[0]] if found[0].kind == "range" else [found[0], speed]
    return [change for change in found[:2] if 2 * change.size >= found[0].size]


def _is_part(change: SoundChange, burst: SoundChange) -> bool:
    shared = min(change.end, burst.end) - max(change.start, burst.start)
    during = bool(burst.per_second) or shared > (change.end - change.start) / 4
    return during and _share_a_band(change, burst)


def _share_a_band(first: SoundChange, second: SoundChange) -> bool:
    return first.low_hz < second.high_hz and second.low_hz < first.high_hz
