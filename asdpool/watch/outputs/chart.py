"""The shapes of a trend's picture, for the SVG in the page's template.

matplotlib would take more memory and time than a watch has to spare.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from asdpool.report.plots import GREEN, GREY, ORANGE, PINK
from asdpool.watch.outputs.history import PEAK, STATUSES, LogEntry, Row
from asdpool.watch.outputs.trend import MOVED_DB, Series

WIDTH, HEIGHT, BAND_HEIGHT = 900, 170, 9  # of the scores' frame, and of a band's row
STATES = {
    "alarm": ORANGE,
    "sensor fault": PINK,
    "running": GREEN,
    "off": GREY,
    "heard under half the time": "#b5e0d2",
    "nothing heard": "#1c2128",
}
#: A band's colour, by its decibels above normal.
SHADES = {
    "below -8": "#2166ac",
    "to -8": "#4393c3",
    "to -3": "#92c5de",
    "to -1": "#d1e5f0",
    f"±{MOVED_DB}": "#f1f1f1",
    "to +1": "#fddbc7",
    "to +3": "#f4a582",
    "to +8": "#d6604d",
    "above +8": "#b2182b",
}
_SHADE_EDGES = (-8, -3, -1, -MOVED_DB, MOVED_DB, 1, 3, 8)
_TICK_MINUTES = (5, 10, 15, 30, 60, 180, 360, 720, 1440, 2880, 7 * 1440, 14 * 1440)
_MOST_TICKS = 9


@dataclass(frozen=True)
class TrendPicture:
    """SVG paths. Those of `states` and `shades` count in steps and rows, the others in pixels."""

    steps: int
    score: str
    peak: str
    threshold: str
    states: dict[str, str]  # by colour
    shades: dict[str, str]
    outages: list[tuple[float, float]]  # left edge and width
    reloads: list[float]
    times: list[tuple[float, str]]
    scores: list[tuple[float, str]]
    is_cut: bool  # some scores lie above the frame


def draw_trend(series: Series, entries: Sequence[LogEntry]) -> TrendPicture:
    low, high = _limits(series)
    across = (np.arange(len(series.rows)) + 0.5) * WIDTH / len(series.rows)

    def x_of(moment: float) -> float:
        return round(WIDTH * (moment - series.start) / (series.end - series.start), 1)

    def y_of(values: Row) -> Row:
        return np.asarray(HEIGHT * np.clip((high - values) / (high - low), 0, 1))

    peaks = zip(across, y_of(series.peak), strict=True)
    bands = series.bands[::-1]
    shades = np.where(np.isnan(bands), -1, np.digitize(bands, _SHADE_EDGES))
    spans = [
        (max(0.0, x_of(entry.since)), x_of(entry.until))
        for entry in entries
        if entry.type in ("silence", "gap")
        and entry.until
        and series.start < entry.until <= series.end
    ]
    ticks = _round_numbers(low, high)
    reloads = (x_of(entry.since) for entry in entries if entry.type == "reloaded")
    return TrendPicture(
        steps=len(series.rows),
        score=_line(across, y_of(series.score)),
        peak="".join(f"M{x:.1f} {y:.0f}h0" for x, y in peaks if not math.isnan(y)),
        threshold=_line(across, y_of(series.threshold)),
        states=_cells(_states(series)[None], list(STATES.values())),
        shades=_cells(shades, list(SHADES.values())),
        outages=[(left, max(round(right - left, 1), 1.0)) for left, right in spans],
        reloads=[x for x in reloads if 0 <= x <= WIDTH],
        times=[(x_of(moment), text) for moment, text in _round_times(series.start, series.end)],
        scores=[(round(y, 1), f"{tick:g}") for y, tick in zip(y_of(ticks), ticks, strict=True)],
        is_cut=bool((series.peak > high).any()),
    )


def _limits(series: Series) -> tuple[float, float]:
    """The range of the score axis. It is capped, to keep scores below the threshold legible."""
    if np.isnan(series.score).all():
        return 0.0, 1.0
    threshold = float(np.nanmax(series.threshold))
    low = float(min(np.nanmin(series.score), np.nanmin(series.threshold)))
    room = max(threshold - low, 0.25 * abs(threshold), 1e-3)
    high = min(float(np.nanmax(np.r_[series.peak, threshold])), threshold + room)
    return threshold - 1.1 * room, high + 0.1 * room


def _states(series: Series) -> NDArray[np.intp]:
    """Each step's index in `STATES`. An alarm of any length colours its whole step."""
    seconds = dict(zip(STATUSES, series.rows[:, :PEAK].T, strict=True))
    heard, names = series.heard, list(STATES)
    rare = heard < series.step / 2
    rare[-1] = False  # the last step is not over yet
    cases = {
        "alarm": seconds["alarm"] > 0,
        "sensor fault": seconds["sensor-fault"] > 0,
        "nothing heard": heard == 0,
        "off": seconds["off"] > heard / 2,
        "heard under half the time": rare,
    }
    states = np.select(list(cases.values()), list(map(names.index, cases)), names.index("running"))
    states[: int((heard > 0).argmax())] = -1  # before the watch began
    return states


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


def _round_times(start: float, end: float) -> Iterator[tuple[float, str]]:
    step = 60 * next(
        minutes for minutes in _TICK_MINUTES if end - start <= 60 * minutes * _MOST_TICKS
    )
    for moment in range(math.ceil(start / step) * step, math.floor(end) + 1, step):
        yield moment, time.strftime("%H:%M" if moment % 86_400 else "%d %b", time.gmtime(moment))
