"""A CSV table that lists the clips. Its cells override what folders and names say."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from asdpool.common.clips import PART_NAMES, Part, section_name
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.data.layouts.names import (
    AUDIO_SUFFIXES,
    DOMAIN_CELLS,
    DOMAIN_WORDS,
    LABEL_CELLS,
    LABEL_WORDS,
    SPLIT_WORDS,
    TABLE_SUFFIXES,
    names_a_clip,
    portable,
    section_label,
)
from asdpool.data.layouts.paths import PendingEntry, read_paths
from asdpool.data.tables.clip_table import FILE_COLUMN, ClipTable, IsFile, plain_word, read_table
from asdpool.data.tables.decimals import NARROW_DIGITS
from asdpool.data.tables.rows import SPREADSHEET_ERROR
from asdpool.data.tables.samples import lists_tables, names_a_table
from asdpool.data.walk import MAX_NESTING

_HEADINGS = {
    "machine": ("machine", "machinetype", "machinename"),
    "section": ("section", "sectionid", "machineid"),
    "split": ("split", "subset", "set"),
    "domain": ("domain",),
    "label": ("label", "class", "anomaly", "isanomaly"),
}
_PART = {"part": ("part",)}
_PART_CELLS = {word: part for part, name in PART_NAMES.items() for word in (part, name)}
_GROUP = {"group": ("group", "groups", "groupid", "groupname")}
_MISSING = ("", "n/a", "#n/a", "#nv", "nan", "<na>", "none", "null")  # as programs write it
_EMPTY = (*_MISSING, "-", "na", "unknown")
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+", re.ASCII)
_SCIENTIFIC = re.compile(r"(\d)(?:[.,](\d+))?[eE]\+(\d\d)", re.ASCII)
_WORDS = {"split": {*SPLIT_WORDS}, "domain": {*DOMAIN_WORDS}, "label": {*LABEL_WORDS}}
_ROLE_CELLS: dict[str, tuple[Mapping[str, str], str]] = {
    "split": (SPLIT_WORDS, "train, test or supplemental"),
    "domain": (DOMAIN_CELLS, "source or target"),
    "label": (LABEL_CELLS, "normal, anomaly, 0 or 1"),
}
_ADD_HEADER = f"add a header with the names {FILE_COLUMN}, {', '.join(_HEADINGS)}, as they apply"


def read_manifest(
    manifest: Path, suffixes: Sequence[str], *, needs_roles: bool = True
) -> tuple[list[PendingEntry], dict[str, str]]:
    """The clips, and the file of each by its entry's path.

    Without `needs_roles`, a bare list of files will do, and a column may name their groups.
    """
    is_file: IsFile = names_a_clip
    if tuple(suffixes) == AUDIO_SUFFIXES:
        suffixes = (*suffixes, ".csv", ".tsv")
        if lists_tables(manifest):
            suffixes, is_file = (*suffixes, *TABLE_SUFFIXES), names_a_table
    table = read_table(manifest, is_file, _HEADINGS | (_PART if needs_roles else _GROUP))
    columns = table.columns or _columns_by_content(table, is_file)
    if table.other_headings and (absent := [name for name in _HEADINGS if name not in columns]):
        absent += [] if needs_roles or "group" in columns else ["group"]
        warn(
            f"{manifest}: ignoring the columns {some_of(list(table.other_headings), 6)}; rename "
            f"any that holds the {' or '.join(absent)}"
        )
    home = os.path.abspath(manifest.parent)
    written = [cell.replace("\\", "/") for cell in table.texts(columns[FILE_COLUMN])]
    files = _find_files(table, home, written, tuple(map(str.lower, suffixes)))
    root = _common_folder(files)
    below_root = _relative(files, root)
    clips = read_paths(below_root, Path(portable(root)).parts[1:])
    paths = _relative(files, home)
    # Absolute paths elsewhere would tie the entries to where the data lies today.
    if any(os.path.isabs(w) and p.startswith("../") for w, p in zip(written, paths, strict=True)):
        paths = below_root
    lines: dict[str, int] = {}
    for position, (clip, path) in enumerate(zip(clips, paths, strict=True)):
        if path in lines:
            raise table.error(position, f"{path} is also on line {lines[path]}; list it once")
        clip.path, lines[path] = path, table.rows[position].line
    _apply_ids(table, columns, clips)
    _apply_roles(table, columns, clips)
    for clip, group in zip(clips, _ids(table, columns.get("group"), _EMPTY), strict=False):
        clip.group = _id_key(group)
    if needs_roles:
        _check_roles(table, clips, portable(os.path.basename(root)))
    if "part" in columns:
        _apply_parts(table, columns["part"], clips)
    return clips, dict(zip(paths, files, strict=True))


def _columns_by_content(table: ClipTable, is_file: IsFile) -> dict[str, int]:
    """Without a header, words identify their columns; the rest are the machine and the section."""
    columns: dict[str, int] = {}
    unnamed = []
    for column in range(table.width):
        cells = set(map(plain_word, set(table.texts(column)))).difference(_EMPTY)
        kinds = [kind for kind in _WORDS if cells & _WORDS[kind] and kind not in columns]
        if FILE_COLUMN not in columns and any(map(is_file, cells)):
            columns[FILE_COLUMN] = column
        elif kinds:
            columns[kinds[0]] = column
        elif cells:
            unnamed.append((column, cells))
    in_order = dict(zip((FILE_COLUMN, *_HEADINGS), range(table.width), strict=False))
    if table.width == len(_HEADINGS) + 1 and columns.items() <= in_order.items():
        return in_order
    for rank, (column, cells) in enumerate(unnamed):
        # A label is never written 00, as a section is.
        is_code = cells <= LABEL_CELLS.keys() and not {"00", "01"} & {*table.texts(column)}
        is_number = all(section_label(_as_integer(cell)).isdecimal() for cell in cells)
        if rank > 1 or (is_code and "label" not in columns) or (rank == 0 and is_number):
            raise table.error(0, f"cannot tell what column {column + 1} holds; {_ADD_HEADER}")
        columns[("machine", "section")[rank]] = column
    return columns


def _find_files(
    table: ClipTable, home: str, written: Sequence[str], suffixes: tuple[str, ...]
) -> list[str]:
    """Each row's file as the disk spells it, which may differ in letter case or normal form."""
    listings: dict[str, dict[str, list[str]]] = {}
    found: dict[str, str | None] = {}

    def find(path: str) -> str | None:
        parent, name = os.path.split(path)
        if not name:
            return path
        if parent not in found:
            found[parent] = find(parent)
        if (folder := found[parent]) is None:
            return None
        if folder not in listings:
            listings[folder] = _spellings(folder)
        matches = listings[folder].get(portable(name).casefold(), [])
        if name not in matches and len(matches) == 1:
            name = matches[0]
        path = os.path.join(folder, name)
        return path if name in matches or os.path.lexists(path) else None

    files = []
    for position, text in enumerate(written):
        path = os.path.normpath(os.path.join(home, os.path.expanduser(text)))
        if not text.lower().endswith(suffixes):
            cause = f"{text[:200]!r} is not a file that ends in {suffixes[0]} or the like"
        elif path.count(os.sep) > MAX_NESTING:
            cause = f"the path is over {MAX_NESTING} folders deep, the limit; move the file up"
        elif (file := find(path)) is None:
            cause = f"{text[:300]!r} does not exist; paths are absolute or relative to the manifest"
        else:
            files.append(file)
            continue
        raise table.error(position, cause)
    return files


def _spellings(folder: str) -> dict[str, list[str]]:
    spellings: dict[str, list[str]] = {}
    with suppress(OSError):  # a folder that cannot be listed may still be entered
        for name in os.listdir(folder):
            spellings.setdefault(portable(name).casefold(), []).append(name)
    return spellings


def _common_folder(files: Sequence[str]) -> str:
    try:
        return os.path.commonpath(list({os.path.dirname(file) for file in files}))
    except ValueError as error:
        raise AsdpoolError("the manifest's clips must all be on one drive") from error


def _relative(files: Sequence[str], start: str) -> list[str]:
    prefixes = {}
    for folder in {os.path.dirname(file) for file in files}:
        same_drive = os.path.splitdrive(folder)[0].lower() == os.path.splitdrive(start)[0].lower()
        relative = os.path.relpath(folder, start) if same_drive else os.pardir
        prefixes[folder] = "" if relative == os.curdir else relative.replace(os.sep, "/") + "/"
    return [portable(prefixes[folder] + name) for folder, name in map(os.path.split, files)]


def _as_integer(cell: str) -> str:
    """``7`` for the ``7.0`` that pandas writes once a column of numbers has a gap."""
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(cell)) else cell


def _ids(table: ClipTable, column: int | None, missing: Sequence[str]) -> list[str]:
    """A column of names or numbers, as they were before a program took them for numbers."""
    ids = []
    for position, cell in enumerate([] if column is None else table.texts(column)):
        cell = cell.translate(NARROW_DIGITS) if cell.isdecimal() else cell
        if match := _SCIENTIFIC.fullmatch(cell):
            digits, length = match[1] + (match[2] or ""), int(match[3]) + 1
            if len(digits) < length:
                remedy = "format the column as text, and enter the ids again"
                raise table.error(position, f"{cell} is a rounded number; {remedy}")
            cell = cell if digits[length:].strip("0") else digits[:length]
        elif SPREADSHEET_ERROR.fullmatch(cell) and cell.casefold() not in missing:
            raise table.error(position, f"{cell} is a spreadsheet's error; correct its formula")
        ids.append("" if cell.casefold() in missing else portable(_as_integer(cell)))
    return ids


def _id_key(name: str) -> str:
    """The same for ids that differ in letter case or width, or in leading zeros."""
    name = unicodedata.normalize("NFKC", name)
    return name.lstrip("0") or "0" if name.isdecimal() else name.casefold()


def _apply_ids(table: ClipTable, columns: Mapping[str, int], clips: Sequence[PendingEntry]) -> None:
    machines = _ids(table, columns.get("machine"), _MISSING)  # a plant may well be called NA
    sections = _ids(table, columns.get("section"), (*_MISSING, "na"))
    by_folder = {clip.machine for clip in clips} - {""}
    spelling = {_id_key(machine): machine for machine in sorted(by_folder)}
    for clip, machine in zip(clips, machines, strict=False):
        if machine:
            known = machine in by_folder
            clip.machine = machine if known else spelling.setdefault(_id_key(machine), machine)
    spelling = {_id_key(name): name for name in sorted({clip.section for clip in clips}) if name}
    for clip, section in zip(clips, map(section_label, sections), strict=False):
        if section:
            clip.section = spelling.setdefault(_id_key(section), section)


def _apply_roles(
    table: ClipTable, columns: Mapping[str, int], clips: Sequence[PendingEntry]
) -> None:
    for role, (words, expected) in _ROLE_CELLS.items():
        if role in columns:
            values = table.choices(columns[role], {**words, **dict.fromkeys(_EMPTY, "")}, expected)
            for clip, value in zip(clips, values, strict=True):
                setattr(clip, role, value or getattr(clip, role))
                if value and role == "split":  # it now counts as a folder's split does
                    clip.roles = clip.roles._replace(split=clip.split)


def _apply_parts(table: ClipTable, column: int, clips: Sequence[PendingEntry]) -> None:
    """A part has figures of its own, so it takes whole sections."""
    words: dict[str, Part | None] = {**_PART_CELLS, **dict.fromkeys(_EMPTY)}
    parts: dict[tuple[str, str], Part] = {}
    for position, part in enumerate(table.choices(column, words, "dev or eval")):
        clip, key = clips[position], (clips[position].machine, clips[position].section)
        if part and parts.setdefault(key, part) != part:
            cause = f"{section_name(*key)} is in the parts {parts[key]} and {part}"
            raise table.error(position, f"{cause}; give each part sections of its own")
        clip.part = part


def _check_roles(table: ClipTable, clips: Sequence[PendingEntry], root_name: str) -> None:
    """Give every clip a machine, and refuse one that is neither reference nor test."""
    named = {clip.machine for clip in clips} - {""}
    for position, clip in enumerate(clips):
        if not clip.machine:
            if len(named) > 1:
                raise table.error(position, f"nothing gives the machine of {clip.path}; add it")
            clip.machine = min(named, default=root_name)
    trained = {(clip.machine, clip.section) for clip in clips if clip.split == "train"}
    for position, clip in enumerate(clips):
        if not clip.has_role and (clip.machine, clip.section) not in trained:
            cause = f"nothing says what {clip.path} is for; give its split or its label"
            raise table.error(position, cause)
