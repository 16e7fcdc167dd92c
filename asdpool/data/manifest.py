"""A CSV table that lists the clips. Its cells override what folders and names say."""

import os
import re
import unicodedata
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pathlib import Path

from asdpool.common.clips import PART_NAMES, group_by, section_name
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.data.layouts import names
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS, portable, section_label
from asdpool.data.layouts.paths import PendingEntry, read_paths
from asdpool.data.tables.clip_table import FILE_COLUMN, ClipTable, IsFile, plain_word, read_table
from asdpool.data.tables.rows import NARROW_DIGITS, SPREADSHEET_ERROR
from asdpool.data.tables.samples import lists_tables, names_a_table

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
_ROLE_CELLS: dict[str, tuple[Mapping[str, str], str]] = {
    "split": (names.SPLIT_WORDS, "train, test or supplemental"),
    "domain": (DOMAIN_CELLS, "source (0) or target (1)"),
    "label": (LABEL_CELLS, "normal (0) or anomaly (1)"),
    "part": (_PART_CELLS, "dev or eval"),
}
_ADD_HEADER = f"add a header with the names {FILE_COLUMN}, {', '.join(_HEADINGS)}, as they apply"


def read_manifest(
    manifest: Path, suffixes: Sequence[str], *, needs_roles: bool = True
) -> tuple[list[PendingEntry], dict[str, str]]:
    """The clips, and the file of each by its entry's path.

    Without `needs_roles`, a bare list of files will do, and a column may name their groups.
    """
    is_file: IsFile = names.names_a_clip
    if tuple(suffixes) == names.AUDIO_SUFFIXES:
        suffixes = (*suffixes, ".csv", ".tsv")
        if lists_tables(manifest):
            suffixes, is_file = (*suffixes, *names.TABLE_SUFFIXES), names_a_table
    table = read_table(manifest, is_file, _HEADINGS | (_PART if needs_roles else _GROUP))
    columns = table.columns or _columns_by_content(table, is_file)
    home = os.path.abspath(manifest.parent)
    written = [cell.replace("\\", "/") for cell in table.texts(columns[FILE_COLUMN])]
    files = _find_files(table, home, written, tuple(map(str.lower, suffixes)))
    if len({os.path.splitdrive(file)[0].lower() for file in files}) > 1:
        raise AsdpoolError(f"{manifest}: its clips must all be on one drive")
    root = os.path.commonpath(list({os.path.dirname(file) for file in files}))
    below_root = _relative(files, root)
    clips = read_paths(below_root, Path(portable(root)).parts[1:])
    paths = _relative(files, home)
    # Absolute paths elsewhere would tie the entries to where the data lies today.
    if any(os.path.isabs(w) and p.startswith("../") for w, p in zip(written, paths, strict=True)):
        paths = below_root
    table.refuse_repeats(paths)
    for clip, path in zip(clips, paths, strict=True):
        clip.stems = {path: clip.name.stem}
    for kind in ("machine", "section"):
        ids = read_ids(table, columns.get(kind), kind, {getattr(clip, kind) for clip in clips})
        for clip, name in zip(clips, ids, strict=False):
            setattr(clip, kind, name or getattr(clip, kind))
    _apply_roles(table, columns, clips)
    if table.other_headings and (absent := [name for name in _HEADINGS if name not in columns]):
        absent += [] if needs_roles or "group" in columns else ["group"]
        _check_other_columns(table, absent, clips)
    for clip, group in zip(clips, _ids(table, columns.get("group"), _EMPTY), strict=False):
        clip.group = _id_key(group)
    if needs_roles:
        _check_roles(table, clips, portable(os.path.basename(root)))
    return clips, dict(zip(paths, files, strict=True))


def _check_other_columns(
    table: ClipTable, absent: Sequence[str], clips: Sequence[PendingEntry]
) -> None:
    """Refuse a column whose heading is nearly an `absent` one, or whose words would change it."""
    for column, heading in table.other_headings.items():
        meant = get_close_matches(heading.casefold(), absent, 1, 0.8)
        cells = [cell.casefold() for cell in table.texts(column)]
        for role, usual in (("split", "train"), ("domain", "source"), ("label", "normal")):
            read = names.stated_label if role == "label" else names.ROLE_WORDS[role].get
            if role in absent and all(map(read, set(cells).difference(_EMPTY))):
                pairs = zip(map(read, cells), (getattr(c, role) for c in clips), strict=True)
                meant += [role] * any(said not in (None, "", usual, held) for said, held in pairs)
        if meant:
            raise AsdpoolError(
                f"{table.path}: {heading!r} may be the {meant[0]}; call it so, or remove it"
            )
    warn(
        f"{table.path}: ignoring the columns {some_of(list(table.other_headings.values()), 6)}; "
        f"rename any that holds the {' or '.join(absent)}"
    )


def _columns_by_content(table: ClipTable, is_file: IsFile) -> dict[str, int]:
    """Without a header, words identify their columns; the rest are the machine and the section."""
    columns: dict[str, int] = {}
    unnamed = []
    for column in range(table.width):
        cells = set(map(plain_word, set(table.texts(column)))).difference(_EMPTY)
        kinds = [kind for kind, words in names.ROLE_WORDS.items() if cells.intersection(words)]
        if FILE_COLUMN not in columns and any(map(is_file, cells)):
            columns[FILE_COLUMN] = column
        elif kinds := [kind for kind in kinds if kind not in columns]:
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

    @cache
    def spellings(folder: str) -> dict[str, list[str]]:
        with suppress(OSError):  # a folder that cannot be listed may still be entered
            return group_by(os.listdir(folder), lambda name: portable(name).casefold())
        return {}

    @cache
    def respell(path: str) -> str:
        parent, name = os.path.split(path)
        if not name:
            return path
        matches = spellings(parent := respell(parent)).get(portable(name).casefold(), [])
        return os.path.join(parent, matches[0] if len(matches) == 1 else name)

    files = []
    for position, text in enumerate(written):
        path = os.path.normpath(os.path.join(home, os.path.expanduser(text)))
        if not text.lower().endswith(suffixes):
            cause = f"{text[:200]!r} is not a file that ends in {suffixes[0]} or the like"
        elif path.count(os.sep) > names.MAX_NESTING:
            cause = f"the path is over {names.MAX_NESTING} folders deep, the limit; move it up"
        elif not os.path.lexists(file := respell(path)):
            cause = f"{text[:300]!r} does not exist; paths are absolute or relative to the manifest"
        else:
            files.append(file)
            continue
        raise table.error(position, cause)
    return files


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
    """The same for ids that differ in letter case, width, leading zeros or a full stop."""
    name = unicodedata.normalize("NFKC", name).removesuffix(".")
    return name.lstrip("0") or "0" if name.isdecimal() else name.casefold()


def read_ids(table: ClipTable, column: int | None, kind: str, known: Set[str]) -> list[str]:
    """A column of machines or sections, each in one spelling. The `known` ones stay apart."""
    if kind == "machine":
        ids = _ids(table, column, _MISSING)  # a plant may well be called NA
    else:
        ids = list(map(section_label, _ids(table, column, (*_MISSING, "na"))))
    spelling = {_id_key(name): name for name in sorted(known)}
    return [name if name in known else spelling.setdefault(_id_key(name), name) for name in ids]


def _apply_roles(
    table: ClipTable, columns: Mapping[str, int], clips: Sequence[PendingEntry]
) -> None:
    for role, (words, expected) in _ROLE_CELLS.items():
        if role in columns:
            values = table.choices(columns[role], {**words, **dict.fromkeys(_EMPTY, "")}, expected)
            if role in ("domain", "label"):
                _refuse_reversed(table, role, columns[role], clips, values)
            for clip, value in zip(clips, values, strict=True):
                setattr(clip, role, value or getattr(clip, role))
                if value and role == "split":  # it now counts as a folder's split does
                    clip.roles = clip.roles._replace(split=clip.split)


def _refuse_reversed(
    table: ClipTable, role: str, column: int, clips: Sequence[PendingEntry], values: Sequence[str]
) -> None:
    """Refuse labels or domains that contradict every path of a machine that gives one.

    Words may overrule the paths in one direction, as for a folder of faults that proved normal.
    """
    pairs: dict[str, set[tuple[str, str]]] = {}
    for clip, value in zip(clips, values, strict=True):
        said = getattr(clip, role) or (_implied_label(clip) if role == "label" else "")
        if said and value:
            pairs.setdefault(clip.machine, set()).add((said, value))
    is_coded = {"0", "1"} <= set(map(plain_word, set(table.texts(column))))
    for found in pairs.values():
        if all(said != value for said, value in found) and (is_coded or len(found) > 1):
            raise AsdpoolError(
                f"{table.path}: its {role}s contradict all the paths, such as those that say "
                f"{min(found)[0]}; swap them, since the {role} is {_ROLE_CELLS[role][1]}, or if "
                "they are right, rename the folders"
            )


def _implied_label(clip: PendingEntry) -> str:
    """What the name of the file or its folder says, such as ``OK`` or ``engine2_broken``."""
    parts = reversed(clip.path.split("/")[-2:])
    said = ("anomaly" if names.names_a_fault(part) else names.stated_label(part) for part in parts)
    return next(filter(None, said), "")


def _check_roles(table: ClipTable, clips: Sequence[PendingEntry], root_name: str) -> None:
    """Give every clip a machine. Refuse one without a role, and a section in two parts."""
    named = {clip.machine for clip in clips} - {""}
    for position, clip in enumerate(clips):
        if not clip.machine:
            if len(named) > 1:
                raise table.error(position, f"nothing gives the machine of {clip.path}; add it")
            clip.machine = min(named, default=root_name)
    trained = {(clip.machine, clip.section) for clip in clips if clip.split == "train"}
    parts = {(clip.machine, clip.section): clip.part for clip in reversed(clips) if clip.part}
    for position, clip in enumerate(clips):
        key = clip.machine, clip.section
        if not clip.has_role and key not in trained:
            cause = f"nothing says what {clip.path} is for; give its split or its label"
            raise table.error(position, cause)
        if clip.part and clip.part != parts[key]:
            cause = f"{section_name(*key)} is in the parts dev and eval"
            raise table.error(position, f"{cause}; give each part sections of its own")
