"""From a recording's windows to its verdict, with the notes that belong to it."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.detector import notes
from asdpool.detector.alarms.events import Detection
from asdpool.detector.listener import Listener
from asdpool.detector.parts import DetectorParts
from asdpool.detector.reasons.explanation import Explainer
from asdpool.detector.running import Follower, Running
from asdpool.detector.signal.windows import Take, Window
from asdpool.detector.stops import Stops, usual_level


class Judge:
    """Judges recordings. Without `verdicts`, only the scores are wanted, and no reasons."""

    def __init__(self, parts: DetectorParts, *, verdicts: bool) -> None:
        by_rate, ears, off = parts.by_rate, parts.ears, parts.off
        references, self._rule = by_rate.own.references, by_rate.own.rule
        self._by_rate, self._window, self._verdicts = by_rate, parts.windowing.window, verdicts
        self._rate = ears.encoder.info.sample_rate
        self._stops = Stops.of(references, off, ears.ignore_gain)
        self._usual = usual_level(references) if ears.ignore_gain else None
        self._explainer = lru_cache(2)(partial(Explainer, ears=ears))

    def judge(
        self, stream: Iterable[tuple[Take, Iterator[Window]]], skip_bad: bool
    ) -> Iterator[Detection]:
        """Each recording's verdict, in order.

        Under a budget they are one stream, and a verdict waits while it may yet become an alarm.
        """
        own = self._by_rate.own
        running = Running(own) if own.aim.budget and self._verdicts else None
        waiting: deque[tuple[Take, Listener]] = deque()
        for take, windows in stream:
            waiting.append((take, listener := self._hear(take, windows, running)))
            if running:
                running.passed(listener.seconds, whole=not take.error)
            while waiting:
                later = sum(one.seconds or self._window for _, one in [*waiting][1:])
                if running and running.may_change(waiting[0][1], later):
                    break
                yield self._verdict(*waiting.popleft(), skip_bad)
        ending = list(running.finish()) if running else []
        warn(*ending)
        for take, listener in waiting:
            found = self._verdict(take, listener, skip_bad)
            yield replace(found, notes=(*found.notes, *ending))

    def _hear(self, take: Take, windows: Iterator[Window], running: Running | None) -> Listener:
        fitted = self._by_rate.at(take.sample_rate) if take.sample_rate else self._by_rate.own
        explainer = self._explainer(fitted) if self._verdicts else None
        listener = (
            Follower(fitted, explainer, running)
            if running
            else Listener(fitted, self._rule, explainer)
        )
        for window in self._stops.mark(windows) if self._stops else windows:
            listener.hear(window)
        return listener

    def _verdict(self, take: Take, listener: Listener, skip_bad: bool) -> Detection:
        """An unreadable recording is an error, unless what could be read of it is abnormal."""
        name, own = take.source.name, self._by_rate.own
        heard = listener.finish(name, take.note) if listener.seconds else None
        if not heard or (take.error and not (self._verdicts and heard.alarm)):
            if not skip_bad:
                raise AsdpoolError(f"{name}: {take.error}")
            return Detection(name, "error", error=take.error, threshold=own.threshold)
        found = list(self._notes(take, listener.seconds))
        if take.error and not skip_bad:
            found.append(Note(take.error, "incomplete").about(name))
        warn(*heard.notes, *found)
        if self._usual is not None and listener.level is not None:
            heard = replace(heard, level_db=listener.level - self._usual)
        return replace(heard, error=take.error, notes=(*heard.notes, *found))

    def _notes(self, take: Take, seconds: float) -> Iterator[Note]:
        fitted, rate = self._by_rate.own, take.sample_rate
        if take.note:
            yield Note(take.note, "incomplete").about(take.source.name)
        yield from notes.other_bandwidth(rate, self._by_rate.at(rate), self._rate)
        yield from notes.other_codec(take, fitted.references)
        yield from notes.other_window(min(seconds, self._window), fitted)
        if self._verdicts and str(self._rule) == "1/1" and fitted.aim.by_rate:
            yield from notes.more_chances(seconds, fitted)
