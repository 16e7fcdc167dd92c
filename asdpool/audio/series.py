"""A table of samples as a recording: its channels, and its rate from its time column."""

import re
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.decoders import Decoded, Samples
from asdpool.audio.timing import Column, is_time_column, time_unit, timing
from asdpool.audio.waves import MIN_RATE
from asdpool.common.errors import AsdpoolError, ClipError, some_of
from asdpool.common.text import read_text
from asdpool.data.tables.decimals import read_decimal, read_decimals
from asdpool.data.tables.samples import (
    CLOCK,
    HEAD_CHARACTERS,
    SampleLayout,
    sample_layout,
    split_lines,
)

_BLOCK_CHARACTERS = 1 << 20
_SETTLING_CELLS = 200
_MOST_BAD_SHARE = 0.05
_SAME_RATE = 0.01
_MOST_TURNS = 12
_NO_CHANNEL = re.compile(r"(?:.*[ _])?(?:id|label|class|index|date)|unnamed: \d+", re.IGNORECASE)
_SOURCE = re.compile(r"(?:sensor|channel|ch|axis|device|node)(?:[ _]?(?:id|no))?|id", re.IGNORECASE)
# What loggers write beside the samples, with or without a unit. Alone, it is the signal after all.
_ASIDE = re.compile(
    r"(?:rpm|temp(?:eratur[ae]?)?|humidity|batt(?:ery)?|rssi|status|flags?|seq(?:uence)?|counter"
    r"|packet|device|node|year|month|day|hours?)(?:[ _]?(?:no|nr|num|number|[ckf]|[(\[].*))?",
    re.IGNORECASE,
)


def read_series(path: Path, csv_rate: int | None) -> Decoded:
    """The table's columns of numbers, but for times and counters, as channels in their own unit."""
    try:
        text = read_text(path)
    except AsdpoolError as error:
        raise ClipError(str(error).removeprefix(f"{path}: ")) from error
    if not (layout := sample_layout(text)):
        raise ClipError("it is text, but not a table of samples; save it as CSV UTF-8")
    _refuse_turns(text, layout)
    used = [at for at, kind in enumerate(layout.kinds) if kind != "text"]
    table, notes = _read_rows(text, layout, used)
    times: list[tuple[Column, float | None]] = []  # each with the seconds in its unit
    channels: list[tuple[str, Column]] = []
    aside: list[tuple[str, Column]] = []
    for at, column in zip(used, table, strict=True):
        heading, clock = layout.headings[at], layout.kinds[at] == "clock"
        if clock:
            times.append((np.unwrap(column, period=12 * 3600), 1.0))
        elif is_time_column(heading, column) or _counts_up(column):
            times.append((column, time_unit(heading, column)))
        elif not _NO_CHANNEL.fullmatch(heading):
            (aside if _ASIDE.fullmatch(heading) else channels).append((heading, column))
    if not (channels := channels or aside):
        raise ClipError("it has no column of samples, only times and counters")
    with np.errstate(over="ignore"):
        samples = np.stack(_by_axis(channels), axis=1, dtype=np.float32)
    is_pair = layout.delimiter == "," and len(layout.kinds) == len(channels) == 2
    if is_pair and not layout.headings[1] and (table % 1 == 0).all() and table[1].min() >= 0:
        notes.append(
            "its rows are read as two channels, but their commas may be decimal ones; if so, "
            "save it with decimal points, and if not, give both columns a heading"
        )
    # Of a date and a time, or of whole seconds and a finer clock, the finer one counts.
    known = [column * unit for column, unit in times if unit]
    seconds = max(known, key=lambda column: np.count_nonzero(np.diff(column)), default=None)
    if seconds is not None and np.mean(np.diff(seconds) <= 0) > 0.99 and seconds[0] > seconds[-1]:
        seconds, samples = seconds[::-1], samples[::-1].copy()  # the newest row came first
    rate = _choose_rate(seconds, bool(times), csv_rate, notes)

    def blocks() -> Generator[tuple[Samples, int], None, None]:
        yield samples, rate

    return Decoded(rate, len(channels), len(samples), True, blocks(), notes)


def _by_axis(channels: Sequence[tuple[str, Column]]) -> list[Column]:
    """Columns whose headings differ only in x, y and z are in that order, wherever they stand."""
    if len({re.sub("[xyz]", "x", heading.lower()) for heading, _ in channels}) == 1:
        channels = sorted(channels, key=lambda channel: channel[0].lower())
    return [column for _, column in channels]


def _refuse_turns(text: str, layout: SampleLayout) -> None:
    """Refuse a table with a row for each axis or sensor in turn, which would read as one wave."""
    lines = text[:HEAD_CHARACTERS].split("\n")[layout.first_line : -1][:_SETTLING_CELLS]
    rows = [row for row in split_lines(lines, layout.delimiter) if len(row) >= len(layout.kinds)]
    for at, column in enumerate(zip(*rows, strict=False)):
        cells = [cell.strip() for cell in column]
        names = list(dict.fromkeys(cells))
        if not (all(names) and 1 < len(names) <= min(_MOST_TURNS, len(cells) // 4)):
            continue
        if any(_is_number(name) or CLOCK.search(name) for name in names):
            heading = "".join(layout.headings[at : at + 1])
            turns = bool(_SOURCE.fullmatch(heading)) and cells[len(names) :] == cells[: -len(names)]
        else:
            turns = 4 * sum(one != other for one, other in pairwise(cells)) > len(cells)
        if turns:
            raise ClipError(
                f"its rows take turns between {some_of([name[:20] for name in names])} (column "
                f"{at + 1}); give each of these a column or a file of its own"
            )


def _choose_rate(seconds: Column | None, timed: bool, given: int | None, notes: list[str]) -> int:
    rate, note = (None, None) if seconds is None else timing(seconds)
    if rate is None and given is None:
        cause = "it has no time column"
        if seconds is not None:
            cause = "its time column does not advance steadily"
        elif timed:
            cause = (
                f"its times have no unit, and as seconds they give under {MIN_RATE} Hz; head "
                "their column time_ms or time_us if that is their unit"
            )
        raise ClipError(f"it has no sample rate: {cause}; or give the rate with --csv-rate")
    notes += [note] if note else []
    if rate is None or (given and abs(rate / given - 1) < _SAME_RATE):
        return given or 0
    if given:
        notes.append(f"its time column gives {rate:g} Hz, which is used instead of {given} Hz")
    return round(rate)


def _counts_up(column: Column) -> bool:
    """No vibration rises all the way, but a clock or a row number does."""
    steps = np.diff(column)
    rising = np.count_nonzero(steps > 0)
    return bool(rising > len(steps) / 100 and 100 * np.count_nonzero(steps < 0) < rising)


def _read_rows(
    text: str, layout: SampleLayout, used: Sequence[int]
) -> tuple[NDArray[np.float64], list[str]]:
    """The `used` columns as (columns, rows), without the few rows that are garbled."""
    blocks, bad = [], []
    for first, lines in _blocks_of_lines(text, layout.first_line):
        rows, width = split_lines(lines, layout.delimiter), len(layout.kinds)
        whole = [at for at, row in enumerate(rows) if len(row) >= width]
        block = np.full((len(used), len(rows)), np.nan)
        for values, at in zip(block, used, strict=True):
            cells = [rows[row][at] for row in whole]
            if layout.kinds[at] == "clock":
                values[whole] = [_clock_seconds(cell) for cell in cells]
            else:
                values[whole] = _numbers(cells, layout.delimiter, [first + row for row in whole])
        good = np.isfinite(block).all(axis=0)
        # Two rows that ran together, or a decimal comma among points, put a number past the last.
        usual = max(width, np.median([len(row) for row in rows] or [0]))
        good[[at for at in whole if len(rows[at]) > usual and _is_number(rows[at][-1].strip())]] = (
            False
        )
        # Blank lines, comments, repeated headers and totals are not rows that went wrong.
        partly = np.isfinite(block).any(axis=0)
        bad += [
            first + at for at in np.flatnonzero(~good) if partly[at] or _meant_as_row(lines[at])
        ]
        blocks.append(block[:, good])
    table = np.concatenate(blocks, axis=1)
    count = table.shape[1]
    if len(bad) > max(1, _MOST_BAD_SHARE * count) or count < 2:
        where = f", the first on line {bad[0]}" if bad else ""
        raise ClipError(f"{len(bad)} of its rows lack a finite number{where}; correct them")
    note = f"rows that lack a finite number are left out ({len(bad)}, the first on line "
    return table, [f"{note}{bad[0]})"] if bad else []


def _meant_as_row(line: str) -> bool:
    return bool(re.match(r"""(?i)[\s"';,|]*(?:[-+.\d]|(?:nan|inf|n/a|#n/a)\b)""", line))


def _blocks_of_lines(text: str, skipped: int) -> Iterator[tuple[int, list[str]]]:
    """Lines after the first `skipped`, each block with its first line's number."""
    start, number = 0, 1
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS)
        end = len(text) if end < 0 else end
        lines = text[start:end].removesuffix("\n" if end == len(text) else "").split("\n")
        yield number + skipped, lines[skipped:]
        start, number, skipped = end + 1, number + len(lines), 0


def _numbers(cells: list[str], delimiter: str, lines: Sequence[int]) -> Column:
    """The cells as `read_decimals` reads them, and NaN for those that are no number.

    That reader is slow. It settles the decimal mark on the first cells, and gets all of them only
    if they are not plain numbers with that mark.
    """

    def careful(texts: list[str]) -> Column:
        texts = [text.strip() for text in texts]
        found = [at for at, text in enumerate(texts) if _is_number(text)]
        values = np.full(len(texts), np.nan)
        values[found] = read_decimals(
            [texts[at] for at in found],
            "," if delimiter == ";" else ".",
            lambda at, cause: ClipError(f"line {lines[found[at]]}: {cause}"),
        )
        return values

    with suppress(ValueError):
        joined = "\n".join(cells)
        if not ("," in joined and "." in joined):
            quick = np.array(
                joined.replace(",", ".").split("\n") if "," in joined else cells, float
            )
            if np.array_equal(quick[:_SETTLING_CELLS], careful(cells[:_SETTLING_CELLS])):
                return quick
    return careful(cells)


def _is_number(text: str) -> bool:
    return read_decimal(text, ".") is not None or read_decimal(text, ",") is not None


def _clock_seconds(cell: str) -> float:
    """The time of day. The date is not needed, so it may be written in any way."""
    if not (match := CLOCK.search(cell)):
        return np.nan
    hours, minutes, seconds, fraction = match.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")
