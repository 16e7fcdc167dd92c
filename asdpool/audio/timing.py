"""The sample rate that a logger's time column shows, through its rounding, jitter and gaps."""

import re

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import MAX_RATE, MIN_RATE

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
_JUMP = 4  # times the clock's own coarsest steps


def _words(heading: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", heading).casefold())


def _named_unit(heading: str) -> float | None:
    if re.search(r"/|s\^?-?[12\xb2]", heading) and not any(
        map(_TIME.fullmatch, _words(heading)[:1])
    ):
        return None  # m/s is no time
    words = _words(heading)
    return next((_UNITS[one] for one in _UNITS for word in words if re.fullmatch(one, word)), None)


def is_time_column(heading: str, column: Column) -> bool:
    """Whether the column is headed as a clock is, such as ``Time (s)`` or ``millis``."""
    words = _words(heading)
    if len(words) == 1 and not re.search(r"\d", heading) and _named_unit(heading):
        # "s" may be a signal and "min" a minimum, which fall about as often as they rise.
        steps = np.diff(column)
        fewer, more = sorted([np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)])
        return bool(2 * fewer <= more)
    # A capital T alone may be a temperature, and "time signal" is the vibration.
    times = [word for word in words if _TIME.fullmatch(word) and word != "t"]
    return bool(times) and (len(times) == len(words) or _named_unit(heading) is not None)


def time_unit(heading: str, column: Column) -> float | None:
    """The seconds in one unit of the column: by its heading, as a date, or as plain seconds."""
    if unit := _named_unit(heading):
        return unit
    for unit in (1.0, 1e-3, 1e-6, 1e-9):
        # A count of microseconds since a logger started can be as large as Unix seconds are.
        if _UNIX_SECONDS[0] < column[0] * unit < _UNIX_SECONDS[1] and _is_fast(column * unit):
            return unit
    if _SERIAL_DAYS[0] < column[0] < _SERIAL_DAYS[1] and _is_fast(column, MAX_RATE * 2):
        return 24 * 3600.0
    return 1.0 if _is_fast(column) else None


def _is_fast(seconds: Column, rate: float = MIN_RATE) -> bool:
    return (timing(seconds)[0] or timing(seconds[::-1])[0] or 0) > 0.99 * rate


def timing(seconds: Column) -> tuple[float | None, str | None]:
    """The rate in Hz, if there is one, and a note if the rows do not follow each other at it.

    A converter samples steadily, so uneven times are taken as the clock's jitter, not the sound's.
    """
    steps = np.diff(seconds)
    usual = float(np.median(steps))
    steady = steps < 1.5 * usual
    if steps.min() > usual / 2 and steady.mean() >= _STEADY_SHARE:
        step = float(steps[steady].mean())
        lost = float((steps[~steady] - step).sum())
        doubt = float(np.ptp(steps[steady])) / (step * len(steps))
    else:
        # Times that are coarse, or given to rows in batches, tell most where they change.
        ticks = np.flatnonzero(steps) + 1
        if len(ticks) < 2 or np.mean(steps[ticks - 1] < 0) > 0.4:
            return None, None
        lag = max(1, len(ticks) // 20)
        slopes = (seconds[ticks[lag:]] - seconds[ticks[:-lag]]) / (ticks[lag:] - ticks[:-lag])
        if (step := float(np.median(slopes))) <= 0:
            return None, None
        doubt = float(np.median(np.abs(slopes / step - 1)))
        lost = float(seconds[-1] - seconds[0] - step * len(steps))
        tick = float(np.quantile(np.abs(steps[ticks - 1]), 0.99, method="lower"))
        largest, span = float(np.abs(steps).max()), step * len(steps)
        if largest < _JUMP * tick or abs(lost) < 2 * tick + 3 * doubt * span:
            step = float(np.polyfit(ticks, seconds[ticks] - seconds[0], 1)[0])
            lost, doubt = 0.0, tick / span
    if not lost:
        return _roundest(1 / step, doubt), None
    at = (int(np.abs(steps).argmax()) + 1) * step
    note = (
        f"its times jump by {lost:.3g} s in all, most at {at:.2f} s, where the rows are joined as "
        "they come"
    )
    return _roundest(1 / step, doubt), note


def _roundest(rate: float, doubt: float) -> float:
    """The rate with the fewest digits that the times allow, so that a logger's files agree."""
    rounded = (float(f"{rate:.{digits}g}") for digits in range(1, 18))
    return next(one for one in rounded if abs(one / rate - 1) <= min(doubt, 0.005) + 1e-9)
