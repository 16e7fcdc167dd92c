"""The shapes of a trend's picture, for the SVG in the page's template.

matplotlib would take more memory and time than a watch has to spare.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from asdpool.report.plots import GREEN, GREY, ORANGE, PINK
from asdpool.watch.outputs.history import BANDS, PEAK, SCORE, STATUSES, THRESHOLD, Row, Series
from asdpool.watch.outputs.rise import MOVED_DB

#: A step has the first of these that applies.
STATES = {
    "alarm": ORANGE,
    "sensor fault or too quiet": PINK,
    "nothing heard": "#1c2128",
    "off": GREY,
    "heard under half the time": "#b5e0d2",
    "running": GREEN,
}
_SHADE_EDGES = (-8, -3, -1, -MOVED_DB, MOVED_DB, 1, 3, 8)
_BLUES = ("#2166ac", "#4393c3", "#92c5de", "#d1e5f0")
_REDS = ("#fddbc7", "#f4a582", "#d6604d", "#b2182b")
_SHADE_NAMES = (*(f"to {edge:+g}" for edge in _SHADE_EDGES), "more")
#: A band's colour, by its decibels above normal.
SHADES = dict(zip(_SHADE_NAMES, (*_BLUES, "#f1f1f1", *_REDS), strict=True))
_TICK_MINUTES = (5, 10, 15, 30, 60, 180, 360, 720, 1440, 2880, 7 * 1440, 14 * 1440)
_MOST_TICKS, _FEWEST_STEPS = 9, 15


def draw_trend(series: Series) -> dict[str, object]:
    """From the first sound on. Paths count across in steps, and all else in percent."""
    first = min(int((series.heard > 0).argmax()), len(series.rows) - _FEWEST_STEPS)
    rows, start = series.rows[first:], series.start + first * series.step
    y_of, ticks = _score_axis(rows)
    bands = rows[:, BANDS:].T[::-1]
    shades = np.where(np.isnan(bands), -1, np.digitize(bands, _SHADE_EDGES))
    return {
        "start": start,
        "steps": len(rows),
        "score": _line(y_of(rows[:, SCORE])),
        "peak": _line(y_of(rows[:, PEAK]), joined=False),
        "threshold": _line(y_of(rows[:, THRESHOLD])),
        "states": _cells(_states(series)[None, first:], list(STATES.values())),
        "shades": _cells(shades, list(SHADES.values())),
        "times": list(_round_times(start, len(rows) * series.step)),
        "scores": [(y, tick) for y, tick in zip(y_of(ticks), ticks, strict=True) if 0 <= y <= 100],
    }


def _score_axis(rows: Row) -> tuple[Callable[[Row], Row], Row]:
    """How far down a score is drawn, and round scores. All scores and thresholds are in the frame.

    So that one violent fault does not flatten the rest, the axis turns logarithmic where they pass
    ten times the threshold.
    """
    values = rows[np.isfinite(rows[:, SCORE])][:, [PEAK, SCORE, THRESHOLD]]
    values = values if len(values) else np.zeros((1, 3))
    near, low = max(np.abs(values[:, -1]).max(), 0.1), np.nanmin(values)
    high = max(np.nanmax(values), low + near / 4)
    is_wide = high > 10 * near

    def bent(scores: Row) -> Row:
        return np.arcsinh(scores / near) if is_wide else scores

    unit = 10.0 ** math.floor(math.log10(near if is_wide else (high - low) / 5))
    if is_wide:
        ticks = np.r_[0, np.outer(10.0 ** np.arange(9), (2 * unit, 5 * unit, 10 * unit)).ravel()]
        ticks = ticks[(ticks == 0) | (ticks > near / 2)]
    else:
        step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6)
        ticks = np.arange(math.floor(low / step), high / step + 1) * step
    ends = bent(np.array([low, high]))
    return lambda scores: np.round(97 - 94 * (bent(scores) - ends[0]) / np.ptp(ends), 1), ticks


def _states(series: Series) -> NDArray[np.intp]:
    """Each step's index in `STATES`. An alarm of any length colours its whole step."""
    seconds, heard = dict(zip(STATUSES, series.rows.T, strict=False)), series.heard
    rare = np.r_[heard[:-1] < series.step / 2, False]  # the last step is not over yet
    cases = [seconds["alarm"] > 0, seconds["sensor-fault"] > 0, heard == 0]
    cases += [seconds["off"] > heard / 2, rare, heard > 0]
    return np.where(heard.cumsum() > 0, np.argmax(cases, axis=0), -1)


def _cells(grid: NDArray[np.intp], colours: Sequence[str]) -> dict[str, str]:
    """For each colour, a path whose stroke fills the cells with its number. -1 stays empty."""
    paths: dict[str, list[str]] = {colour: [] for colour in colours}
    for y, row in enumerate(grid.tolist()):
        x = 0
        for number, run in groupby(row):
            length = len(list(run))
            if number >= 0:
                paths[colours[number]].append(f"M{x} {y}.5h{length}")
            x += length
    return {colour: "".join(parts) for colour, parts in paths.items() if parts}


def _line(down: Row, *, joined: bool = True) -> str:
    """A line with breaks at NaN. A point between two breaks is a dot."""
    follows = joined & np.isfinite(np.r_[np.nan, down])
    points = ((x, y) for x, y in enumerate(down.tolist()) if not math.isnan(y))
    return "".join(f"L{x}.5 {y}" if follows[x] else f"M{x}.5 {y}h0" for x, y in points)


def _round_times(start: float, span: float) -> Iterator[tuple[float, str, bool]]:
    """Each one's place and text, and whether it is left out on a narrow screen."""
    step = 60 * next(minutes for minutes in _TICK_MINUTES if span <= 60 * minutes * _MOST_TICKS)
    for moment in range(math.ceil(start / step) * step, math.floor(start + span) + 1, step):
        text = time.strftime("%H:%M" if moment % 86_400 else "%d %b", time.gmtime(moment))
        yield round(100 * (moment - start) / span, 1), text, moment % (2 * step) > 0
