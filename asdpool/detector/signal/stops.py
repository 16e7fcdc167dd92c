"""Telling a stopped machine, and its starts and stops, from a faulty or a quieter one."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.signal.loudness import LEVEL, LULL, MEANS, PEAK, TROUGH, Loudness, Profile
from asdpool.detector.signal.windows import Window

FAR_DB = 15.0  # a thirtieth of the power
_CLEAR_DB = 6.0  # twice the amplitude
SLIGHT_DB = 3.0
_LONG_SHARE = 0.25  # of a window
_SPECTRUM = slice(MEANS.start, None)  # of a profile
_ROOM = np.repeat([SLIGHT_DB, _CLEAR_DB], MEANS.stop - MEANS.start)  # peaks vary more than means


class Stop(NamedTuple):
    """Why a window is not judged. Only what is like recordings of a standstill is ``off``.

    By its level alone it is ``quiet``, as a muffled microphone or a weak machine would be too.
    """

    kind: Literal["off", "start-stop", "quiet"]
    whole: bool = False  # throughout the window

    @property
    def status(self) -> Literal["off", "quiet"]:
        return "quiet" if self.kind == "quiet" else "off"

    @property
    def border(self) -> "Stop":
        """That of a window which this one reaches into."""
        return Stop("quiet" if self.kind == "quiet" else "start-stop")


class Stops:
    """Finds the windows in which the machine is not heard, from the loudness of known windows.

    Without any `running` ones, nothing is quieter than they are, so no stop is found.
    """

    def __init__(self, running: Profile, off: Profile, ignore_gain: bool) -> None:
        self._off, self._ignore_gain = off, ignore_gain
        if len(off):  # a standstill among the references does not show how the machine runs
            low = running[:, LEVEL] < np.median(running[:, LEVEL]) - _CLEAR_DB
            running = running[~(low & self._is_within_off(running))]
        known = running if len(running) else np.full((1, running.shape[1]), -np.inf, np.float32)
        self._running, self._lowest, self._highest = running, known.min(axis=0), known.max(axis=0)

    def after(self, before: Stop | None, window: Window) -> tuple[Stop | None, Stop | None]:
        """A window's stop, given that of the window `before`, and the `before` of the next."""
        found = None if window.fault else self._stop(window.loudness)
        if before and not found and self.is_quiet_at(window, 0):
            return before.border, None
        return found, found

    def is_quiet_at(self, window: Window, end: int) -> bool:
        """Whether the window's start (0) or end (-1) may belong to a stop beside it."""
        quiet = window.loudness.stretches[end] < self._lowest[LULL]
        return bool(quiet and not (window.fault or self._is_violent(window.loudness)))

    def _stop(self, loudness: Loudness) -> Stop | None:
        if whole := self._is_off(loudness.profile(), self._lowest[LEVEL]):
            return whole
        stretches = loudness.stretches
        quiet = stretches < min(self._lowest[LULL] - SLIGHT_DB, stretches.max() - _CLEAR_DB)
        # A short gap in the middle is a missed stroke rather than a stop and a start.
        ends = quiet[[0, -1]]
        if not (ends.any() or quiet.mean() >= _LONG_SHARE) or self._is_violent(loudness):
            return None
        if part := self._is_off(loudness.lull.profile(), self._lowest[LULL]):
            return part.border
        # The machine may come to rest only as the window ends.
        below = float(self._lowest[TROUGH] - loudness.blocks[[0, -1]][ends].min(initial=np.inf))
        faded = below >= FAR_DB and stretches.max() > self._lowest[LULL] - SLIGHT_DB
        return Stop("start-stop" if len(self._off) else "quiet") if faded else None

    def _is_violent(self, loudness: Loudness) -> bool:
        """A machine may stop because it broke, and then the bang must be heard."""
        return bool(loudness.blocks.max() > self._highest[PEAK] + FAR_DB)

    def _is_off(self, profile: Profile, quietest: float) -> Stop | None:
        if len(self._off) and self._is_within_off(profile) and self._is_nearer_off(profile):
            return Stop("off", whole=True)
        if quietest - profile[LEVEL] < FAR_DB or (self._ignore_gain and self._still_runs(profile)):
            return None
        return Stop("quiet", whole=True)

    def _is_within_off(self, profiles: Profile) -> NDArray[np.bool_]:
        """In no octave much louder than a standstill, nor much quieter, as a covered sensor is."""
        louder = profiles[..., _SPECTRUM] > self._off[:, _SPECTRUM].max(axis=0) + _ROOM
        quieter = profiles[..., MEANS] < self._off[:, MEANS].min(axis=0) - _CLEAR_DB
        return np.asarray(~(louder.any(axis=-1) | quieter.any(axis=-1)))

    def _is_nearer_off(self, profile: Profile) -> bool:
        """Twice as near to an off window as to a running one, and without the machine's timbre."""
        known = self._off, self._running
        off, running = (_nearest(rows[:, _SPECTRUM], profile[_SPECTRUM]) for rows in known)
        off_timbre, running_timbre = (_nearest(_shape(rows), _shape(profile)) for rows in known)
        return 2 * off < running and off_timbre < running_timbre + SLIGHT_DB

    def _still_runs(self, profile: Profile) -> bool:
        """Whether it has every octave of some reference at a lower gain. A fault adds sound."""
        steps = profile[MEANS] - self._running[:, MEANS]
        return bool((np.median(steps, axis=1) - steps.min(axis=1)).min() < _CLEAR_DB)


def _shape(profiles: Profile) -> Profile:
    return np.asarray(profiles[..., MEANS] - profiles[..., MEANS].mean(axis=-1, keepdims=True))


def _nearest(rows: Profile, values: Profile) -> float:
    return float(np.linalg.norm(rows - values, axis=1).min())
