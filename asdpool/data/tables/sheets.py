"""Reading tables about files, as people and spreadsheets save them.

Every data row of such a table names a file. That tells data from titles, headers and comments,
and shows which delimiter is in use.
"""

import csv
import io
import os
import re
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import NamedTuple, TypeVar

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.text import MAX_TEXT_BYTES, read_text
from asdpool.data.tables.decimals import read_decimal, read_decimals

T = TypeVar("T")

MAX_COLUMNS = 1000
MAX_LINE_BYTES = 128 << 10
FILE_COLUMN = "path"
_FILE_HEADINGS = frozenset(
    {"path", "file", "filename", "filepath", "name", "audio", "audiofile", "audiopath"}
    | {"clip", "recording", "wav", "wavfile", "wavpath"}
)
_DELIMITERS = "\t;,|"
_NO_DELIMITER = "\x1f"
_SAMPLED_ROWS = 200
_KEPT_AS_TEXT = re.compile(r"""="(.*)"|'([=+\-@].*|\d+)""")

# A number as Python prints it when it is still in its tensor, NumPy scalar or list.
_PRINTED_NUMBER = re.compile(
    r"(?:(?:tensor|array|np\.\w+)\()?\[* *([-+.\deE]+|True|False) *\]*(?:, *\w+=[^,]*)*\)?"
)
# A comment, the fence around a table that was pasted from Markdown, or a spreadsheet's last row.
_ASIDE = re.compile(r"(?:#|```).*|(?:total|sum|mean|average):?", re.IGNORECASE | re.DOTALL)
_INDEX_HEADING = re.compile(r"|index|level_0|unnamed: \d+(?:\.\d+)?", re.IGNORECASE)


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
    if header is None and start and _heads_indexed_files(rows[start - 1], first, is_file, headings):
        header = rows[start - 1]
        header.cells[0] = FILE_COLUMN
    # A first data row with a mistyped name must not pass for a title.
    while (
        start > 0 and rows[start - 1] is not header and (header or _is_like(rows[start - 1], first))
    ):
        start -= 1
    data = [
        row
        for row in rows[start:]
        if not (header and row.cells == header.cells)
        and not (_ASIDE.fullmatch(row.cells[0]) and not any(map(is_file, row.cells)))
    ]
    if header is None:
        margin = min(next(i for i, cell in enumerate(row.cells) if cell) for row in data)
        width = max(len(row.cells) for row in data)
        if _starts_with_row_numbers(data, margin, width):
            margin += 1
        return Sheet(path, _padded(data, margin, width), {}, (), delimiter)
    for row in data:
        if len(row.cells) > len(header.cells):
            raise AsdpoolError(
                f"{path}, line {row.line}: has {len(row.cells)} cells, but the header has "
                f"{len(header.cells)}; put quotes around a cell that holds {delimiter!r}"
            )
    columns = _find_columns(path, header, first, is_file, headings)
    others = [
        cell
        for position, cell in enumerate(header.cells)
        if position not in columns.values() and not _INDEX_HEADING.fullmatch(cell)
    ]
    return Sheet(path, _padded(data, 0, len(header.cells)), columns, others, delimiter)


def read_rows(path: StrPath, is_file: Callable[[str], bool]) -> tuple[list[SheetRow], str]:
    """All rows that are not empty, titles and headers among them, and the delimiter."""
    _check_lines(path)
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


def _check_lines(path: StrPath) -> None:
    """Refuse an endless line before the file is in memory. `read_text` names any other fault."""
    with suppress(OSError):
        if MAX_LINE_BYTES < os.path.getsize(path) <= MAX_TEXT_BYTES:
            with open(path, encoding="latin-1") as file:
                for line in iter(partial(file.readline, MAX_LINE_BYTES + 1), ""):
                    if len(line.rstrip("\n")) > MAX_LINE_BYTES:
                        raise AsdpoolError(
                            f"{path}: has a line of over {MAX_LINE_BYTES >> 10} KiB, which is the "
                            "limit; give a table with one row for each clip"
                        )


def plain_word(cell: str) -> str:
    """A cell in lower case. A code formatted as a number, like ``1,00``, is ``1`` again."""
    cell = unicodedata.normalize("NFKC", cell)  # East Asian keyboards type wide letters
    number = read_decimal(cell.replace(",", "."), ".")
    return str(int(number)) if number in (0, 1) else cell.casefold()


def _tidy(cells: list[str]) -> list[str]:
    cells = [cell.strip().strip("\u200b") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    for position, cell in enumerate(cells):
        if cell.startswith(("=", "'")) and (kept := _KEPT_AS_TEXT.fullmatch(cell)):
            cells[position] = kept[1] or kept[2] or cell
        elif cell.endswith((")", "]")) and cell.startswith(("tensor(", "array(", "np.", "[")):
            number = _PRINTED_NUMBER.fullmatch(cell) if len(cell) < 200 else None
            cells[position] = number[1] if number else cell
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


def _heads_indexed_files(
    row: SheetRow,
    data: SheetRow,
    is_file: Callable[[str], bool],
    headings: Mapping[str, Sequence[str]],
) -> bool:
    """Whether `row` is the header that pandas writes where the files are the table's index."""
    known = {heading for accepted in headings.values() for heading in accepted}
    return (
        bool(_INDEX_HEADING.fullmatch(row.cells[0]))
        and is_file(data.cells[0])
        and not known.isdisjoint(map(_letters, row.cells))
    )


def _starts_with_row_numbers(rows: Sequence[SheetRow], margin: int, width: int) -> bool:
    """Whether the first column is pandas' index, in any order, and two others are left."""
    cells = {row.cells[margin] if margin < len(row.cells) else "" for row in rows}
    return (
        width - margin > 2
        and len(cells) == len(rows) > 2
        and all(re.fullmatch(r"0|[1-9][0-9]*", cell) for cell in cells)
    )


def _is_like(row: SheetRow, data: SheetRow) -> bool:
    """Whether `row`, although it names no known kind of file, is built like the data row below."""
    if len(row.cells) != len(data.cells) or row.cells[0].startswith("#"):
        return False
    if re.fullmatch(r"\S*[/\\]\S*\.\w{1,4}", row.cells[0][-300:]):
        return True
    numbered = [cell for cell in row.cells if cell]
    if numbered == [str(number) for number in range(len(numbered))]:  # pandas' own header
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
