"""Telling a stopped machine, and its starts and stops, from a faulty or a quieter one."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from asdpool.detector.signal.loudness import LEVEL, LULL, MEANS, PEAK, TROUGH, Loudness, Profile
from asdpool.detector.signal.windows import Window

FAR_DB = 15.0  # a thirtieth of the power
_CLEAR_DB = 6.0  # twice the amplitude
SLIGHT_DB = 3.0
_LONG_SHARE = 0.25  # of a window


@dataclass(frozen=True)
class Stop:
    """Why the machine is taken not to run throughout a window."""

    kind: Literal["off", "start-stop"]
    known: bool  # from recordings of the stopped machine, not just from the level
    sure: bool  # that the machine has not only become quieter

    @property
    def status(self) -> Literal["off", "quiet"]:
        return "off"

    @property
    def border(self) -> "Stop":
        """That of a window which this one reaches into."""
        return replace(self, kind="start-stop")

    def holds(self, abnormal: bool) -> bool:
        """Sound that scores as normal is a standstill only if it matches a recording of one."""
        return abnormal or (self.known and self.kind == "off")


class Stops:
    """Finds the windows in which the machine does not run, from the loudness of known windows.

    Without any `running` ones, nothing is quieter than they are, so no stop is found.
    """

    def __init__(self, running: Profile, off: Profile, ignore_gain: bool) -> None:
        self._running, self._off, self._ignore_gain = running, off, ignore_gain
        known = running if len(running) else np.full((1, running.shape[1]), -np.inf, np.float32)
        self._lowest, self._highest = known.min(axis=0), known.max(axis=0)

    def after(self, before: Stop | None, window: Window) -> tuple[Stop | None, Stop | None]:
        """A window's stop, given that of the window `before`, and the `before` of the next."""
        found = None if window.fault else self._stop(window.loudness)
        if before and not found and self.is_quiet_at(window, 0):
            return replace(before, kind="start-stop"), None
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
            return replace(part, kind="start-stop")
        # The machine may come to rest only as the window ends.
        below = float(self._lowest[TROUGH] - loudness.blocks[[0, -1]][ends].min(initial=np.inf))
        faded = below >= FAR_DB and stretches.max() > self._lowest[LULL] - SLIGHT_DB
        return Stop("start-stop", known=False, sure=False) if faded else None

    def _is_violent(self, loudness: Loudness) -> bool:
        """A machine may stop because it broke, and then the bang must be heard."""
        return bool(loudness.blocks.max() > self._highest[PEAK] + FAR_DB)

    def _is_off(self, profile: Profile, quietest: float) -> Stop | None:
        if self._is_like_off(profile):
            # At this level, a machine that has only become quieter would be as near.
            shape = _shape(profile)
            sure = _nearest(_shape(self._off), shape) < _nearest(_shape(self._running), shape)
            return Stop("off", known=True, sure=sure)
        if quietest - profile[LEVEL] < FAR_DB or (self._ignore_gain and self._still_runs(profile)):
            return None
        return Stop("off", known=False, sure=False)

    def _is_like_off(self, profile: Profile) -> bool:
        """Twice as near to an off window as to a running one, and in no octave much louder."""
        if not len(self._off):
            return False
        spectrum, off = profile[MEANS.start :], self._off[:, MEANS.start :]
        nearer = 2 * _nearest(off, spectrum) < _nearest(self._running[:, MEANS.start :], spectrum)
        room = np.repeat([SLIGHT_DB, _CLEAR_DB], len(spectrum) // 2)  # peaks vary more than means
        return nearer and bool((spectrum < off.max(axis=0) + room).all())

    def _still_runs(self, profile: Profile) -> bool:
        """Whether it has every octave of some reference at a lower gain. A fault adds sound."""
        steps = profile[MEANS] - self._running[:, MEANS]
        return bool((np.median(steps, axis=1) - steps.min(axis=1)).min() < _CLEAR_DB)


def _shape(profiles: Profile) -> Profile:
    return np.asarray(profiles[..., MEANS] - profiles[..., MEANS].mean(axis=-1, keepdims=True))


def _nearest(rows: Profile, values: Profile) -> float:
    return float(np.linalg.norm(rows - values, axis=1).min())
