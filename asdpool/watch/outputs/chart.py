"""The shapes of a trend's picture, for the SVG in the page's template.

matplotlib would take more memory and time than a watch has to spare.
"""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from asdpool.report.charts import path_through
from asdpool.report.plots import GREEN, GREY, ORANGE, PINK
from asdpool.watch.outputs.history import BANDS, PEAK, SCORE, STATUSES, THRESHOLD, Row, Series

#: A step has the first of these that applies.
STATES = {
    "alarm": ORANGE,
    "sensor fault or too quiet": PINK,
    "nothing heard": "#1c2128",
    "off": GREY,
    "heard under half the time": "#b5e0d2",
    "running": GREEN,
}
_SHADE_EDGES = (-8, -3, -1, -0.3, 0.3, 1, 3, 8)  # a tone can alarm before its band gains 1 dB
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
    across, (y_of, ticks) = np.arange(len(rows)) + 0.5, _score_axis(rows)
    bands = rows[:, BANDS:].T[::-1]
    shades = np.where(np.isnan(bands), -1, np.digitize(bands, _SHADE_EDGES))
    return {
        "start": start,
        "steps": len(rows),
        "score": path_through(across, y_of(rows[:, SCORE])),
        "peak": path_through(across, y_of(rows[:, PEAK]), "h0"),
        "threshold": path_through(across, y_of(rows[:, THRESHOLD])),
        "states": _cells(_states(series)[None, first:], list(STATES.values())),
        "shades": _cells(shades, list(SHADES.values())),
        "times": list(_round_times(start, len(rows) * series.step)),
        "scores": [(y, tick) for y, tick in zip(y_of(ticks), ticks, strict=True) if 0 <= y <= 100],
    }


def _score_axis(rows: Row) -> tuple[Callable[[Row], Row], Row]:
    """How far down a score is drawn, and five scores to label. All are within the frame.

    Far above the threshold it turns logarithmic, so that one violent fault flattens nothing.
    """
    values = rows[np.isfinite(rows[:, SCORE])][:, [PEAK, SCORE, THRESHOLD]]
    values = values if len(values) else np.zeros((1, 3))
    knee = 2 * max(np.abs(values[:, -1]).max(), 0.1)
    low = np.arcsinh(np.nanmin(values) / knee)
    span = max(np.arcsinh(np.nanmax(values) / knee) - low, 0.1)
    ticks = np.array([float(f"{x:.2g}") for x in knee * np.sinh(low + span * np.linspace(0, 1, 5))])
    return lambda scores: np.round(95 - 90 * (np.arcsinh(scores / knee) - low) / span, 1), ticks


def _states(series: Series) -> NDArray[np.intp]:
    """Each step's index in `STATES`. An alarm of any length colours its whole step."""
    seconds, heard = dict(zip(STATUSES, series.rows.T, strict=False)), series.heard
    rare = np.r_[heard[:-1] < series.step / 2, False]  # the last step is not over yet
    cases = [seconds["alarm"] > 0, seconds["sensor-fault"] > 0, heard == 0]
    cases += [seconds["off"] > heard / 2, rare, heard > 0]
    return np.where(heard.cumsum() > 0, np.argmax(cases, axis=0), -1)


def _cells(grid: NDArray[np.intp], colours: Sequence[str]) -> dict[str, str]:
    """For each colour, a path whose stroke fills the cells with its number. -1 stays empty."""
    paths: dict[str, str] = defaultdict(str)
    for y, row in enumerate(grid):
        for x, end in pairwise([0, *np.flatnonzero(np.diff(row)) + 1, len(row)]):
            if row[x] >= 0:
                paths[colours[row[x]]] += f"M{x} {y}.5h{end - x}"
    return paths


def _round_times(start: float, span: float) -> Iterator[tuple[float, str, bool]]:
    """Each one's place and text, and whether it is left out on a narrow screen."""
    step = 60 * next(minutes for minutes in _TICK_MINUTES if span <= 60 * minutes * _MOST_TICKS)
    for moment in range(math.ceil(start / step) * step, math.floor(start + span) + 1, step):
        text = time.strftime("%H:%M" if moment % 86_400 else "%d %b", time.gmtime(moment))
        yield round(100 * (moment - start) / span, 1), text, moment % (2 * step) > 0
