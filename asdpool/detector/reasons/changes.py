"""What changed in the sound: bangs, a tone, the speed, the level, or some frequencies.

A window is compared with the normal windows of the most similar timbre. A change counts only as
far as it goes beyond all of those, so each machine's own variation sets the bar. Of the changes
that do, the largest is named, and a second one if it is the speed, or half as large.
"""

from dataclasses import replace

from asdpool.detector.reasons.bursts import find_burst
from asdpool.detector.reasons.comparison import DOUBLE, Comparison
from asdpool.detector.reasons.speed import find_speed
from asdpool.detector.reasons.tones import find_tone
from asdpool.detector.reasons.wording import SoundChange

_SQUEAK_SECONDS = 0.07  # one pitch that is heard for longer is no knock, though it fades


def find_changes(compared: Comparison, focus: tuple[float, float]) -> list[SoundChange]:
    """The main changes. `focus` is the band that raised the alarm; one elsewhere counts half."""
    sound, heard, like = compared.sound, compared.heard, compared.like
    speed, spectra = find_speed(compared)
    burst, level, tone = find_burst(compared), compared.level(), find_tone(compared, spectra)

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
        plain = plain or compared.frequencies(heard.usual, like.usual[: compared.near], "range")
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
