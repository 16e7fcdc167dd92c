"""Files that hold one value for each clip of a section: their names and their rows.

Scores, decisions and ground truth share both. A name is a prefix and an ending such as
``fan_section_00_test.csv``.
"""

import hashlib
import re
from pathlib import Path
from typing import NamedTuple, cast
from urllib.parse import unquote

from asdpool.common.clips import Domain
from asdpool.common.errors import AsdpoolError
from asdpool.data.layouts.names import names_a_clip, parse_name, portable, section_label
from asdpool.data.tables.clip_table import FILE_COLUMN, ClipTable, read_table
from asdpool.data.walk import list_folder

MAX_NAME_BYTES = 100  # of a machine or section in a file name, which holds at most 255

_UNSAFE = r'[\x00-\x1f\x7f/\\:*?"<>|%]'
_ENDINGS = tuple(
    re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for pattern in (
        r"(?:DCASE(?P<year>20\d\d)T2)?(?P<machine>.*)_section_(?P<section>[^_]+)"
        r"(?:_(?P<domain>source|target))?_test(?:_seed\d+.*)?\.csv",
        r"(?P<machine>.*)_id_(?P<section>[^_]+)\.csv",
        r"(?P<machine>.*)_test\.csv",
    )
)


class Ending(NamedTuple):
    """What the end of a file's name says. Only the baseline's file names give the `year`."""

    machine: str
    section: str
    domain: Domain = ""
    year: int | None = None


def format_ending(ending: Ending, *, by_id: bool, keep_case: bool = True) -> str:
    """The end of a file name, safe on every system. `by_id` chooses the form of DCASE 2020.

    Without `keep_case`, capitals are escaped too, for names that differ in nothing else.
    """
    machine = _escape(ending.machine, rf"{_UNSAFE}|_(?=(?i:id|section)(?:_|$))", keep_case)
    section = _escape(ending.section, rf"{_UNSAFE}|_", keep_case)
    domain = f"_{ending.domain}" if ending.domain else ""
    if not section and not domain:
        return f"{machine}_test.csv"
    if by_id:
        return f"{machine}_id_{section}.csv"
    return f"{machine}_section_{section or '%00'}{domain}_test.csv"


def _escape(text: str, unsafe: str, keep_case: bool) -> str:
    def escaped(match: re.Match[str]) -> str:
        is_safe = match["other"] is not None and (keep_case or match[0] == match[0].casefold())
        return match[0] if is_safe else "".join(f"%{byte:02X}" for byte in match[0].encode())

    data = re.sub(rf"{unsafe}|(?P<other>.)", escaped, portable(text)).encode()
    if len(data) > MAX_NAME_BYTES:
        data = data[: MAX_NAME_BYTES - 17] + b"~" + hashlib.sha256(data).hexdigest()[:16].encode()
    return data.decode(errors="ignore")


def parse_ending(path: Path, prefix: str) -> Ending:
    """The section that a file is about."""
    for pattern in _ENDINGS:
        if match := pattern.fullmatch(portable(path.name)[len(prefix) :]):
            found = match.groupdict("")
            return Ending(
                unquote(found["machine"]),
                section_label(unquote(found.get("section", "")).strip("\0")),
                cast(Domain, found.get("domain", "").lower()),
                int(found["year"]) if found.get("year") else None,
            )
    raise AsdpoolError(
        f"{path}: the name does not give a machine and a section; name it like "
        f"{prefix}fan_section_00_test.csv, or move it away"
    )


def section_files(folder: Path, prefix: str) -> dict[Ending, Path]:
    """The CSV files in `folder` whose names start with `prefix`, by what they are about."""
    files: dict[Ending, tuple[Ending, Path]] = {}
    for path in list_folder(folder):
        if path.name.lower().startswith(prefix) and path.suffix.lower() == ".csv":
            ending = parse_ending(path, prefix)
            if (other := files.setdefault(ending._replace(year=None), (ending, path))[1]) != path:
                raise AsdpoolError(f"{other} and {path.name} are about the same clips; remove one")
    return dict(files.values())


def clip_key(name: str) -> str:
    """What identifies a clip in its section: a DCASE name's stem, or else the name as it is."""
    return parsed.stem if (parsed := parse_name(name)).form else name


def read_values(path: Path, headings: tuple[str, ...]) -> tuple[ClipTable, list[str], int]:
    """The table, each row's file name, and the column of values, which may have such a heading."""
    kind = headings[0]
    table = read_table(path, names_a_clip, {kind: headings})
    first = table.rows[0].cells
    # Beside its labelled name, a clip goes by the anonymous one.
    naming = [i for i, cell in enumerate(first) if names_a_clip(cell)]
    by_content = min(naming, key=lambda i: bool(parse_name(first[i]).label), default=0)
    name_column = table.columns.get(FILE_COLUMN, by_content)
    others = [i for i in range(table.width) if i != name_column and any(table.texts(i))]
    if kind in table.columns:
        others = [table.columns[kind]]
    if not others:
        raise table.error(0, f"has no {kind}; each row needs a file name and its {kind}")
    if len(others) > 1:
        raise table.error(
            next(i for i, cell in enumerate(table.texts(others[1])) if cell),
            f"has more cells than a file name and its {kind}; remove them, head the column "
            f"'{kind}', or use semicolons between columns if numbers have decimal commas",
        )
    names = [portable(cell).replace("\\", "/") for cell in table.texts(name_column)]
    for position, name in enumerate(names):
        if not names_a_clip(name):
            raise table.error(position, f"{name[:80]!r} is not a clip's file name; correct the row")
    table.refuse_repeats(map(clip_key, names))
    return table, names, others[0]
