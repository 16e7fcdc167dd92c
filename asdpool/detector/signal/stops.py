"""Telling a stopped machine, and its starts and stops, from a faulty or a quieter one."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.signal.loudness import LEVEL, LULL, MEANS, PEAK, TROUGH, Loudness, Profile
from asdpool.detector.signal.summary import CELLS, SUMMARY_SIZE, Floats, Summary, details, missing
from asdpool.detector.signal.windows import Window

FAR_DB = 15.0  # a thirtieth of the power
_CLEAR_DB = 6.0  # twice the amplitude
SLIGHT_DB = 3.0
_TIMBRE_DB = SLIGHT_DB / 8**0.5  # over all octaves: as much as a slight change in one
_LONG_SHARE = 0.25  # of a window
_SPECTRUM = slice(MEANS.start, None)  # of a profile
_ROOM = np.repeat([SLIGHT_DB, _CLEAR_DB], MEANS.stop - MEANS.start)  # peaks vary more than means
_CHANCE = 5.0  # six sigmas of how well noise matches any details; more if the wave is short
_MOST_KNOWN = 256  # running windows whose details are listened for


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

    `running` and `heard` are of the references, and `off` has a row for each `standstill`.
    Without any `running` ones, nothing is quieter than they are, so no stop is found.
    """

    def __init__(self, running: Profile, heard: Summary, off: Profile, ignore_gain: bool) -> None:
        self._off, self._ignore_gain = off[:, :-CELLS], ignore_gain
        self._usual = self._marks = np.zeros(CELLS)  # details; those that a standstill lacks
        if len(stored := off[off[:, -CELLS:].any(axis=1), -CELLS:]):  # older files have zeros
            self._usual = _details(heard[:: 1 + len(heard) // _MOST_KNOWN]).mean(axis=0)
            self._marks = missing(self._usual, stored.mean(axis=0))
        if len(off):  # a standstill among the references does not show how the machine runs
            low = running[:, LEVEL] < np.median(running[:, LEVEL]) - _CLEAR_DB
            running = running[~(low & self._is_within_off(running))]
        known = running if len(running) else np.full((1, running.shape[1]), -np.inf, np.float32)
        self._running, self._lowest, self._highest = running, known.min(axis=0), known.max(axis=0)

    def after(self, before: Stop | None, window: Window) -> tuple[Stop | None, Stop | None]:
        """A window's stop, given that of the window `before`, and the `before` of the next."""
        found = None if window.fault else self._stop(window)
        if before and not found and self.is_quiet_at(window, 0):
            return before.border, None
        return found, found

    def is_quiet_at(self, window: Window, end: int) -> bool:
        """Whether the window's start (0) or end (-1) may belong to a stop beside it."""
        quiet = window.loudness.stretches[end] < self._lowest[LULL]
        return bool(quiet and not (window.fault or self._is_violent(window.loudness)))

    def _stop(self, window: Window) -> Stop | None:
        loudness = window.loudness
        if whole := self._is_off(loudness.profile(), self._lowest[LEVEL]):
            return Stop("quiet", whole=True) if self._hears_machine(window) else whole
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

    def _hears_machine(self, window: Window) -> bool:
        """Whether it has a third of the details that references have and a standstill lacks."""
        marks, blur = self._marks, max(1, 2 * CELLS / len(window.waves[0]))
        least = max(marks @ self._usual / 3, _CHANCE * np.sqrt(blur * marks @ marks))
        return bool(least and marks @ _details(window.summary())[0] > least)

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
        room = np.maximum(_ROOM, np.ptp(self._off[:, _SPECTRUM], axis=0))  # a hall's noise varies
        louder = profiles[..., _SPECTRUM] > self._off[:, _SPECTRUM].max(axis=0) + room
        quieter = profiles[..., MEANS] < self._off[:, MEANS].min(axis=0) - _CLEAR_DB
        return np.asarray(~(louder.any(axis=-1) | quieter.any(axis=-1)))

    def _is_nearer_off(self, profile: Profile) -> bool:
        """Twice as near to an off window as to a running one, and without the machine's timbre."""
        steps = self._off - profile, self._running - profile
        off, running = (np.linalg.norm(rows[:, _SPECTRUM], axis=1).min() for rows in steps)
        off_timbre, running_timbre = (rows[:, MEANS].std(axis=1).min() for rows in steps)
        return bool(2 * off < running and off_timbre < running_timbre + _TIMBRE_DB)

    def _still_runs(self, profile: Profile) -> bool:
        """Whether it has every octave of some reference at a lower gain. A fault adds sound."""
        steps = profile[MEANS] - self._running[:, MEANS]
        return bool((np.median(steps, axis=1) - steps.min(axis=1)).min() < _CLEAR_DB)


def standstill(window: Window) -> Profile:
    """What is stored of a window of the stopped machine: its profile, and then its details."""
    return np.append(window.loudness.profile(), _details(window.summary()))


def _details(summaries: Summary) -> Floats:
    channels = summaries.reshape(-1, summaries.shape[-1] // SUMMARY_SIZE, SUMMARY_SIZE)
    return details(channels[..., :CELLS].mean(axis=1, dtype=np.float32))
