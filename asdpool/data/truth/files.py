"""Finding and reading ground truth in the forms that the DCASE organisers publish."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from asdpool.common.clips import Domain, Entry, Label
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.editions import MACHINES, WRONG_2022_LIST, machine_key, possible_editions
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS, names_a_clip, parse_name
from asdpool.data.tables.clip_table import line_error, plain_word, read_rows
from asdpool.data.tables.rows import is_remark
from asdpool.data.truth.section_files import read_values, section_files
from asdpool.data.walk import is_junk_folder, list_folder

T = TypeVar("T")

MAX_DEPTH = 2  # how far below the given folder the ground truth may lie

_PREFIX = "ground_truth_"
_DATA, _DOMAIN, _ATTRIBUTES = (_PREFIX + kind for kind in ("data", "domain", "attributes"))
_LIST_NAME = re.compile(r"eval_data_list.*\.csv", re.IGNORECASE)
_LABEL_HEADINGS = ("label", "groundtruth", "anomaly", "class")
_WHERE = (
    "a download's folder, eval_data_list.csv from zenodo.org/records/3951620 for DCASE 2020, or "
    "your copy of a later year's evaluator, such as github.com/nttcslab/dcase2023_task2_evaluator"
)


TruthBySection = dict[tuple[str, str], dict[str, tuple[Label, Domain]]]
"""By machine key and section, then by the stem of the clip's name."""


@dataclass(frozen=True)
class TruthFiles:
    """One evaluator's folder or one list, with the editions that it can be of."""

    path: Path
    sections: TruthBySection
    editions: frozenset[int]
    is_wrong: bool  # it is the baseline's list of 2022
    has_year: bool = False  # the user gave it as YEAR=DIR

    @classmethod
    def of(cls, path: Path, sections: TruthBySection, *, is_list: bool = False) -> "TruthFiles":
        samples = [
            Entry(path=f"{min(clips)}.wav", machine=machine, section=section, split="test")
            for (machine, section), clips in sections.items()
        ]
        try:
            editions = possible_editions(samples)
        except AsdpoolError as error:
            raise AsdpoolError(f"{path}: {error}") from error
        # The organisers' names for their repositories and lists tell ToyDrone's two years apart.
        named = re.search(r"(?:dcase|list_)(20[0-9]{2})", path.name, re.IGNORECASE)
        if named and int(named[1]) in editions:
            editions = frozenset({int(named[1])})
        return cls(path, sections, editions, is_list and editions == {2022})


def read_truth(location: Path) -> list[TruthFiles]:
    """All ground truth at `location`. The baseline's repository holds that of several years."""
    if not os.path.exists(location):
        raise AsdpoolError(f"{location}: no such file or folder; give {_WHERE}")
    if not location.is_dir():
        return [_read_list(location)]
    absolute = Path(os.path.abspath(location))
    is_part = absolute.name.lower() in (_DATA, _DOMAIN, _ATTRIBUTES)
    found = list(_search(absolute.parent, 0) if is_part else _search(location, MAX_DEPTH))
    if not found:
        cause = f"holds neither {_DATA}/ nor eval_data_list*.csv"
        raise AsdpoolError(f"{location}: {cause}; give {_WHERE}")
    return found


def _search(folder: Path, depth: int) -> Iterator[TruthFiles]:
    """The best form of ground truth in `folder`, or else in the folders up to `depth` below."""
    children = {path.name.lower(): path for path in list_folder(folder)}
    if _DATA in children:
        yield TruthFiles.of(folder, _read_labels(children[_DATA], children.get(_DOMAIN)))
    elif lists := [path for name, path in children.items() if _LIST_NAME.fullmatch(name)]:
        yield from map(_read_list, lists)
    elif _ATTRIBUTES in children:
        sections: TruthBySection = {}
        for ending, path in section_files(children[_ATTRIBUTES], _PREFIX).items():
            _add_list(sections, path, machine_key(ending.machine))
        if not sections:
            raise AsdpoolError(f"{folder}: has no usable labels; note that {WRONG_2022_LIST}")
        yield TruthFiles.of(folder, sections, is_list=True)
    elif _DOMAIN in children:
        raise AsdpoolError(f"{folder}: holds {_DOMAIN} but not the labels; add {_DATA}")
    elif section_files(folder, _PREFIX):
        yield TruthFiles.of(folder, _read_labels(folder, None))
    else:
        for child in children.values() if depth else ():
            if os.path.isdir(child) and not is_junk_folder(child.name):
                yield from _search(child, depth - 1)


def _read_codes(
    folder: Path, headings: tuple[str, ...], cells: Mapping[str, T], expected: str
) -> dict[tuple[str, str, str], tuple[T, Domain]]:
    """By machine, section and stem, each clip's value and the domain in its file's name."""
    codes: dict[tuple[str, str, str], tuple[T, Domain]] = {}
    for ending, path in section_files(folder, _PREFIX).items():
        table, names, column = read_values(path, headings)
        for position, value in enumerate(table.choices(column, cells, expected)):
            key = machine_key(ending.machine), ending.section, parse_name(names[position]).stem
            if key in codes:
                raise table.error(position, f"{names[position]} is there twice; list it once")
            codes[key] = value, ending.domain
    if not codes:
        raise AsdpoolError(f"{folder}: holds no {_PREFIX}*.csv files; copy the evaluator's again")
    return codes


def _read_labels(folder: Path, domain_folder: Path | None) -> TruthBySection:
    labels = _read_codes(folder, _LABEL_HEADINGS, LABEL_CELLS, "0 (normal) or 1 (anomaly)")
    domains = {key: (domain, domain) for key, (_, domain) in labels.items()}
    if domain_folder:
        domains = _read_codes(domain_folder, ("domain",), DOMAIN_CELLS, "0 (source) or 1 (target)")
    if unpaired := some_of(sorted(map(" ".join, labels.keys() ^ domains.keys()))):
        cause = f"must list the same clips as {_DATA}, but only one of them has {unpaired}"
        raise AsdpoolError(f"{domain_folder}: {cause}")
    sections: TruthBySection = {}
    for key, (label, _) in labels.items():
        sections.setdefault(key[:2], {})[key[2]] = label, domains[key][0]
    return sections


def _read_list(path: Path) -> TruthFiles:
    _add_list(sections := TruthBySection(), path, "")
    if not sections:
        raise AsdpoolError(f"{path}: names no clip; give {_WHERE}")
    return TruthFiles.of(path, sections, is_list=True)


def _add_list(sections: TruthBySection, path: Path, machine: str) -> None:
    """Add rows of an anonymous and a labelled name. A row of one word opens a machine's block."""
    rows = [(line, [c for c in row if c]) for line, row in read_rows(path, names_a_clip)[0]]
    is_official = any(machine_key(cells[0]) in MACHINES for _, cells in rows if len(cells) == 1)
    has_blocks, has_begun, title = not machine, False, ""
    for line, cells in rows:
        cause = None
        if names := [cell.replace("\\", "/") for cell in cells if names_a_clip(cell)]:
            # Below an unknown word, the rows may be of the same machine or of a mistyped one.
            cause = title and f"{title[:40]!r} above it is no machine of DCASE"
            cause, has_begun = cause or _add_list_row(sections, machine, names, cells[-1]), True
        elif len(cells) > 1 or is_remark(cells):
            cause = "names no clip" if has_begun and not is_remark(cells) else None
        elif has_blocks and is_official and machine_key(cells[0]) not in MACHINES:
            title = cells[0]
        elif has_blocks:
            machine, title = machine_key(cells[0]), ""
        if cause:
            raise line_error(path, line, f"{cause}; compare it with the organisers' list")


def _add_list_row(
    sections: TruthBySection, machine: str, names: Sequence[str], code: str
) -> str | None:
    """Add a row, or return what is wrong with it."""
    if not machine:
        return "no row above names the machine"
    parsed = sorted(map(parse_name, names), key=lambda name: bool(name.label))
    name, labelled = parsed[0], parsed[-1]
    if not name.form or name.label or not labelled.label or name.section != labelled.section:
        return "is not an anonymous and a labelled name of one DCASE section"
    has_code = name.form == "id" and not names_a_clip(code)
    if has_code and LABEL_CELLS.get(plain_word(code)) != labelled.label:
        return f"the label {code[:40]!r} contradicts the name {labelled.stem}"
    section = sections.setdefault((machine, name.section), {})
    if name.stem in section:
        return f"{name.stem} is there twice"
    section[name.stem] = labelled.label, labelled.domain
    return None
