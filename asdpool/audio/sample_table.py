"""A table of samples as a recording: read its columns, choose the channels, then find the rate."""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np

from asdpool.audio.decoders import DecodedSound
from asdpool.audio.timing import MAX_MISSING_SHARE, Column, choose_rate, is_time_column, time_unit
from asdpool.audio.waves import AUTO, is_column_name, used_channels
from asdpool.common.errors import AsdpoolError, ClipError, some_of
from asdpool.common.files import read_text
from asdpool.data.tables.rows import clean_cells, is_number, is_remark, read_decimals, split_lines
from asdpool.data.tables.samples import CLOCK, HEAD_CHARACTERS, SampleLayout, sample_layout

_BLOCK_CHARACTERS = 1 << 20
_SAMPLED_ROWS = 200
_MAX_INTERLEAVED = 12
_MAX_UNNAMED = 16  # more columns than this are more likely a buffer of samples than sensors
_LIKE_A_ROW = re.compile(r"""(?i)[\s"';,|]*(?:[-+.\d]|(?:nan|inf|n/a|#n/a)\b)""")
_NO_CHANNEL = re.compile(r"(?:.*[ _])?(?:id|label|class|index|date)|unnamed: \d+", re.IGNORECASE)
_SOURCE = re.compile(r"(?:sensor|channel|ch|axis|device|node)(?:[ _]?(?:id|no))?|id", re.IGNORECASE)
# What loggers write beside the samples. Such a column is a channel only if there is no other.
_AUXILIARY = re.compile(
    r"(?:rpm|temp(?:eratur[ae]?)?|humidity|batt(?:ery)?|rssi|status|flags?|seq(?:uence)?|counter"
    r"|packet|device|node|year|month|day|hours?)(?:[ _]?(?:no|nr|num|number|[ckf]|[(\[].*))?",
    re.IGNORECASE,
)

_PREFIXES = {"": 1.0, "k": 1e3, "c": 1e-2, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "n": 1e-9}
_UNITS = {  # each spelling's SI unit, and its size in that unit
    **dict.fromkeys(("v", "volt", "volts"), ("V", 1.0)),
    **dict.fromkeys(("m/s2", "m/s^2", "m/s/s"), ("m/s2", 1.0)),
    **dict.fromkeys(("in/s", "ips"), ("m/s", 0.0254)),
    **dict.fromkeys(("s", "sec", "second", "seconds"), ("s", 1.0)),
    **{unit.lower(): (unit, 1.0) for unit in ("A", "Pa", "N", "m", "m/s")},
    "g": ("m/s2", 9.80665),
}
_UNIT_SETTING = re.compile(r"(?im)^\W*(?:vertical |y_)?units?(?:_label)?\W+(?:ch\d:)?(\w.*)")
_NO_HEADING = re.compile(r".*[:=] *\d.*|[-+]?\d*[.,]\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_NO_UNIT = re.compile(r"[tnx]|time.*|zeit.*|index", re.IGNORECASE)


def read_sample_table(
    path: Path, csv_rate: int | None, channel: str, expected: Sequence[str]
) -> DecodedSound:
    """The table's channels. Those that `channel` uses have the `expected` names and units."""
    try:
        text = read_text(path)
    except AsdpoolError as error:
        raise ClipError(str(error).removeprefix(f"{path}: ")) from error
    if not (layout := sample_layout(text)):
        raise ClipError("it is text, but not a table of samples; save it as CSV UTF-8")
    lines = text[:HEAD_CHARACTERS].split("\n")
    rows = split_lines(lines[layout.first_line : -1][:_SAMPLED_ROWS], layout.delimiter)
    # A setting's value stands beside its name or beneath it. A unit may have a column.
    pairs = [pair for a, b in pairwise(layout.above) for pair in zip(a, b, strict=False)]
    first = zip(*layout.above[-1:] or [[]], *rows[:1] or [[]], strict=False)
    pairs += [(name, cell) for name, cell in first if name.strip().lower() in ("unit", "units")]
    settings = lines[: layout.first_line]
    settings += [f"{name}\t{value}" for name, value in pairs if not re.search(r"\d", name)]
    headings = _read_headings(layout.above, settings, len(layout.kinds))
    _check_rows(rows, layout, headings, channel == AUTO and not expected)
    columns, notes = _read_columns(text, layout)
    seconds, signals, numbered = _sort_columns(columns, layout, headings)
    if len(numbered) > _MAX_UNNAMED and not is_column_name(channel):
        raise ClipError(
            f"its rows hold {len(numbered)} values each; if they are buffers of consecutive "
            "samples, save them as one column, and if not, give a column's name to --channel"
        )
    is_paired = len(signals) > 1 and (len(signals) % 2 == 0 or len(columns) % 2 == 0)
    is_paired &= layout.delimiter == "," and not any(headings) and columns[max(signals)].min() >= 0
    if is_paired and not any((columns[i] % 1).any() for i in signals):
        raise ClipError(
            "its commas may be decimal ones or divide columns; save it with decimal points, or "
            "give each column a heading"
        )
    factors = _choose_columns(signals, numbered, channel, expected)
    # The callers take `channel` from the samples, so the chosen columns must stand in its place.
    used = used_channels(channel, len(numbered))
    if channel == AUTO or numbered[used[0] : used[-1] + 1] != list(factors):
        numbered = list(factors) * (used[0] + 1)
    with np.errstate(over="ignore"):
        channels = [columns[i] * factors[i] if i in factors else columns[i] for i in numbered]
        samples = np.stack(channels, axis=1, dtype=np.float32)
    if seconds is not None and np.mean(np.diff(seconds) <= 0) > 0.99 and seconds[0] > seconds[-1]:
        seconds, samples = seconds[::-1], samples[::-1].copy()  # the newest row came first
    # A rate may also stand all down a column.
    settings += [f"{headings[i]}\t{columns[i][0]}" for i in signals if not np.ptp(columns[i])]
    rate = choose_rate(seconds, settings, csv_rate, notes)
    blocks = ((block, rate) for block in [samples])
    heard = tuple(expected or (headings[i] for i in factors))
    return DecodedSound(rate, len(numbered), len(samples), True, blocks, notes, columns=heard)


def _sort_columns(
    columns: dict[int, Column], layout: SampleLayout, headings: Sequence[str]
) -> tuple[Column | None, dict[int, str], list[int]]:
    """The times in seconds, the other columns' headings, and the positions of the channels."""
    times, signals = [], {}
    for position, column in columns.items():
        heading = headings[position]
        if layout.kinds[position] == "clock":
            times.append(np.unwrap(column, period=12 * 3600))
        elif is_time_column(heading, column):
            times += [column * unit] if (unit := time_unit(heading, column)) else []
        elif not _NO_CHANNEL.fullmatch(heading):
            signals[position] = heading
    if not signals:
        raise ClipError("it has no column of samples, only times and counters")
    numbered = [i for i in signals if not _AUXILIARY.fullmatch(signals[i])] or list(signals)
    if len({re.sub("[xyz]", "x", signals[i].lower()) for i in numbered}) == 1:
        numbered.sort(key=lambda position: signals[position].lower())  # axes come as x, y, z
    # Of a date and a time, or of whole seconds and a finer clock, the finer one counts.
    return max(times, key=lambda t: np.count_nonzero(np.diff(t)), default=None), signals, numbered


def _check_rows(
    rows: list[list[str]], layout: SampleLayout, headings: Sequence[str], unchosen: bool
) -> None:
    """Refuse rows that are of each sensor in turn, or whose signal may be in a column of text."""
    rows = [row for row in rows if len(row) >= len(layout.kinds)]
    for position, column in enumerate(zip(*rows, strict=False)):
        cells = [cell.strip() for cell in column]
        names = list(dict.fromkeys(cells))
        is_text = layout.kinds[position : position + 1] in ((), ("text",))
        has_values = len(names) > _MAX_INTERLEAVED and re.search(r"\d", cells[0])
        if unchosen and is_text and (has_values or cells[0].lower() in ("nan", "inf", "-inf")):
            raise ClipError(
                f"column {position + 1} may be the signal, but holds {cells[0][:30]!r}; save one "
                "plain number in each row, or choose another column with --channel"
            )
        if not (all(names) and 1 < len(names) <= min(_MAX_INTERLEAVED, len(cells) // 4)):
            continue
        if any(is_number(name) or CLOCK.search(name) for name in names):
            heading = "".join(headings[position : position + 1])
            turns = bool(_SOURCE.fullmatch(heading)) and cells[len(names) :] == cells[: -len(names)]
        else:
            turns = 4 * sum(cell != below for cell, below in pairwise(cells)) > len(cells)
        if turns:
            raise ClipError(
                f"its rows take turns between {some_of([name[:20] for name in names])} (column "
                f"{position + 1}); give each of these a column or a file of its own"
            )


def _read_columns(text: str, layout: SampleLayout) -> tuple[dict[int, Column], list[str]]:
    """The columns of numbers and times by position, and a note if garbled rows are left out."""
    width, blocks, garbled = len(layout.kinds), [], []
    used = [position for position, kind in enumerate(layout.kinds) if kind != "text"]
    for first_line, lines in _blocks_of_lines(text, layout.first_line):
        rows = split_lines(lines, layout.delimiter)
        whole = [i for i, row in enumerate(rows) if len(row) >= width]
        block = np.full((len(used), len(rows)), np.nan)
        for values, position in zip(block, used, strict=True):
            cells = [rows[i][position] for i in whole]
            if layout.kinds[position] == "clock":
                values[whole] = [_clock_seconds(cell) for cell in cells]
            else:
                values[whole] = _numbers(cells, layout.delimiter, [first_line + i for i in whole])
        good = np.isfinite(block).all(axis=0)
        # Two rows that ran together, or a decimal comma among points, put a number past the last.
        usual = max(width, np.median([len(row) for row in rows] or [0]))
        good[[i for i in whole if len(rows[i]) > usual and is_number(rows[i][-1].strip())]] = False
        # Totals come last, and may have a number in every column that is used.
        last = [i for i in whole[-10:] if rows[i][0] != rows[whole[0]][0]]
        for i in sorted({*np.flatnonzero(~good).tolist(), *last}):
            if not _LIKE_A_ROW.match(lines[i]) and is_remark(clean_cells(rows[i])):
                good[i] = False
            elif not good[i] and (np.isfinite(block[:, i]).any() or _LIKE_A_ROW.match(lines[i])):
                garbled.append(first_line + i)
        blocks.append(block[:, good])
    table = np.concatenate(blocks, axis=1)
    where = f", the first on line {garbled[0]}" if garbled else ""
    if len(garbled) > max(1, MAX_MISSING_SHARE * table.shape[1]) or table.shape[1] < 2:
        raise ClipError(f"{len(garbled)} of its rows lack a finite number{where}; correct them")
    note = f"rows that lack a finite number are left out ({len(garbled)}{where})"
    return dict(zip(used, table, strict=True)), [note] if garbled else []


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

    That reader is slow, so NumPy reads the cells wherever the two agree on a sample: the first
    cells, and one with and one without the mark, which show whether it may group thousands.
    """

    def read_slowly(texts: list[str]) -> Column:
        found = {i: text for i, text in enumerate(map(str.strip, texts)) if is_number(text)}
        values = np.full(len(texts), np.nan)
        values[list(found)] = read_decimals(
            list(found.values()),
            delimiter,
            lambda position, cause: ClipError(f"line {lines[list(found)[position]]}: {cause}"),
        )
        return values

    with suppress(ValueError):
        joined = "\n".join(cells)
        if not ("," in joined and "." in joined):
            mark, sample = "," if "," in joined else ".", {*range(len(cells))[:_SAMPLED_ROWS]}
            fast = np.array(joined.replace(",", ".").split("\n") if mark == "," else cells, float)
            if 0 < joined.count(mark) < len(cells):
                marked = [mark in cell for cell in cells]
                sample |= {marked.index(True), marked.index(False)}
            rows = sorted(sample)
            if np.array_equal(fast[rows], read_slowly([cells[i] for i in rows]), equal_nan=True):
                return fast
    return read_slowly(cells)


def _clock_seconds(cell: str) -> float:
    """The time of day. The date is not needed, so it may be written in any way."""
    if not (match := CLOCK.search(cell)):
        return np.nan
    hours, minutes, seconds, fraction = match.groups("0")
    return 3600 * int(hours) + 60 * int(minutes) + float(f"{seconds}.{fraction}")


def _si_unit(unit: str) -> tuple[str, float] | None:
    for prefix, factor in _PREFIXES.items():
        if unit.startswith(prefix) and (base := _UNITS.get(unit.removeprefix(prefix).lower())):
            return base[0], factor * base[1]
    return None


def _name_and_unit(heading: str) -> tuple[str, str]:
    """``("accx", "g")`` for ``Acc X (g)``, ``acc_x [g]`` and ``acc_x_g``."""
    text, unit = unicodedata.normalize("NFKC", heading[:200]), ""
    suffixed = re.fullmatch(r"(.+)[ _]([^ _]{2,}|[gVv])", text)  # "channel A" is not in amperes
    suffixed = suffixed if suffixed and _si_unit(suffixed[2]) else None
    if match := re.fullmatch(r"(.*)[(\[](.*)[)\]]", text) or suffixed:
        text, unit = match.groups()
    return re.sub(r"[\s_]", "", text.casefold()), unit.strip()


def _read_headings(
    above: Sequence[Sequence[str]], settings: Sequence[str], width: int
) -> list[str]:
    """Each column's name and unit, from the rows `above` the data. Empty where it has none."""
    rows = [[" ".join(cell.lstrip("# ").split()) for cell in row[:width]] for row in above[-2:]]
    before, names = ([[], [], *rows])[-2:]
    is_heading = len(names) >= width and not any(map(_NO_HEADING.fullmatch, names))
    if not is_heading or _UNIT_SETTING.match(names[0]):
        before, names = [], [""] * width
    stated = _UNIT_SETTING.search("\n".join(settings))
    units = [" ".join(dict.fromkeys(re.findall(r'[^\s,;"]+', stated[1]))) if stated else ""] * width
    has_units = len(set(names)) < width or any(_si_unit(n) or n[:1] in ("(", "[") for n in names)
    if len(before) == width and has_units and not any(map(_NO_UNIT.fullmatch, names)):
        cells = [cell.strip("([])") for cell in names]
        names, units = before, [cell if _si_unit(cell) else units[0] or cell for cell in cells]
    return [
        f"{name} [{unit}]".strip() if unit and not _name_and_unit(name)[1] else name
        for name, unit in zip(names, units, strict=True)
    ]


def _choose_columns(
    headings: Mapping[int, str], numbered: Sequence[int], channel: str, expected: Sequence[str]
) -> dict[int, float]:
    """The positions of the columns to hear, each with the factor that gives its expected unit.

    `numbered` are the positions of channels 0, 1 and so on. `expected` are the headings that were
    heard in other tables: these are found by name, wherever they stand.
    """
    shown = some_of([f"{n} ({headings[i][:40] or 'unnamed'})" for n, i in enumerate(numbered)], 8)
    used = used_channels(channel, len(numbered))
    is_open = is_column_name(channel) or (channel == AUTO and len(numbered) > 1)
    placed = [] if is_open or used[-1] >= len(numbered) else [numbered[n] for n in used]
    wanted = expected or ([channel] if is_column_name(channel) else [headings[i] for i in placed])
    if not wanted:
        raise ClipError(
            f"which column is the signal is not clear: it has {shown}; give one's name or number "
            "to --channel, or if each row is a buffer of samples, save them as one column"
        )
    if [headings[i] for i in placed] == list(wanted):
        return dict.fromkeys(placed, 1.0)
    chosen = {}
    for heading in wanted:
        name, unit = _name_and_unit(heading)
        found = [i for i in headings if _name_and_unit(headings[i])[0] == name]
        found = [i for i in found if headings[i].casefold() == heading.casefold()] or found
        if len(found) != 1:
            source = "which the other tables have" if expected else "as --channel asks"
            raise ClipError(
                f"it has no single column {heading or 'without a heading'!r}, {source}, but "
                f"{shown}; give the same signal the same heading"
            )
        chosen[found[0]] = _factor(_name_and_unit(headings[found[0]])[1], unit) if expected else 1.0
    return chosen


def _factor(unit: str, expected: str) -> float:
    old, new = _si_unit(unit), _si_unit(expected)
    if old and new and old[0] == new[0]:
        return old[1] / new[1]
    if unit.casefold() != expected.casefold():
        raise ClipError(
            f"its unit is {unit or 'not stated'}, but that of the other tables is "
            f"{expected or 'not stated'}; save them all in one unit"
        )
    return 1.0
