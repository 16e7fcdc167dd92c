"""Sound that comes and goes: bangs and their rate, or else only a band and a level.

A bang starts at once, and then is over at once, fades or fills all bands. Syllables swell, and a
squeal holds its level.
"""

from dataclasses import replace

import numpy as np

from asdpool.detector.reasons.comparison import CLEAR, DOUBLE, MOST, Comparison, Places, runs
from asdpool.detector.reasons.wording import SoundChange
from asdpool.detector.signal.summary import Floats, decibels, median, power_frames

_STEP_SECONDS = 0.008  # tells apart 30 knocks a second
_AT_ONCE = 2  # steps, which is one frame
_FADED = 20.0  # dB below its peak, a bang is over
_LONGEST_BANG = 1.0  # seconds


def find_burst(compared: Comparison) -> SoundChange | None:
    """Sound that stands out from its window more than normal peaks do."""
    sound, heard, like = compared.sound, compared.heard, compared.like
    ceiling = np.maximum(like.peak.max(axis=0), heard.usual + (like.peak - like.usual).max(0))
    rise, over = (sound.bands - median(sound.bands))[:, : len(ceiling)], heard.peak - ceiling
    if not (odd := (over >= DOUBLE) & (rise.max(axis=0) >= CLEAR)).any():
        return None
    excess = np.maximum(rise - rise.max(axis=0) + over, 0.0) * odd
    strength = np.linalg.norm(excess, axis=1)
    lifted = np.maximum(heard.usual - like.usual.max(axis=0), 0.0)
    course, step = _course(compared, odd | (lifted >= DOUBLE))
    frames = ((np.arange(len(course)) + 1) * step / sound.band_step - 1).round().astype(int)
    frames = frames.clip(0, len(rise) - 1)  # of the bands, at each step
    if (peak := (beyond := course * (strength[frames] > 0)).max()) <= 0:
        return None
    bursts = [np.arange(run[0], run[-1] + 1) for run in runs(course >= peak / 16, _AT_ONCE)]
    bursts = [steps for steps in bursts if beyond[steps].max() >= peak / 4]
    top = int(strength.argmax())
    levels = rise[:, excess[top] > 0].mean(axis=1)
    heard_at = levels >= max(min(CLEAR, levels[top] / 2), levels[top] - _FADED)
    loudest = next(run for run in runs(heard_at) if top in run)

    def change(kind: str, during: Places, lift: Floats | float) -> SoundChange:
        heights = lift + decibels((10 ** (rise[during] / 10)).mean(axis=0))
        # By the median, a normal click in the same stretch is left out of a bang.
        held = median(rise[during]) if kind == "bang" else heights
        wide = compared.is_wide(np.flatnonzero(held >= DOUBLE))
        strong = wide | (held >= min(held.max(), max(DOUBLE, held.max() / 4)))
        bands = next(run for run in runs(strong, 3) if held.argmax() in run)
        found = compared.throughout(kind, strength[top], bands, float(median(heights[bands])))
        start, end = map(float, (during[[0, -1]] + [0.5, 1.5]) * sound.band_step)
        seconds = max(end - start - sound.band_step, sound.band_step)  # the ends hold only part
        return replace(found, start=start, end=end, seconds=seconds, count=len(bursts))

    bang, seconds = change("bang", loudest, 0.0), len(loudest) * sound.band_step
    struck = [_is_struck(course, steps, wide=bang.everywhere) for steps in bursts]
    rate = _rate(np.array([steps[0] for steps in bursts]) * step)
    if np.mean(struck) >= MOST and (rate or seconds <= _LONGEST_BANG) and bang.db >= CLEAR:
        return replace(bang, per_second=rate)
    return change("range", frames[np.concatenate(bursts)], lifted)


def _course(compared: Comparison, changed: Floats) -> tuple[Floats, float]:
    """The power above the background at each step, and the seconds of a step.

    The `changed` bands and their neighbours are summed, so a pitch that wanders is no burst.
    """
    sound, half = compared.sound, max(round(_STEP_SECONDS * compared.sound.rate), 8)
    edges = sound.band_hz[: len(changed) + 1]
    hertz, centres = np.arange(half) * sound.rate / (2 * half), (edges[:-1] + edges[1:]) / 2
    chosen = np.interp(hertz, centres, np.convolve(changed, np.ones(3))[1:-1] > 0)
    normal = np.interp(hertz, centres, compared.normal(compared.like.usual))
    course = power_frames(sound.wave, 2 * half) @ (chosen / 10 ** (normal / 10))
    return course - np.sort(course)[len(course) // 4], half / sound.rate


def _is_struck(course: Floats, steps: Places, *, wide: bool) -> bool:
    power = course[steps]
    risen = steps[(power >= power.max() / 2).argmax()]
    sudden = course[max(0, risen - _AT_ONCE)] < power.max() / 10
    fades = power[len(power) // 2 :].mean() < power[: len(power) // 2 + 1].mean() / 2
    if wide and power[:_AT_ONCE].max() >= MOST * median(power):  # at its level from the start
        return True
    return bool(sudden and (fades or len(steps) <= 2 * _AT_ONCE))


def _rate(starts: Floats) -> float | None:
    """Bursts a second, if there are at least three and most pauses are about as long."""
    if len(pauses := np.diff(starts)) < 2:
        return None
    regular = np.abs(pauses / np.sort(pauses)[(len(pauses) - 1) // 2] - 1) <= 1 / 4
    return float(1 / pauses[regular].mean()) if regular.mean() >= MOST else None
