"""Whether the scores of a history are rising."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from asdpool.watch.outputs.history import BANDS, JUDGED, SCALES, SCORE, THRESHOLD, History, Row

RISING_SHARE = 1 / 3  # of the way from the earlier score to the threshold
MOVED_DB = 0.3  # a tone can reach the threshold before it lifts its whole band by 1 dB
_FEWEST_WINDOWS = 30
_PERIODS = (("10 minutes", 600), ("hour", 3600), ("24 hours", 86_400))  # one for each scale


@dataclass(frozen=True)
class Rise:
    """The latest `period` against one of the same length that started at `since`."""

    period: str
    since: float
    before: float
    now: float
    threshold: float
    bands: list[tuple[str, float]]  # those that moved most, in dB


def find_rise(history: History) -> Rise | None:
    """The longest period whose score has come `RISING_SHARE` of the way to the threshold.

    The way starts at the lower quartile of earlier periods. Only those with today's threshold
    count, as another detector scores differently. A period under a day must also score above all
    that is over 12 hours old, so that a shift which is louder every day is no rise.
    """
    found = None
    grids = [history.series(scale, history.heard or 0.0) for scale in SCALES]
    for grid, (name, seconds) in zip(grids, _PERIODS, strict=True):
        periods = grid.joined(seconds)
        score, threshold = periods[:, SCORE], periods[-1, THRESHOLD]
        usable = _is_comparable(periods, threshold)
        if not usable[-1] or not len(earlier := np.flatnonzero(usable[:-1])):
            continue
        calm = earlier[np.argsort(score[earlier])[len(earlier) // 4]]
        old = grids[1].joined(3600)[:-12]
        ceiling = old[_is_comparable(old, threshold), SCORE].max(initial=score[calm])
        level = score[calm] if grid is grids[-1] else ceiling
        if score[calm] < threshold and score[-1] > level + RISING_SHARE * max(threshold - level, 0):
            change = periods[-1, BANDS:] - periods[calm, BANDS:]
            moved = [(history.bands[n], float(change[n])) for n in np.argsort(-np.abs(change))[:3]]
            bands = [(band, db) for band, db in moved if abs(db) >= MOVED_DB]
            since = grid.start + calm * seconds
            found = Rise(name, since, score[calm], score[-1], threshold, bands)
    return found


def _is_comparable(periods: Row, threshold: float) -> NDArray[np.bool_]:
    same = np.isclose(periods[:, THRESHOLD], threshold, rtol=1e-3)
    return np.asarray(same & (periods[:, JUDGED] >= _FEWEST_WINDOWS))
