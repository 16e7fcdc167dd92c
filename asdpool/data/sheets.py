"""Reading tables about files, as people and spreadsheets save them.

Every data row of such a table names a file. That tells data from titles, headers and comments,
and shows which delimiter is in use.
"""

import csv
import io
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, TypeVar

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.text import read_text
from asdpool.data.decimals import read_decimal, read_decimals

T = TypeVar("T")

MAX_COLUMNS = 1000
FILE_COLUMN = "path"
_FILE_HEADINGS = frozenset(
    {"path", "file", "filename", "filepath", "name", "audio", "audiofile", "audiopath"}
    | {"clip", "recording", "wav", "wavfile", "wavpath"}
)
_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\x1f"
_SAMPLED_ROWS = 200
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([=+\-@].*|\d+)""")


class SheetRow(NamedTuple):
    """A row that is not empty: its line, counted from 1, and its cells without outer spaces."""

    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    """Data rows of equal width. `columns` is empty where the file has no header."""

    path: StrPath
    rows: Sequence[SheetRow]
    columns: Mapping[str, int]
    other_headings: Sequence[str]
    delimiter: str

    @property
    def width(self) -> int:
        return len(self.rows[0].cells)

    def error(self, position: int, cause: str) -> AsdpoolError:
        """The error for a fault in the data row at `position`."""
        return AsdpoolError(f"{self.path}, line {self.rows[position].line}: {cause}")

    def texts(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows]

    def numbers(self, column: int) -> list[float]:
        """A column of finite numbers, with decimal points or commas."""
        return read_decimals(self.texts(column), "," if self.delimiter == ";" else ".", self.error)

    def choices(self, column: int, words: Mapping[str, T], expected: str) -> list[T]:
        """A column of `words` in any letter case, as their meanings."""
        texts = self.texts(column)
        meanings: dict[str, T] = {}
        for text in dict.fromkeys(texts):
            word = plain_word(text)
            if word not in words:
                raise self.error(texts.index(text), f"{text[:40]!r} is not {expected}; correct it")
            meanings[text] = words[word]
        return [meanings[text] for text in texts]


def read_table(
    path: StrPath, is_file: Callable[[str], bool], headings: Mapping[str, Sequence[str]]
) -> Sheet:
    """Read a table whose rows each name a file, with or without a header and a title.

    `is_file` recognises a cell that names a file. `headings` gives, for each further column, the
    lower-case letters of its accepted headings. The files' column is called ``path``.
    """
    rows, delimiter = read_rows(path, is_file)
    start = next((i for i, row in enumerate(rows) if any(map(is_file, row.cells))), None)
    if start is None:
        raise AsdpoolError(
            f"{path}: no row names a clip; each needs a file name with its extension"
        )
    header = next((row for row in reversed(rows[:start]) if _is_header(row.cells)), None)
    first = rows[start]
    # A first data row with a mistyped name must not pass for a title.
    while (
        start > 0 and rows[start - 1] is not header and (header or _is_like(rows[start - 1], first))
    ):
        start -= 1
    data = [
        row
        for row in rows[start:]
        if not (header and row.cells == header.cells)
        and not (row.cells[0].startswith("#") and not any(map(is_file, row.cells)))
    ]
    if header is None:
        margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in data)
        width = max(len(row.cells) for row in data)
        return Sheet(path, _padded(data, margin, width), {}, (), delimiter)
    for row in data:
        if len(row.cells) > len(header.cells):
            raise AsdpoolError(
                f"{path}, line {row.line}: has {len(row.cells)} cells, but the header has "
                f"{len(header.cells)}; put quotes around a cell that holds {delimiter!r}"
            )
    columns = _find_columns(path, header, first, is_file, headings)
    others = [cell for i, cell in enumerate(header.cells) if cell and i not in columns.values()]
    return Sheet(path, _padded(data, 0, len(header.cells)), columns, others, delimiter)


def read_rows(path: StrPath, is_file: Callable[[str], bool]) -> tuple[list[SheetRow], str]:
    """All rows that are not empty, titles and headers among them, and the delimiter."""
    text = read_text(path)
    if declared := re.match(r'"?sep=([^\w"\n])"?.*', text, re.IGNORECASE):  # Excel's own hint
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = _find_delimiter(text, is_file)
    rows: list[SheetRow] = []
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells := _tidy(cells):
                rows.append(SheetRow(line, cells))
            if len(cells) > MAX_COLUMNS:
                raise csv.Error(f"more than {MAX_COLUMNS} columns")
            if any(
                "\n" in cell and delimiter in cell and _swallows(cell, is_file) for cell in cells
            ):
                raise csv.Error("a quote is not closed")
            line = reader.line_num + 1
    except csv.Error as error:
        raise AsdpoolError(f"{path}, line {line}: is not CSV ({error}); correct it") from error
    return rows, delimiter


def plain_word(cell: str) -> str:
    """A cell in lower case. A code formatted as a number, like ``1,00``, is ``1`` again."""
    number = read_decimal(cell.replace(",", "."), ".")
    return str(int(number)) if number in (0, 1) else cell.casefold()


def _tidy(cells: list[str]) -> list[str]:
    cells = [cell.strip().strip("\u200b") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    for position, cell in enumerate(cells):
        if cell.startswith(("=", "'")) and (kept := _KEPT_AS_TEXT.fullmatch(cell)):
            cells[position] = kept[1] or kept[2] or cell
    return cells


def _swallows(cell: str, is_file: Callable[[str], bool]) -> bool:
    """Whether a cell of several lines holds what look like further data rows."""
    return any(is_file(piece.strip()) for piece in re.split(r"[\n\t;,|]", cell.partition("\n")[2]))


def _find_delimiter(text: str, is_file: Callable[[str], bool]) -> str:
    """The delimiter that sets the header's, or else the most, file cells apart from the others."""
    merits: dict[str, tuple[bool, int]] = {}
    lone_header = False
    for delimiter in _DELIMITERS:
        reader = csv.reader(io.StringIO(text[: 2**18]), delimiter=delimiter, skipinitialspace=True)
        try:
            sample = [(len(cells), _tidy(cells)) for cells in islice(reader, _SAMPLED_ROWS)]
        except csv.Error:
            sample = []
        widths = [width for width, cells in sample if _is_header(cells)]
        lone_header |= widths == [1]
        merits[delimiter] = (
            any(width > 1 for width in widths),
            sum(width > 1 and any(map(is_file, cells)) for width, cells in sample),
        )
    best = max(merits, key=merits.__getitem__)
    return best if merits[best][0] or (merits[best][1] and not lone_header) else _NO_DELIMITER


def _letters(heading: str) -> str:
    return re.sub(r"\(.*?\)|[\W_]", "", heading[:100].casefold())


def _is_header(cells: Sequence[str]) -> bool:
    return any(_letters(cell) in _FILE_HEADINGS and "." not in cell for cell in cells)


def _is_like(row: SheetRow, data: SheetRow) -> bool:
    """Whether `row`, although it names no known kind of file, is built like the data row below."""
    if len(row.cells) != len(data.cells) or row.cells[0].startswith("#"):
        return False
    if re.fullmatch(r"\S*[/\\]\S*\.\w{1,4}", row.cells[0][-300:]):
        return True
    if row.cells[0].isdecimal():  # the header 0,1 that pandas writes
        return False
    return any(
        cell and (cell == below or any(read_decimal(cell, mark) is not None for mark in ".,"))
        for cell, below in zip(row.cells[1:], data.cells[1:], strict=True)
    )


def _find_columns(
    path: StrPath,
    header: SheetRow,
    first: SheetRow,
    is_file: Callable[[str], bool],
    headings: Mapping[str, Sequence[str]],
) -> dict[str, int]:
    columns = {}
    found = [_letters(cell) for cell in header.cells]
    for name, accepted in ({FILE_COLUMN: _FILE_HEADINGS} | dict(headings)).items():
        matches = [i for i, letters in enumerate(found) if letters in accepted]
        matches = [i for i in matches if found[i] == name] or matches
        if name == FILE_COLUMN:
            matches = [i for i in matches if any(map(is_file, first.cells[i : i + 1]))] or matches
        if len(matches) > 1:
            one, other = (header.cells[i] for i in matches[:2])
            raise AsdpoolError(
                f"{path}, line {header.line}: the columns {one!r} and {other!r} could both be "
                f"the {name}; remove or rename one"
            )
        if matches:
            columns[name] = matches[0]
    return columns


def _padded(rows: list[SheetRow], margin: int, width: int) -> list[SheetRow]:
    return [SheetRow(line, cells[margin:] + [""] * (width - len(cells))) for line, cells in rows]
