"""Tables of samples, as data loggers write them: telling them from manifests, and their layout."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from asdpool.common.errors import some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.layouts.names import AUDIO_SUFFIXES, TABLE_SUFFIXES, names_a_clip
from asdpool.data.tables import rows as reader
from asdpool.data.tables.decimals import is_number
from asdpool.data.walk import walk_relative

HEAD_CHARACTERS = 1 << 16
CLOCK = re.compile(r"(?<![\d+:.])(?:(\d\d?):)?(\d\d?):(\d\d?)(?:[.,:](\d+))?")

_SAMPLED_ROWS = 50
_CONTROL = re.compile(rb"[\x01-\x08\x0e-\x19]")
_SPLIT_DECIMAL = re.compile(r"-0,\d+|-?\d+,0\d+")
_TIME_UNIT = re.compile(r"[(\[]?([mun\xb5]?s(ec(onds?)?)?)[)\]]?")


@dataclass(frozen=True)
class SampleLayout:
    """Where a table's rows start, and each column's heading and kind: number, clock or text."""

    delimiter: str
    first_line: int  # counted from 0
    headings: list[str]
    kinds: tuple[str, ...]


def sample_layout(text: str) -> SampleLayout | None:
    """The layout of the table that begins with `text`, if its rows hold numbers and no file."""
    lines = text[:HEAD_CHARACTERS].split("\n")[: -1 if len(text) >= HEAD_CHARACTERS else None]
    # Any amount of titles and settings may come first, so the last lines show what a row is.
    sample = [line for line in lines if re.search(r"\d", line) and line[0] != "#"][-_SAMPLED_ROWS:]
    if len(sample) < 2 or 2 * sum(map(_names_a_file, sample)) >= len(sample):
        return None
    for delimiter in reader.possible_delimiters(text, f"{reader.DELIMITERS} {reader.NO_DELIMITER}"):
        shapes = Counter(map(_kinds, reader.split_lines(sample, delimiter)))
        [(kinds, count)] = shapes.most_common(1)
        divided = sum(delimiter in line or delimiter == reader.NO_DELIMITER for line in sample)
        if "number" in kinds and 2 * divided >= count > len(sample) / 2:
            rows = reader.split_lines(lines, delimiter)
            first = _first_data_row(rows, kinds)
            headings = _headings(rows[:first], delimiter, len(kinds))
            # The comma of -0,25 divides no columns.
            is_pair = delimiter == "," and kinds == ("number", "number") and not headings[1]
            if not (is_pair and any(_SPLIT_DECIMAL.fullmatch(line.strip()) for line in sample)):
                return SampleLayout(delimiter, first, headings, kinds)
    return None


def _names_a_file(line: str) -> bool:
    return any(names_a_clip(cell) or names_a_table(cell) for cell in reader.rough_cells(line))


def _kinds(cells: Sequence[str]) -> tuple[str, ...]:
    """What each cell is, up to the last that is a number or a time."""
    kinds = [
        "number" if is_number(cell) else "clock" if CLOCK.search(cell[:60]) else "text"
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
    start = first
    while start and len(rows[start - 1]) >= len(kinds) and _kinds(rows[start - 1]):
        start -= 1
    if start and len(rows[start - 1]) >= len(kinds) and _is_heading(rows[start - 1]):
        first = start
    is_pandas_header = len(kinds) > 1 and rows[first] == list(map(str, range(len(kinds))))
    return first + is_pandas_header


def _headings(above: Sequence[list[str]], delimiter: str, width: int) -> list[str]:
    """Each column's name and unit, from the rows `above` the data. Empty where it has none."""
    above = [row for row in above if re.search(r"\w", "".join(row))]
    if delimiter == " ":  # "# time (s)  x" is two headings
        above = [re.findall(r"[^\s#]+(?: [(\[].*?[)\]])?", " ".join(row)) for row in above]
    header = [row for row in above[-1:] if len(row) >= width]
    if header and any(_TIME_UNIT.fullmatch(cell.strip()) for cell in header[0]):  # names come first
        header = [row for row in above[-2:] if len(row) >= width]
    return [" ".join(row[column].strip() for row in header).strip("# ") for column in range(width)]


def holds_samples(path: StrPath, start: bytes = b"") -> bool:
    """Whether the file is a table of samples. `start`, its first bytes, saves reading audio."""
    return not _CONTROL.search(start[:24]) and sample_layout(_ascii_head(path)) is not None


def _ascii_head(path: StrPath) -> str:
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
    names = re.search(r"\.[a-zA-Z]\w{1,3}\b|(?i:path|file)", _ascii_head(path))
    return bool(names) and not holds_samples(path)


def lists_tables(manifest: StrPath) -> bool:
    """Whether a manifest's recordings are tables of samples, and none of them audio."""
    cells = reader.rough_cells(_ascii_head(manifest))
    return any(map(names_a_table, cells)) and not any(map(names_a_clip, cells))


def names_a_table(cell: str) -> bool:
    return cell.lower().endswith(TABLE_SUFFIXES)


def walk_recordings(folder: StrPath) -> list[str]:
    """The audio files below `folder` or, if it has none, its tables of samples, as relative paths.

    A table beside audio is more often its log than a recording.
    """
    files = walk_relative(folder, (*AUDIO_SUFFIXES, *TABLE_SUFFIXES))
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
        # An empty table is a logger's failure, so it is listed and then reported as unreadable.
        kept.update(file for file in others if _is_empty_table(Path(folder, file)))
        if others := [file for file in others if file not in kept]:
            warn(f"{folder}: leaving out what is not a table of samples: {some_of(others)}")
    return sorted(kept)


def _is_empty_table(path: Path) -> bool:
    return path.suffix.lower() != ".txt" and "\n" not in _ascii_head(path).strip()
