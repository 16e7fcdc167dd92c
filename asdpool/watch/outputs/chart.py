"""The shapes of a trend's picture, for the SVG in the page's template.

matplotlib would take more memory and time than a watch has to spare.
"""

import math
import time
from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from asdpool.report.plots import GREEN, GREY, ORANGE, PINK
from asdpool.watch.outputs.history import BANDS, PEAK, SCORE, STATUSES, THRESHOLD, Row, Series
from asdpool.watch.outputs.rise import MOVED_DB

WIDTH, HEIGHT, BAND_HEIGHT = 900, 170, 9  # of the scores' frame, and of a band's row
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
    """SVG paths from the first sound on. ``states`` and ``shades`` count in steps, not pixels."""
    first = min(int((series.heard > 0).argmax()), len(series.rows) - _FEWEST_STEPS)
    rows, start = series.rows[first:], series.start + first * series.step
    span, (low, high) = len(rows) * series.step, _limits(rows)
    across = (np.arange(len(rows)) + 0.5) * WIDTH / len(rows)

    def y_of(values: Row) -> Row:
        return np.asarray(HEIGHT * np.clip((high - values) / (high - low), 0, 1))

    peaks, ticks = zip(across, y_of(rows[:, PEAK]), strict=True), _round_numbers(low, high)
    bands = rows[:, BANDS:].T[::-1]
    shades = np.where(np.isnan(bands), -1, np.digitize(bands, _SHADE_EDGES))
    return {
        "start": start,
        "steps": len(rows),
        "score": _line(across, y_of(rows[:, SCORE])),
        "peak": "".join(f"M{x:.1f} {y:.0f}h0" for x, y in peaks if not math.isnan(y)),
        "threshold": _line(across, y_of(rows[:, THRESHOLD])),
        "states": _cells(_states(series)[None, first:], list(STATES.values())),
        "shades": _cells(shades, list(SHADES.values())),
        "times": list(_round_times(start, span)),
        "scores": [(round(y, 1), f"{tick:g}") for y, tick in zip(y_of(ticks), ticks, strict=True)],
        "is_cut": (rows[:, PEAK] > high).any(),
    }


def _limits(rows: Row) -> tuple[float, float]:
    """The range of the score axis. It is capped, to keep scores below the threshold legible."""
    if np.isnan(rows[:, SCORE]).all():
        return 0.0, 1.0
    threshold, low = np.nanmax(rows[:, THRESHOLD]), np.nanmin(rows[:, [SCORE, THRESHOLD]])
    room = max(threshold - low, 0.25 * abs(threshold), 1e-3)
    high = min(np.nanmax(rows[:, [PEAK, THRESHOLD]]), threshold + room)
    return threshold - 1.1 * room, high + 0.1 * room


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


def _line(across: Row, down: Row) -> str:
    """A line with breaks at NaN. A point between two breaks is a dot."""
    parts, drawing = [], False
    for x, y in zip(across.tolist(), down.tolist(), strict=True):
        if not math.isnan(y):
            parts.append(f"L{x:.1f} {y:.1f}" if drawing else f"M{x:.1f} {y:.1f}h0")
        drawing = not math.isnan(y)
    return "".join(parts)


def _round_numbers(low: float, high: float) -> Row:
    unit = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = next(unit * size for size in (1, 2, 5, 10) if (high - low) / (unit * size) <= 6)
    return np.arange(math.ceil(low / step), math.floor(high / step) + 1, dtype=np.float64) * step


def _round_times(start: float, span: float) -> Iterator[tuple[float, str]]:
    step = 60 * next(minutes for minutes in _TICK_MINUTES if span <= 60 * minutes * _MOST_TICKS)
    for moment in range(math.ceil(start / step) * step, math.floor(start + span) + 1, step):
        text = time.strftime("%H:%M" if moment % 86_400 else "%d %b", time.gmtime(moment))
        yield round(WIDTH * (moment - start) / span, 1), text
