"""Tables of samples, as data loggers write them: telling them from manifests, and their layout."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asdpool.common.files import StrPath
from asdpool.data.layouts.names import TABLE_SUFFIXES, names_a_clip
from asdpool.data.tables import rows as reader

HEAD_CHARACTERS = 1 << 16
CLOCK = re.compile(r"(?<![\d+:.])(?:(\d\d?):)?(\d\d?):(\d\d?)(?:[.,:](\d+))?")

_SAMPLED_ROWS = 50
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_SPLIT_DECIMAL = re.compile(r"-0,\d+|-?\d+,0\d+")


@dataclass(frozen=True)
class SampleLayout:
    """Where a table's rows start, what is above them, and each column's kind."""

    delimiter: str
    first_line: int  # counted from 0
    above: list[list[str]]  # titles, settings and headings
    kinds: tuple[str, ...]  # number, clock or text


def sample_layout(text: str) -> SampleLayout | None:
    """The layout of the table that begins with `text`, if its rows hold numbers and no file."""
    lines = text[:HEAD_CHARACTERS].split("\n")[: -1 if len(text) >= HEAD_CHARACTERS else None]
    # Any amount of titles and settings may come first, so the last lines show what a row is.
    sample = [line for line in lines if re.search(r"\d", line) and line[0] != "#"][-_SAMPLED_ROWS:]
    if len(sample) < 2 or lists_files(sample):
        return None
    for delimiter in reader.possible_delimiters(text, f"{reader.DELIMITERS} {reader.NO_DELIMITER}"):
        shapes = Counter(map(_kinds, reader.split_lines(sample, delimiter)))
        [(kinds, count)] = shapes.most_common(1)
        divided = sum(delimiter in line or delimiter == reader.NO_DELIMITER for line in sample)
        if "number" in kinds and 2 * divided >= count > len(sample) / 2:
            rows = reader.split_lines(lines, delimiter)
            first = _first_data_row(rows, kinds)
            above = [row for row in rows[:first] if re.search(r"\w", "".join(row))]
            if delimiter == " ":  # "# time (s)  x" is two headings
                above = [re.findall(r"[^\s#]+(?: [(\[].*?[)\]])?", " ".join(row)) for row in above]
            # The comma of -0,25 divides no columns.
            is_pair = delimiter == "," and kinds == ("number", "number")
            is_pair = is_pair and not (above and above[-1][1:2])
            if not (is_pair and any(_SPLIT_DECIMAL.fullmatch(line.strip()) for line in sample)):
                return SampleLayout(delimiter, first, above, kinds)
    return None


def lists_files(lines: Sequence[str]) -> bool:
    """Whether at least half of the lines name a recording."""
    rows = map(reader.rough_cells, lines)
    naming = sum(any(names_a_clip(cell) or names_a_table(cell) for cell in row) for row in rows)
    return 2 * naming >= len(lines)


def _kinds(cells: Sequence[str]) -> tuple[str, ...]:
    """What each cell is, up to the last that is a number or a time."""
    kinds = [
        "number" if reader.is_number(cell) else "clock" if CLOCK.search(cell[:60]) else "text"
        for cell in map(str.strip, cells)
    ]
    while kinds and kinds[-1] == "text":
        kinds.pop()
    return tuple(kinds)


def _is_heading(row: Sequence[str]) -> bool:
    return not _kinds(row) and any(cell.strip()[:1].isalpha() for cell in row)


def _first_data_row(rows: Sequence[list[str]], kinds: tuple[str, ...]) -> int:
    # A line of settings may look like a data row, but many in succession do not.
    first, run = 0, 0
    for number, row in enumerate(rows):
        if _kinds(row) == kinds and not row[0].startswith("#"):
            first, run = first if run else number, run + 1
        elif _is_heading(row):
            run = 0
        if run == _SAMPLED_ROWS:
            break
    # Rows between a header and the first whole row are garbled data, not headings.
    start, width = first, len(kinds)
    while start and len(rows[start - 1]) >= width and _kinds(rows[start - 1][:width]):
        start -= 1
    if start and len(rows[start - 1]) >= width and _is_heading(rows[start - 1][:width]):
        first = start
    is_pandas_header = len(kinds) > 1 and rows[first] == list(map(str, range(len(kinds))))
    return first + is_pandas_header


def holds_samples(path: StrPath, start: bytes = b"") -> bool:
    """Whether the file is a table of samples. `start`, its first bytes, saves reading audio."""
    return not _CONTROL.search(start[:24]) and sample_layout(ascii_head(path)) is not None


def ascii_head(path: StrPath) -> str:
    """The ASCII characters that a file starts with, which show its digits and delimiters."""
    start = b""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                start = file.read(HEAD_CHARACTERS)
    if len(_CONTROL.findall(start)) > len(start) // 100:
        return ""
    return re.sub(r"\r\n?", "\n", start.replace(b"\0", b"").decode("ascii", "ignore"))


def is_manifest(path: StrPath) -> bool:
    """Whether a table names recordings. Any other is taken for a recording itself."""
    names = re.search(r"\.[a-zA-Z]\w{1,3}\b|(?i:path|file)", ascii_head(path))
    return bool(names) and not holds_samples(path)


def lists_tables(manifest: StrPath) -> bool:
    """Whether a manifest's recordings are tables of samples, and none of them audio."""
    cells = reader.rough_cells(ascii_head(manifest))
    return any(map(names_a_table, cells)) and not any(map(names_a_clip, cells))


def names_a_table(cell: str) -> bool:
    return cell.lower().endswith(TABLE_SUFFIXES)
