"""Tables of samples, as data loggers write them: telling them from manifests, and their layout."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asdpool.common.errors import some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.layouts.names import (
    AUDIO_SUFFIXES,
    MORE_AUDIO_SUFFIXES,
    TABLE_SUFFIXES,
    names_a_clip,
)
from asdpool.data.tables.decimals import read_decimal
from asdpool.data.walk import walk_relative

HEAD_CHARACTERS = 1 << 16
CLOCK = re.compile(r"(?<![\d+:.])(?:(\d\d?):)?(\d\d?):(\d\d?)(?:[.,:](\d+))?")

_DELIMITERS = "\t;,| "
_WHOLE_LINE = "\x1f"
_SAMPLED_ROWS = 50
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_SPLIT_DECIMAL = re.compile(r"-0,\d+|-?\d+,0\d+")


@dataclass(frozen=True)
class SampleLayout:
    """Where a table's rows start, and each column's heading and kind: number, clock or text."""

    delimiter: str
    first_line: int  # counted from 0
    headings: list[str]
    kinds: list[str]


def split_lines(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """The cells of each line. A stray quote spoils only its own line."""

    def quoted(line: str) -> list[str]:
        try:
            return next(csv.reader([line.strip(" ")], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]

    mark = None if delimiter == " " else delimiter
    return [quoted(line) if '"' in line else line.split(mark) for line in lines]


def sample_layout(text: str) -> SampleLayout | None:
    """The layout of the table that begins with `text`, if its rows hold numbers and no file."""
    lines = text[:HEAD_CHARACTERS].split("\n")[: -1 if len(text) >= HEAD_CHARACTERS else None]
    # Any amount of titles and settings may come first, so the last lines show what a row is.
    sample = [line for line in lines if re.search(r"\d", line) and line[0] != "#"][-_SAMPLED_ROWS:]
    if len(sample) < 2 or _names_files(sample):
        return None
    for delimiter in (*_DELIMITERS, _WHOLE_LINE):
        shapes = Counter(map(_kinds, split_lines(sample, delimiter)))
        [(kinds, count)] = shapes.most_common(1)
        divides = delimiter == _WHOLE_LINE or 2 * sum(delimiter in one for one in sample) >= count
        if divides and "number" in kinds and 2 * count > len(sample):
            layout = _layout(lines, delimiter, kinds)
            if not _splits_decimals(layout, sample):
                return layout
    return None


def _names_files(lines: Sequence[str]) -> bool:
    def names_one(line: str) -> bool:
        cells = (cell.strip(" \"'") for cell in re.split(r"[\t;,|]", line))
        return any(names_a_clip(one) or names_a_table(one) for one in cells)

    return 2 * sum(map(names_one, lines)) >= len(lines)


def _kinds(cells: Sequence[str]) -> tuple[str, ...]:
    """What each cell is, up to the last that is a number or a time."""
    kinds = [_kind(cell.strip()) for cell in cells]
    while kinds and kinds[-1] == "text":
        kinds.pop()
    return tuple(kinds)


def _kind(cell: str) -> str:
    if any(read_decimal(cell, mark) is not None for mark in ".,"):
        return "number"
    return "clock" if CLOCK.search(cell[:60]) else "text"


def _layout(lines: list[str], delimiter: str, kinds: tuple[str, ...]) -> SampleLayout:
    rows = split_lines(lines, delimiter)
    # A line of settings may look like a row, but several in a row do not.
    fits = (_kinds(row) == kinds and not row[0].startswith("#") for row in rows)
    first, run = 0, 0
    for number, fit in enumerate(fits):
        if fit:
            first, run = first if run else number, run + 1
        elif _is_heading(rows[number]):
            run = 0
        if run == _SAMPLED_ROWS:
            break
    # Rows between a header and the first whole one are data that went wrong, not headings.
    start = first
    while start and len(rows[start - 1]) >= len(kinds) and _kinds(rows[start - 1]):
        start -= 1
    if start and len(rows[start - 1]) >= len(kinds) and _is_heading(rows[start - 1]):
        first = start
    if len(kinds) > 1 and rows[first] == [str(number) for number in range(len(kinds))]:
        first += 1  # the header that pandas gives columns without names
    above = [row for row in rows[:first] if re.search(r"\w", "".join(row))]
    if delimiter == " ":  # "# time (s)  x" is two headings
        above = [re.findall(r"[^\s#]+(?: [(\[].*?[)\]])?", " ".join(row)) for row in above]
    # Names may have a row of units below them.
    header = [row for row in above[-1:] if len(row) >= len(kinds)]
    if header and len(above) > 1 and len(above[-2]) >= len(kinds) and _is_units(header[0]):
        header.insert(0, above[-2])
    headings = [" ".join(row[at].strip() for row in header).strip("# ") for at in range(len(kinds))]
    if above and not header and delimiter == "," and _is_heading(above[-1]):
        headings[0] = above[-1][0] if len(above[-1]) == 1 else ""
    return SampleLayout(delimiter, first, headings, list(kinds))


def _is_heading(row: Sequence[str]) -> bool:
    return not _kinds(row) and any(cell.strip()[:1].isalpha() for cell in row)


def _is_units(row: Sequence[str]) -> bool:
    return any(
        re.fullmatch(r"[(\[]?([mun\xb5]?s(ec(onds?)?)?)[)\]]?", cell.strip()) for cell in row
    )


def _splits_decimals(layout: SampleLayout, sample: Sequence[str]) -> bool:
    """Whether the comma of ``-0,25`` was taken to divide two columns."""
    if layout.delimiter != "," or layout.kinds != ["number"] * 2 or layout.headings[1]:
        return False
    return any(_SPLIT_DECIMAL.fullmatch(line.strip()) for line in sample)


def holds_samples(path: StrPath, start: bytes = b"") -> bool:
    """Whether the file is a table of samples. `start`, its first bytes, saves reading audio."""
    return not _CONTROL.search(start[:24]) and sample_layout(_head(path)) is not None


def _head(path: StrPath) -> str:
    """Enough of a file's text to see its digits and delimiters, whatever the encoding."""
    start = b""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                start = file.read(HEAD_CHARACTERS)
    if len(_CONTROL.findall(start)) > len(start) // 100:
        return ""
    return "\n".join(re.split(r"\r\n?|\n", start.replace(b"\0", b"").decode("ascii", "ignore")))


def is_manifest(path: StrPath) -> bool:
    """Whether a table names recordings. One that does not is a recording, if only a bad one."""
    names = re.search(r"\.[a-zA-Z]\w{1,3}\b|(?i:path|file)", _head(path))
    return bool(names) and not holds_samples(path)


def lists_tables(manifest: StrPath) -> bool:
    """Whether a manifest's recordings are tables of samples, and none of them audio."""
    cells = [cell.strip(" \"'") for cell in re.split(r"[\n\t;,|]", _head(manifest))]
    return any(map(names_a_table, cells)) and not any(map(names_a_clip, cells))


def names_a_table(cell: str) -> bool:
    return cell.lower().endswith(TABLE_SUFFIXES)


def walk_recordings(folder: StrPath) -> list[str]:
    """The audio files below `folder` or, if it has none, its tables of samples, as relative paths.

    Beside audio a table is more often a log that belongs to it than a recording of its own.
    """
    files = walk_relative(folder, (*AUDIO_SUFFIXES, *MORE_AUDIO_SUFFIXES, *TABLE_SUFFIXES))
    tables = [file for file in files if names_a_table(file)]
    if len(tables) < len(files):
        if unread := [file for file in tables[:100] if holds_samples(Path(folder, file))]:
            warn(
                f"{folder}: only its audio files are read, not tables such as {unread[0]}; if "
                "those are recordings, give them a folder or a manifest of their own"
            )
        return [file for file in files if not names_a_table(file)] if tables else files
    kept = {file for file in tables if holds_samples(Path(folder, file))}
    if kept and (others := [file for file in tables if file not in kept]):
        # An empty table is a logger's failure, which must not pass as if all were well.
        kept.update(file for file in others if _is_empty_table(Path(folder, file)))
        if others := [file for file in others if file not in kept]:
            warn(f"{folder}: leaving out what is not a table of samples: {some_of(others)}")
    return sorted(kept)


def _is_empty_table(path: Path) -> bool:
    return path.suffix.lower() != ".txt" and "\n" not in _head(path).strip()
