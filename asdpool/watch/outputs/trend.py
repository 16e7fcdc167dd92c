"""A history's scores and bands on a regular grid of time, and whether the scores are rising."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.watch.outputs.history import (
    AVERAGED,
    BANDED,
    BANDS,
    DAYS,
    HOURS,
    JUDGED,
    LEVEL,
    MONTHS,
    PEAK,
    SCORE,
    THRESHOLD,
    History,
    Row,
    Scale,
)

RISING_SHARE = 1 / 3  # of the way from the earlier score to the threshold
MOVED_DB = 0.3  # a tone can reach the threshold before it lifts its whole band by 1 dB
_FEWEST_WINDOWS = 30
_DAY = 86_400
_PERIODS = (("24 hours", MONTHS, _DAY), ("hour", DAYS, 3600), ("10 minutes", HOURS, 600))


@dataclass(frozen=True)
class Series:
    """Consecutive steps of time from `start`, each with a row of a history. No sound gives NaN."""

    start: float
    step: float
    rows: Row

    @classmethod
    def of(cls, history: History, scale: Scale, end: float) -> "Series":
        first = math.ceil(end / scale.step) - scale.slots
        rows = np.zeros((scale.slots, BANDS + len(history.bands)))
        for slot, row in history.rows(scale).items():
            if 0 <= slot - first < scale.slots:
                rows[slot - first] = row
        return cls(first * scale.step, scale.step, rows)

    def joined(self, seconds: float) -> "Series":
        """In longer steps, each with the lower median of its parts and with no `peak`.

        The median keeps a short alarm that has cleared from looking like a trend.
        """
        parts = self.rows.reshape(-1, round(seconds / self.step), self.rows.shape[1])
        rows = parts.sum(axis=1)
        rows[:, PEAK] = -np.inf
        for count, columns in AVERAGED:
            counts = parts[:, :, count, None]
            means = np.sort(parts[:, :, columns] / np.where(counts > 0, counts, np.nan), axis=1)
            middle = ((counts > 0).sum(axis=1, keepdims=True) - 1) // 2
            rows[:, columns] = np.take_along_axis(means, middle, 1)[:, 0] * rows[:, count, None]
        return Series(self.start, seconds, rows)

    def since_first_sound(self, fewest: int) -> "Series":
        first = min(int((self.heard > 0).argmax()), len(self.rows) - fewest)
        return Series(self.start + first * self.step, self.step, self.rows[first:])

    @property
    def end(self) -> float:
        return self.start + self.step * len(self.rows)

    @property
    def heard(self) -> Row:
        """In seconds."""
        return np.asarray(self.rows[:, :PEAK].sum(axis=1))

    @property
    def score(self) -> Row:
        return self._mean(self.rows[:, SCORE], JUDGED)

    @property
    def threshold(self) -> Row:
        return self._mean(self.rows[:, THRESHOLD], JUDGED)

    @property
    def level(self) -> Row:
        return self._mean(self.rows[:, LEVEL], JUDGED)

    @property
    def peak(self) -> Row:
        peak = self.rows[:, PEAK]
        return np.where((self.rows[:, JUDGED] > 0) & np.isfinite(peak), peak, np.nan)

    @property
    def bands(self) -> Row:
        """(bands, steps)"""
        return self._mean(self.rows[:, BANDS:].T, BANDED)

    def _mean(self, sums: Row, count: int) -> Row:
        return np.asarray(sums / np.where(self.rows[:, count] > 0, self.rows[:, count], np.nan))


@dataclass(frozen=True)
class Rise:
    """The latest `period` against one of the same length that started at `since`."""

    period: str
    since: float
    before: float
    now: float
    threshold: float
    bands: list[tuple[str, float]]  # those that moved most, in dB

    @property
    def share(self) -> float:
        return (self.now - self.before) / (self.threshold - self.before)


def find_rise(history: History) -> Rise | None:
    """The longest period whose score has come `RISING_SHARE` of the way to the threshold.

    The way starts at the lower quartile of earlier periods. Only those with today's threshold
    count, as another detector scores differently. A period under a day must also score above all
    that is over 12 hours old, so that a shift which is louder every day is no rise.
    """
    if history.heard is None:
        return None
    grids = {scale: Series.of(history, scale, history.heard) for _, scale, _ in _PERIODS}
    hours = grids[DAYS].joined(3600)
    for name, scale, seconds in _PERIODS:
        periods = grids[scale].joined(seconds)
        score, threshold = periods.score, periods.threshold[-1]
        usable = _is_comparable(periods, threshold)
        if not usable[-1] or not len(earlier := np.flatnonzero(usable[:-1])):
            continue
        calm = earlier[np.argsort(score[earlier])[len(earlier) // 4]]
        ceiling = hours.score[:-12][_is_comparable(hours, threshold)[:-12]].max(initial=-np.inf)
        if score[calm] >= threshold or (
            seconds < _DAY and score[-1] <= _risen_from(ceiling, threshold)
        ):
            continue
        change = periods.bands[:, -1] - periods.bands[:, calm]
        moved = [(history.bands[n], float(change[n])) for n in np.argsort(-np.abs(change))[:3]]
        bands = [(band, db) for band, db in moved if abs(db) >= MOVED_DB]
        since = periods.start + calm * seconds
        rise = Rise(name, since, score[calm], score[-1], threshold, bands)
        if rise.share >= RISING_SHARE:
            return rise
    return None


def _is_comparable(periods: Series, threshold: float) -> NDArray[np.bool_]:
    same = np.isclose(periods.threshold, threshold, rtol=1e-3)
    return np.asarray(same & (periods.rows[:, JUDGED] >= _FEWEST_WINDOWS))


def _risen_from(score: float, threshold: float) -> float:
    """The score that counts as a rise from `score`."""
    return score if math.isinf(score) else score + RISING_SHARE * max(threshold - score, 0.0)
