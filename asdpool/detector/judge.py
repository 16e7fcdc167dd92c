"""From a recording's windows to its verdict, with the notes that belong to it."""

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.detector import notes
from asdpool.detector.bandwidth import Calibrations
from asdpool.detector.events import Detection
from asdpool.detector.explanation import Explainer
from asdpool.detector.listener import Listener
from asdpool.detector.loudness import Profile
from asdpool.detector.rule import AlarmRule
from asdpool.detector.sources import Ears
from asdpool.detector.stops import Stops, usual_level
from asdpool.detector.windows import Take, Window


class Judge:
    """Judges recordings, cut into windows of `window` seconds. `off` is the stopped machine.

    Without `verdicts`, only the scores are wanted: alarms are not explained.
    """

    def __init__(
        self,
        by_rate: Calibrations,
        ears: Ears,
        rule: AlarmRule,
        window: float,
        off: Profile,
        *,
        verdicts: bool,
    ) -> None:
        references = by_rate.own.references
        self._by_rate, self._rule, self._window, self._verdicts = by_rate, rule, window, verdicts
        self._rate = ears.encoder.info.sample_rate
        self._stops = Stops.of(references, off, ears.ignore_gain)
        self._usual = usual_level(references) if ears.ignore_gain else None
        self._explainer = lru_cache(2)(partial(Explainer, ears=ears))

    def judge(self, take: Take, windows: Iterator[Window], skip_bad: bool) -> Detection:
        """An unreadable recording is an error, unless what could be read of it is abnormal."""
        name, own = take.source.name, self._by_rate.own
        fitted = self._by_rate.at(take.sample_rate) if take.sample_rate else own
        listener = Listener(fitted, self._rule, self._explainer(fitted) if self._verdicts else None)
        for window in self._stops.mark(windows) if self._stops else windows:
            listener.hear(window)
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
        if self._verdicts and str(self._rule) == "1/1":
            yield from notes.more_chances(seconds, fitted)
