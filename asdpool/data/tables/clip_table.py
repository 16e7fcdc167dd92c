"""Tables with a row for each clip: manifests, ground truth and scores.

Every data row names a file. That tells data from titles and headers, and shows the delimiter.
"""

import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from asdpool.common.errors import AsdpoolError
from asdpool.common.escapes import unescape_cell
from asdpool.common.files import StrPath, read_text
from asdpool.data.tables import rows as reader

T = TypeVar("T")
IsFile = Callable[[str], bool]
"""Recognises a cell that names a file."""
Headings = Mapping[str, Sequence[str]]
"""For each column, the lower-case letters of the headings that it may have."""

MAX_COLUMNS = 1000
MAX_LINE = 128 << 10
FILE_COLUMN = "path"
_FILE_HEADINGS = frozenset(
    {"path", "file", "filename", "filepath", "name", "audio", "audiofile", "audiopath"}
    | {"clip", "recording", "wav", "wavfile", "wavpath"}
)
_SAMPLED_ROWS = 200
_OPEN_QUOTE = re.compile(f'(?:^|[{reader.DELIMITERS}]) *"(?:[^"]|"")*+$')
_INDEX_HEADING = re.compile(r"|index|level_0|unnamed: \d+(?:\.\d+)?", re.IGNORECASE)


class Row(NamedTuple):
    """A row that is not empty: its line, counted from 1, and its cleaned cells."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class ClipTable:
    """Data rows of equal width. `columns` is empty where the file has no header."""

    path: StrPath
    rows: Sequence[Row]
    columns: Mapping[str, int]
    other_headings: Mapping[int, str]  # of the columns that are not used
    delimiter: str

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def error(self, position: int, cause: str) -> AsdpoolError:
        """The error for a fault in the data row at `position`."""
        return line_error(self.path, self.rows[position].line, cause)

    def texts(self, column: int) -> list[str]:
        return [unescape_cell(row.cells[column]) for row in self.rows]

    def numbers(self, column: int) -> list[float]:
        """A column of finite numbers, with decimal points or commas."""
        return reader.read_decimals(self.texts(column), self.delimiter, self.error)

    def choices(self, column: int, words: Mapping[str, T], expected: str) -> list[T]:
        """A column of `words` in any letter case, as their meanings."""
        texts = self.texts(column)
        plain = {text: plain_word(text) for text in dict.fromkeys(texts)}
        for text in (text for text in plain if plain[text] not in words):
            raise self.error(texts.index(text), f"{text[:40]!r} is not {expected}; correct it")
        return [words[plain[text]] for text in texts]

    def refuse_repeats(self, clips: Iterable[str]) -> None:
        """Refuse a clip that is in two rows."""
        lines: dict[str, int] = {}
        for (line, _), clip in zip(self.rows, clips, strict=True):
            if (first := lines.setdefault(clip, line)) != line:
                raise line_error(self.path, line, f"{clip} is also on line {first}; list it once")


def read_table(path: StrPath, is_file: IsFile, headings: Headings) -> ClipTable:
    """Read a table with or without a header and a title. The files' column is called ``path``."""
    rows, delimiter = read_rows(path, is_file)
    start = next((i for i, row in enumerate(rows) if any(map(is_file, row.cells))), None)
    if start is None:
        raise AsdpoolError(f"{path}: no row names a clip; give file names with their extensions")
    first = rows[start]
    header = _find_header(rows[:start], is_file(first.cells[0]), headings)
    # A first data row with a mistyped name must not pass for a title.
    while start and rows[start - 1] is not header and (header or _is_like(rows[start - 1], first)):
        start -= 1
    data = [
        row
        for row in rows[start:]
        if not (header and row.cells == header.cells)
        and (not reader.is_remark(row.cells) or any(map(is_file, row.cells)))
    ]
    if header is None:
        return ClipTable(path, _padded(data, *_data_columns(data)), {}, {}, delimiter)
    if wide := next((row for row in data if len(row.cells) > len(header.cells)), None):
        cause = f"has {len(wide.cells)} cells, but the header has {len(header.cells)}"
        raise line_error(path, wide.line, f"{cause}; quote any cell that holds {delimiter!r}")
    columns = _find_columns(path, header, first, is_file, headings)
    unused = ((at, cell) for at, cell in enumerate(header.cells) if at not in columns.values())
    others = {at: cell for at, cell in unused if not _INDEX_HEADING.fullmatch(cell)}
    return ClipTable(path, _padded(data, 0, len(header.cells)), columns, others, delimiter)


def read_rows(path: StrPath, is_file: IsFile) -> tuple[list[Row], str]:
    """All rows that are not empty, titles and headers among them, and the delimiter."""
    lines = read_text(path).split("\n")
    if max(map(len, lines)) > MAX_LINE:
        raise AsdpoolError(f"{path}: has a line of over {MAX_LINE >> 10} KiB; give each clip a row")
    _join_quoted_lines(path, lines, is_file)
    delimiter = _find_delimiter(lines[:_SAMPLED_ROWS], is_file)
    cleaned = map(reader.clean_cells, reader.split_lines(lines, delimiter))
    rows = [Row(line, cells) for line, cells in enumerate(cleaned, 1) if cells]
    if wide := next((row for row in rows if len(row.cells) > MAX_COLUMNS), None):
        raise line_error(path, wide.line, f"has over {MAX_COLUMNS} columns, which is the limit")
    return rows, delimiter


def line_error(path: StrPath, line: int, cause: str) -> AsdpoolError:
    return AsdpoolError(f"{path}, line {line}: {cause}")


def plain_word(cell: str) -> str:
    """A cell in lower case. A code formatted as a number, like ``1,00``, is ``1`` again."""
    cell = unicodedata.normalize("NFKC", cell)  # East Asian keyboards type wide letters
    number = reader.read_decimal(cell.replace(",", "."), ".")
    return str(int(number)) if number in (0, 1) else cell.casefold()


def _join_quoted_lines(path: StrPath, lines: list[str], is_file: IsFile) -> None:
    """Put each row that has a cell of several lines on its first line, and empty the others."""
    unpaired = (number for number, line in enumerate(lines) if line.count('"') % 2)
    for first in (number for number in unpaired if _OPEN_QUOTE.search(lines[number])):
        end = next(unpaired, -1) + 1
        joined = "\n".join(lines[first:end])
        inside = map(reader.rough_cells, joined.rpartition('"')[0].split("\n")[1:])
        if not end or any(len(cells) > 1 and any(map(is_file, cells)) for cells in inside):
            raise line_error(path, first + 1, "a quote is not closed; correct it")
        lines[first:end] = [joined] + [""] * (end - first - 1)


def _find_delimiter(lines: Sequence[str], is_file: IsFile) -> str:
    """The delimiter that splits the header, or else the most rows that name a file."""
    merits: dict[str, tuple[bool, int]] = {}
    has_one_heading = False
    for delimiter in reader.possible_delimiters(lines[0]):
        rows = [(len(row), reader.clean_cells(row)) for row in reader.split_lines(lines, delimiter)]
        header_widths = [width for width, cells in rows if _is_header(cells)]
        has_one_heading |= header_widths == [1]
        split_rows = sum(width > 1 and any(map(is_file, cells)) for width, cells in rows)
        merits[delimiter] = (max(header_widths, default=0) > 1, split_rows)
    best = max(merits, key=merits.__getitem__)
    splits_header, split_rows = merits[best]
    return best if splits_header or (split_rows and not has_one_heading) else reader.NO_DELIMITER


def _letters(heading: str) -> str:
    return re.sub(r"\(.*?\)|[\W_]", "", heading[:100].casefold())


def _is_header(cells: Sequence[str]) -> bool:
    return any("." not in cell and _letters(cell) in _FILE_HEADINGS for cell in cells)


def _find_header(above: Sequence[Row], files_come_first: bool, headings: Headings) -> Row | None:
    """The header among the rows `above` the first file."""
    header = next((row for row in reversed(above) if _is_header(row.cells)), None)
    # Where the files are a table's index, pandas gives their column no heading.
    if not header and above and files_come_first and _INDEX_HEADING.fullmatch(above[-1].cells[0]):
        known = {heading for accepted in headings.values() for heading in accepted}
        if not known.isdisjoint(map(_letters, above[-1].cells)):
            header = above[-1]
            header.cells[0] = FILE_COLUMN
    return header


def _is_like(row: Row, data: Row) -> bool:
    """Whether `row`, although it names no known kind of file, is built like the data row below."""
    if len(row.cells) != len(data.cells) or reader.is_remark(row.cells):
        return False
    if re.fullmatch(r"\S*[/\\]\S*\.\w{1,4}", row.cells[0][-300:]):
        return True
    filled = [cell for cell in row.cells if cell]
    if filled == [str(number) for number in range(len(filled))]:  # pandas' default header
        return False
    pairs = zip(row.cells[1:], data.cells[1:], strict=True)
    return any(cell and (cell == below or reader.is_number(cell)) for cell, below in pairs)


def _data_columns(rows: Sequence[Row]) -> tuple[int, int]:
    """Where the data starts and ends without a header: past empty columns and pandas' index."""
    start = min(next(i for i, cell in enumerate(row.cells) if cell) for row in rows)
    end = max(len(row.cells) for row in rows)
    first_cells = {row.cells[start] for row in rows}
    is_index = end - start > 2 and len(first_cells) == len(rows) > 2
    is_index = is_index and all(re.fullmatch(r"0|[1-9][0-9]*", cell) for cell in first_cells)
    return start + is_index, end


def _find_columns(
    path: StrPath, header: Row, first: Row, is_file: IsFile, headings: Headings
) -> dict[str, int]:
    columns = {}
    found = [_letters(cell) for cell in header.cells]
    for name, accepted in ({FILE_COLUMN: _FILE_HEADINGS} | dict(headings)).items():
        matches = [i for i, letters in enumerate(found) if letters in accepted]
        matches = [i for i in matches if found[i] == name] or matches
        if name == FILE_COLUMN:
            matches = [i for i in matches if any(map(is_file, first.cells[i : i + 1]))] or matches
        if len(matches) > 1:
            both = " and ".join(repr(header.cells[i]) for i in matches[:2])
            cause = f"the columns {both} could both be the {name}; remove or rename one"
            raise line_error(path, header.line, cause)
        if matches:
            columns[name] = matches[0]
    return columns


def _padded(rows: Sequence[Row], start: int, end: int) -> list[Row]:
    return [Row(line, cells[start:] + [""] * (end - len(cells))) for line, cells in rows]
