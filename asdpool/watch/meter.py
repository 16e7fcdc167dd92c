"""What a detector makes of one window of a stream."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from asdpool.common.errors import Note, warn
from asdpool.detector import notes
from asdpool.detector.alarms.events import Reason
from asdpool.detector.parts import DetectorParts
from asdpool.detector.reasons.explanation import Explainer
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.sensor import Fault
from asdpool.detector.signal.summary import BANDS
from asdpool.detector.signal.windows import Cut, Stop, Window, analyse_cut
from asdpool.detector.stops import Stops, usual_level


@dataclass(frozen=True)
class Reading:
    """A window's figures. It has no `score` if the sensor is silent or the machine is off."""

    window: Window | None
    fault: Fault | None
    score: float | None = None
    level: float | None = None
    level_db: float | None = None
    bands: dict[str, float] | None = None


class Meter:
    """Reads windows as ``detect`` does, except that none waits to see if the machine stops."""

    def __init__(self, parts: DetectorParts) -> None:
        self._parts, references = parts, parts.by_rate.own.references
        self._stops = Stops.of(references, parts.off, parts.ears.ignore_gain)
        self._before: Stop | None = None
        self._joiner = parts.joiner()
        self._usual = usual_level(references) if self._stops else None
        self._explainer = lru_cache(2)(partial(Explainer, ears=parts.ears))
        self._slowest = min(one.sample_rate for one in references)
        known = [one.summaries for one in references if one.summaries is not None]
        medians = [own[:, -2 * BANDS : -BANDS].astype(np.float64) for own in known]
        whole = len(known) == len(references)
        self._bands = np.median(np.concatenate(medians), axis=0) if whole else None
        self._said: set[Note] = set()

    def recall(self, cuts: Iterable[Cut]) -> None:
        """Take the windows that came before this meter, with which a short one is scored."""
        for cut in cuts:
            self._joiner.fill(cut)

    def read(self, cut: Cut, follows: bool) -> Reading:
        """`follows` says that no sound is missing since the last window."""
        parts, before, self._before = self._parts, self._before if follows else None, None
        cut = self._joiner.fill(cut)
        window = analyse_cut(cut, parts.ears, parts.windowing.channel, parts.recipe.poolers)
        if not window:
            return Reading(None, "silent")
        level = window.loudness.level
        level_db = None if self._usual is None else round(level - self._usual, 2)
        if window.fault == "silent":
            return Reading(window, "silent", None, round(level, 2), level_db)
        self._note(window)
        score: float | None = parts.by_rate.at(cut.rate).score(window)
        abnormal = score is not None and score > parts.policy.threshold
        if self._stops:
            stop, self._before = self._stops.after(before, window)
            if stop and stop.holds(abnormal):
                score = None
        return Reading(window, window.fault, score, round(level, 2), level_db, self._moved(window))

    def explain(self, window: Window) -> Reason:
        return self._explainer(self._parts.by_rate.at(window.rate)).explain(window)

    def _moved(self, window: Window) -> dict[str, float] | None:
        """By how many dB each band lies above the references' median, as far as both reach."""
        if self._bands is None:
            return None
        sound, slowest = window.sound(), min(window.rate, self._slowest)
        top = FLAT_SHARE * slowest / 2 if slowest < window.encoder_rate else np.inf
        moved = np.median(sound.bands, axis=0) - self._bands
        if not np.isfinite(moved).all():
            return None
        rows = zip(sound.band_hz[:-1], sound.band_hz[1:], moved.tolist(), strict=True)
        return {f"{low:.0f}-{high:.0f}": round(db, 2) for low, high, db in rows if high <= top}

    def _note(self, window: Window) -> None:
        by_rate, rate = self._parts.by_rate, window.rate
        found = {
            *notes.other_bandwidth(rate, by_rate.at(rate), window.encoder_rate),
            *notes.other_window(window.end - window.start, by_rate.own),
        }
        warn(*sorted(found - self._said))
        self._said |= found
