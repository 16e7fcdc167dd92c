"""The sample rate that a logger's time column shows, through its rounding, jitter and gaps."""

import re

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import MAX_RATE, MIN_RATE
from asdpool.common.errors import ClipError

Column = NDArray[np.float64]

_UNITS = {
    r"ms|msecs?|millis(ec(ond)?s?)?": 1e-3,
    r"[uμ]s|[uμ]secs?|micros(ec(ond)?s?)?": 1e-6,
    r"ns|nsecs?|nanos(ec(ond)?s?)?": 1e-9,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,
}
_TIME = re.compile(r"t|ts|time|timestamp|datetime|elapsed|epoch|zeit|temps|tiempo|tempo|tijd")
_UNIX_SECONDS = (9e8, 4e9)  # from 1998 to 2096
_SERIAL_DAYS = (3e4, 8e5)  # how spreadsheets and MATLAB count dates
_STEADY_SHARE = 0.95
_JUMP = 4  # a step is a jump if it is this many times the clock's coarsest usual step
_SAME_RATE = 0.01


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading).casefold())


def _named_unit(heading: str) -> float | None:
    words = _words(heading)
    if re.search(r"/|s\^?-?[12\xb2]", heading) and not any(map(_TIME.fullmatch, words[:1])):
        return None  # m/s is no time
    return next((_UNITS[u] for u in _UNITS if any(re.fullmatch(u, word) for word in words)), None)


def is_time_column(heading: str, column: Column) -> bool:
    """Whether the column counts up, as no vibration does, or has a heading like ``Time (s)``."""
    words, steps = _words(heading), np.diff(column)
    rising, falling = int(np.count_nonzero(steps > 0)), int(np.count_nonzero(steps < 0))
    if rising > max(len(steps) / 100, 100 * falling):
        return True
    if len(words) == 1 and not re.search(r"\d", heading) and _named_unit(heading):
        # "s" may be a signal and "min" a minimum, which fall about as often as they rise.
        return 2 * min(rising, falling) <= max(rising, falling)
    # A capital T alone may be a temperature, and "time signal" is the vibration.
    times = [word for word in words if _TIME.fullmatch(word) and word != "t"]
    return bool(times) and (len(times) == len(words) or _named_unit(heading) is not None)


def time_unit(heading: str, column: Column) -> float | None:
    """The seconds in one unit of the column: by its heading, as a date, or as plain seconds."""
    if unit := _named_unit(heading):
        return unit
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # A count of microseconds since a logger started can be as large as Unix seconds are.
        if _UNIX_SECONDS[0] < column[0] * unit < _UNIX_SECONDS[1] and _reaches(column * unit):
            return unit
    if _SERIAL_DAYS[0] < column[0] < _SERIAL_DAYS[1] and _reaches(column, MAX_RATE * 2):
        return 24 * 3600.0
    return 1.0 if _reaches(column) else None


def _reaches(seconds: Column, rate: float = MIN_RATE) -> bool:
    return (_measure_rate(seconds, []) or _measure_rate(seconds[::-1], []) or 0) > 0.99 * rate


def choose_rate(seconds: Column | None, timed: bool, given: int | None, notes: list[str]) -> int:
    """The rate that `seconds` shows, or else the `given` one. `timed`: there is a time column."""
    rate = None if seconds is None else _measure_rate(seconds, notes)
    if given and (rate is None or abs(rate / given - 1) < _SAME_RATE):
        return given
    if rate is None:
        cause = "its time column does not advance steadily" if timed else "it has no time column"
        if timed and seconds is None:
            cause = (
                f"its times have no unit, and as seconds they give under {MIN_RATE} Hz; head "
                "their column time_ms or time_us if that is their unit"
            )
        raise ClipError(f"it has no sample rate: {cause}; or give the rate with --csv-rate")
    if given:
        notes.append(f"its time column gives {rate:g} Hz, which is used instead of {given} Hz")
    return round(rate)


def _measure_rate(seconds: Column, notes: list[str]) -> float | None:
    """The rate in Hz, if the times advance. A gap between rows is added to `notes`.

    A converter samples steadily, so uneven times are taken as the clock's jitter, not the sound's.
    """
    steps = np.diff(seconds)
    usual = float(np.median(steps))
    steady = steps < 1.5 * usual
    if steps.min() > usual / 2 and steady.mean() >= _STEADY_SHARE:
        step = float(steps[steady].mean())
        lost = float((steps[~steady] - step).sum())
        error = float(np.ptp(steps[steady])) / (step * len(steps))
    else:
        # Times that are coarse, or given to rows in batches, are exact only where they change.
        ticks = np.flatnonzero(steps) + 1
        if len(ticks) < 2 or np.mean(steps[ticks - 1] < 0) > 0.4:
            return None
        lag = max(1, len(ticks) // 20)
        slopes = (seconds[ticks[lag:]] - seconds[ticks[:-lag]]) / (ticks[lag:] - ticks[:-lag])
        if (step := float(np.median(slopes))) <= 0:
            return None
        error = float(np.median(np.abs(slopes / step - 1)))
        lost = float(seconds[-1] - seconds[0] - step * len(steps))
        tick = float(np.quantile(np.abs(steps[ticks - 1]), 0.99, method="lower"))
        largest, span = float(np.abs(steps).max()), step * len(steps)
        if largest < _JUMP * tick or abs(lost) < 2 * tick + 3 * error * span:
            step = float(np.polyfit(ticks, seconds[ticks] - seconds[0], 1)[0])
            lost, error = 0.0, tick / span
    if lost:
        jump = f"{lost:.3g} s in all, most at {(np.abs(steps).argmax() + 1) * step:.2f} s"
        notes.append(f"its times jump by {jump}, where the rows are joined as they come")
    # The fewest digits that the relative error allows, so that a logger's files agree.
    rounded = (float(f"{1 / step:.{digits}g}") for digits in range(1, 18))
    return next(rate for rate in rounded if abs(rate * step - 1) <= min(error, 0.005) + 1e-9)
