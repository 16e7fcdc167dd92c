"""Telling a stopped machine, and its starts and stops, from a faulty or a quieter one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.detector.alarms.events import Event
from asdpool.detector.alarms.rule import ROUNDING
from asdpool.detector.references import Reference
from asdpool.detector.signal.loudness import (
    LEVEL,
    LULL,
    MEANS,
    OCTAVES,
    PEAK,
    SPECTRUM,
    TROUGH,
    Loudness,
    Profile,
)
from asdpool.detector.signal.windows import Stop, Take, Window

FAR_DB = 15.0  # a thirtieth of the power
_CLEAR_DB = 6.0  # twice the amplitude
_SLIGHT_DB = 3.0
_LONG_SHARE = 0.25  # of a window


class Stops:
    """Marks the windows in which the machine does not run, by the references' loudness.

    `off` has the profiles of windows that were recorded with the machine off.
    """

    def __init__(self, running: Profile, off: Profile, ignore_gain: bool) -> None:
        self._running, self._off, self._ignore_gain = running, off, ignore_gain
        self._lowest, self._highest = running.min(axis=0), running.max(axis=0)

    @classmethod
    def of(cls, references: Sequence[Reference], off: Profile, ignore_gain: bool) -> "Stops | None":
        """None for references that were stored without their loudness."""
        profiles = [one.profiles for one in references if one.profiles is not None]
        known = len(profiles) == len(references)
        return cls(np.concatenate(profiles), off, ignore_gain) if known else None

    def mark(self, windows: Iterable[Window]) -> Iterator[Window]:
        """One recording's windows, each with its `stop`.

        A machine that runs up or down may take its last seconds from the next window. So a window
        that ends quieter than any reference waits for the next, and no other is held back.
        """
        waiting: Window | None = None
        before: Stop | None = None
        for window in windows:
            stop, found = self.after(before, window)
            if waiting:
                yield replace(waiting, stop=found and replace(found, kind="start-stop"))
            may_stop = not stop and self._may_be_part(window, -1)
            waiting, before = window if may_stop else None, found
            if not waiting:
                yield replace(window, stop=stop)
        if waiting:
            yield waiting

    def after(self, before: Stop | None, window: Window) -> tuple[Stop | None, Stop | None]:
        """A window's stop as far as it is known at once, and the `before` of the next window."""
        found = None if window.fault else self._stop(window.loudness)
        if before and not found and self._may_be_part(window, 0):
            return replace(before, kind="start-stop"), None
        return found, found

    def _may_be_part(self, window: Window, end: int) -> bool:
        """Whether the window's start (0) or end (-1) may belong to a stop beside it."""
        quiet = window.loudness.stretches[end] < self._lowest[LULL]
        return bool(quiet and not (window.fault or self._is_violent(window.loudness)))

    def _stop(self, loudness: Loudness) -> Stop | None:
        if whole := self._is_off(loudness.profile(), self._lowest[LEVEL]):
            return whole
        stretches = loudness.stretches
        quiet = stretches < min(self._lowest[LULL] - _SLIGHT_DB, stretches.max() - _CLEAR_DB)
        # A short gap in the middle is a missed stroke rather than a stop and a start.
        ends = quiet[[0, -1]]
        if not (ends.any() or quiet.mean() >= _LONG_SHARE) or self._is_violent(loudness):
            return None
        if part := self._is_off(loudness.lull.profile(), self._lowest[LULL]):
            return replace(part, kind="start-stop")
        # The machine may come to rest only as the window ends.
        below = float(self._lowest[TROUGH] - loudness.blocks[[0, -1]][ends].min(initial=np.inf))
        faded = below >= FAR_DB and stretches.max() > self._lowest[LULL] - _SLIGHT_DB
        return Stop("start-stop", below, known=False, sure=False) if faded else None

    def _is_violent(self, loudness: Loudness) -> bool:
        """A machine may stop because it broke, and then the bang must be heard."""
        return bool(loudness.blocks.max() > self._highest[PEAK] + FAR_DB)

    def _is_off(self, profile: Profile, quietest: float) -> Stop | None:
        below = float(quietest - profile[LEVEL])
        if self._is_like_off(profile):
            # At this level, a machine that has only become quieter would be as near.
            shapes = [_nearest(_shape(own), _shape(profile)) for own in (self._off, self._running)]
            return Stop("off", below, known=True, sure=shapes[0] < shapes[1])
        if below < FAR_DB or (self._ignore_gain and self._still_runs(profile)):
            return None
        return Stop("off", below, known=False, sure=False)

    def _is_like_off(self, profile: Profile) -> bool:
        """Twice as near to an off window as to a running one, and in no octave much louder."""
        if not len(self._off):
            return False
        spectrum, off = profile[SPECTRUM], self._off[:, SPECTRUM]
        nearer = 2 * _nearest(off, spectrum) < _nearest(self._running[:, SPECTRUM], spectrum)
        room = np.repeat([_SLIGHT_DB, _CLEAR_DB], OCTAVES)  # peaks vary more than means
        return nearer and bool((spectrum < off.max(axis=0) + room).all())

    def _still_runs(self, profile: Profile) -> bool:
        """Whether, but for the gain, no octave of some reference is missing. A fault adds sound."""
        steps = profile[MEANS] - self._running[:, MEANS]
        return bool((np.median(steps, axis=1) - steps.min(axis=1)).min() < _CLEAR_DB)


def _shape(profiles: Profile) -> Profile:
    return np.asarray(profiles[..., MEANS] - profiles[..., MEANS].mean(axis=-1, keepdims=True))


def _nearest(rows: Profile, values: Profile) -> float:
    return float(np.linalg.norm(rows - values, axis=1).min())


def hear_off(
    stream: Iterable[tuple[Take, Iterable[Window]]], references: Sequence[Reference]
) -> tuple[list[Profile], list[Reference]]:
    """The profiles of recordings of the stopped machine, and the references that are not those."""
    if any(one.profiles is None for one in references):
        raise AsdpoolError(
            "this detector does not know how loud its references are, which --off needs; fit anew"
        )
    found: dict[Take, Profile] = {}
    for take, windows in stream:
        own = [window.loudness.profile() for window in windows if not window.fault]
        if take.error:
            raise AsdpoolError(f"{take.source.name}: {take.error}")
        if own:
            found[take] = np.stack(own)
        else:
            text = "it is silent or clipped, as a failed sensor is, so it does not count as off"
            warn(Note(text, "off").about(take.source.name))
    fingerprints = {take.fingerprint for take in found}
    running = [one for one in references if one.fingerprint not in fingerprints]
    usual = usual_level(running) if running else np.inf
    for take, profiles in found.items():
        if profiles[:, LEVEL].max() > usual - _SLIGHT_DB:
            text = (
                "it is about as loud as the running machine, and whatever sounds like it will "
                "count as off and raise no alarm; check that the machine was off"
            )
            warn(Note(text, "off").about(take.source.name))
    return list(found.values()), running


def usual_level(references: Sequence[Reference]) -> float:
    """The median level of the references' windows, in dB."""
    levels = [one.profiles[:, LEVEL] for one in references if one.profiles is not None]
    return float(np.median(np.concatenate(levels)))


class Pauses:
    """The stretches of one recording that are not judged, since the machine did not run."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self._doubtful: Stop | None = None  # the one that comes nearest to the running machine

    def add(self, start: float, end: float, stop: Stop) -> None:
        last = self.events[-1] if self.events else None
        if last and last.kind == stop.kind and start <= last.end + ROUNDING:
            start = self.events.pop().start
        self.events.append(Event(stop.kind, start, end))
        if not stop.sure and (not self._doubtful or stop.below < self._doubtful.below):
            self._doubtful = stop

    def notes(self) -> Iterator[Note]:
        """Say so if the machine may have been running after all."""
        if not (stop := self._doubtful):
            return
        why, remedy = "", "listen, and add it with fit --off if it is"
        if stop.known:
            why, remedy = (
                " and like the --off recordings, but with the machine's timbre",
                "listen to it",
            )
        text = (
            f"taken for off where it is {stop.below:.0f} dB below any normal recording{why}; "
            f"a much quieter machine, a lower gain or a lost microphone would be too, so {remedy}"
        )
        yield Note(text, "off")
