"""The sample rate of a table: what it states, and what its time column shows."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import MAX_RATE, MIN_RATE
from asdpool.common.errors import ClipError
from asdpool.data.tables.rows import read_decimal

Column = NDArray[np.float64]

_UNITS = {
    r"ms|msecs?|millis(ec(ond)?s?)?": 1e-3,
    r"[uμ]s|[uμ]secs?|micros(ec(ond)?s?)?": 1e-6,
    r"ns|nsecs?|nanos(ec(ond)?s?)?": 1e-9,
    r"s|secs?|seconds?": 1.0,
    r"mins?|minutes?": 60.0,
}
_TIME = re.compile(r"t|ts|time|timestamp|datetime|elapsed|epoch|zeit|temps|tiempo|tempo|tijd")
_SETTING = re.compile(
    r"(?:(?P<rate>(?:sampl\w*|scan|output data)[ _-]?(?:rate|freq[a-z]*)|(?:^|[;,])\W*rate"
    r"|sampled at|\b(?:fs|sr|odr)|abtast(?:rate|frequenz)|samples per second)"
    r"|(?P<vague>sampl\w*[ _-]?(?:time|period)|^\W*interval)"
    r"|(?:sampl\w*|time)[ _-]?(?:interval|step|increment)|^\W*increment"
    r"|\b(?:dt|delta[ _]?[xt]|x[ _]?inc[a-z]*))"
    r"(?:[ _]*[(\[]?(?P<before>[a-zμ/]+)[)\]]?)?(?P<gap>[\s:=,;|\"]+)(?:ch\d:)?"
    r"(?P<number>\.?\d(?:[.,]?\d| \d{3}\b)*(?:e[-+]?\d+)?)[\s,;\"]*(?P<after>[a-zμ/]*)"
)
_RATE_UNIT = re.compile(r"([km]?)(?:hz|sps|sa?/s)")
_UNIX_SECONDS = (9e8, 4e9)  # from 1998 to 2096
_SERIAL_DAYS = (3e4, 8e5)  # how spreadsheets and MATLAB count dates
_STEADY_SHARE = 0.95
_JUMP = 4  # a step is a jump if it is this many times the clock's coarsest usual step
_SAME_RATE = 0.01
MAX_MISSING_SHARE = 0.05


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
    # A rising column with another name may be an angle or a set speed.
    is_named = all(word == "x" or _TIME.fullmatch(word) for word in _words(heading)[:1])
    return 1.0 if is_named and _reaches(column) else None


def _reaches(seconds: Column, rate: float = MIN_RATE) -> bool:
    return (_measure_rate(seconds)[0] or _measure_rate(seconds[::-1])[0]) > 0.99 * rate


def _stated_rates(lines: Iterable[str]) -> Iterator[float]:
    """The rates in settings such as ``Sample rate: 25.6 kHz`` and ``dt,1e-4``."""
    for match in filter(None, (_SETTING.search(line[:300].casefold()) for line in lines)):
        text = match["number"].partition(",")[0] if "," in match["gap"] else match["number"]
        values = [value for mark in ".," if (value := read_decimal(text, mark))]
        unit = f"{match['before'] or ''} {match['after']}"
        if match["rate"]:
            prefix = named[1] if (named := _RATE_UNIT.search(unit)) else ""
            rates = [value * {"": 1, "k": 1e3, "m": 1e6}[prefix] for value in values]
        else:
            rates = [1 / (value * (_named_unit(unit) or 1)) for value in values]
        # 25,600 Hz has grouped thousands. A low rate may be in kHz, and a period the whole length.
        is_plain = bool(unit.strip()) and not match["vague"]
        yield from ([rate for rate in rates if rate >= MIN_RATE] or rates * is_plain)[:1]


def choose_rate(
    seconds: Column | None, settings: Iterable[str], given: int | None, notes: list[str]
) -> int:
    """The one rate of the time column, the table's settings and the user. A gap gets a note."""
    measured, lost = (0.0, 0.0) if seconds is None else _measure_rate(seconds)
    rates = {given or 0.0: "--csv-rate gives"} | dict.fromkeys(_stated_rates(settings), "it states")
    rates[measured] = "its time column gives"
    rates.pop(0, None)
    if not rates:
        raise ClipError(
            "it has no sample rate: it states none, and has no time column that advances steadily "
            "in a known unit; give the rate with --csv-rate"
        )
    if max(rates) > (1 + _SAME_RATE) * min(rates):
        conflict = " but ".join(f"{source} {rate:g} Hz" for rate, source in rates.items())
        raise ClipError(f"its sample rate is not clear: {conflict}; remove the wrong one")
    rate = round(next(iter(rates)))
    if lost and seconds is not None:
        at = (np.abs(np.diff(seconds)).argmax() + 1) / measured
        jump = f"its times jump by {lost:.3g} s in all, most at {at:.2f} s"
        if not given and abs(lost) * rate > MAX_MISSING_SHARE * len(seconds):
            raise ClipError(f"{jump}; cut it there, or give --csv-rate {rate} to join the rows")
        notes.append(f"{jump}, where the rows are joined as they come")
    return rate


def _measure_rate(seconds: Column) -> tuple[float, float]:
    """The rate in Hz, or 0 unless the times advance, and the seconds that are lost in gaps.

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
            return 0.0, 0.0
        lag = max(1, len(ticks) // 20)
        slopes = (seconds[ticks[lag:]] - seconds[ticks[:-lag]]) / (ticks[lag:] - ticks[:-lag])
        if (step := float(np.median(slopes))) <= 0:
            return 0.0, 0.0
        error = float(np.median(np.abs(slopes / step - 1)))
        lost = float(seconds[-1] - seconds[0] - step * len(steps))
        tick = float(np.quantile(np.abs(steps[ticks - 1]), 0.99, method="lower"))
        largest, span = float(np.abs(steps).max()), step * len(steps)
        if largest < _JUMP * tick or abs(lost) < 2 * tick + 3 * error * span:
            step = float(np.polyfit(ticks, seconds[ticks] - seconds[0], 1)[0])
            lost, error = 0.0, tick / span
    # The fewest digits that the relative error allows, so that a logger's files agree.
    rounded = (float(f"{1 / step:.{digits}g}") for digits in range(1, 18))
    return next(rate for rate in rounded if abs(rate * step - 1) <= min(error, 0.005) + 1e-9), lost
