"""Finding and reading ground truth in the forms that the DCASE organisers publish."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from asdpool.common.clips import Domain, Label
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.editions import WRONG_2022_LIST, machine_key
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS, names_a_clip, parse_name
from asdpool.data.tables.clip_table import line_error, plain_word, read_rows
from asdpool.data.tables.rows import is_remark
from asdpool.data.truth.section_files import (
    ClipValues,
    list_folder,
    read_values,
    section_files,
)
from asdpool.data.walk import is_junk_folder

MAX_DEPTH = 2  # how far below the given folder the ground truth may lie

_PREFIX = "ground_truth_"
_DATA, _DOMAIN, _ATTRIBUTES = (_PREFIX + kind for kind in ("data", "domain", "attributes"))
_LIST_NAME = re.compile(r"eval_data_list.*\.csv", re.IGNORECASE)
_LABELLED_HEADINGS = ("labelled name", "labelledname", "labeledname")
_WHERE = (
    "a download's folder, eval_data_list.csv from zenodo.org/records/3951620 for DCASE 2020, or "
    "your copy of a later year's evaluator, such as github.com/nttcslab/dcase2023_task2_evaluator"
)


class ClipTruth(NamedTuple):
    label: Label
    domain: Domain


TruthBySection = dict[tuple[str, str], dict[str, ClipTruth]]
"""By machine key and section, then by the stem of the clip's name."""


@dataclass(frozen=True)
class TruthFiles:
    """One evaluator's folder or one list. `is_list` marks a form that is wrong for 2022."""

    path: Path
    sections: TruthBySection
    is_list: bool


def read_truth(location: Path) -> list[TruthFiles]:
    """All ground truth at `location`. The baseline's repository holds that of several years."""
    if not os.path.exists(location):
        raise AsdpoolError(f"{location}: no such file or folder; give {_WHERE}")
    if not location.is_dir():
        if location.name.lower().startswith(_PREFIX):
            raise AsdpoolError(f"{location}: is only one section's file; give its folder")
        return [_read_list(location)]
    absolute = Path(os.path.abspath(location))
    if absolute.name.lower() in (_DATA, _DOMAIN, _ATTRIBUTES):
        found = list(_read_folder(absolute.parent, with_lists=False))
    else:
        found = list(_search(location, MAX_DEPTH))
    if not found:
        cause = f"holds neither {_DATA}/ nor eval_data_list*.csv"
        raise AsdpoolError(f"{location}: {cause}; give {_WHERE}")
    return found


def _search(folder: Path, depth: int) -> Iterator[TruthFiles]:
    found = list(_read_folder(folder, with_lists=True))
    yield from found
    if depth and not found:
        for child in list_folder(folder):
            if os.path.isdir(child) and not is_junk_folder(child.name):
                yield from _search(child, depth - 1)


def _read_folder(folder: Path, *, with_lists: bool) -> Iterator[TruthFiles]:
    """The best form of ground truth that lies right in `folder`."""
    children = {path.name.lower(): path for path in list_folder(folder)}
    lists = [path for name, path in children.items() if with_lists and _LIST_NAME.fullmatch(name)]
    if _DATA in children:
        yield TruthFiles(folder, _read_labels(children[_DATA], children.get(_DOMAIN)), False)
    elif lists:
        yield from map(_read_list, lists)
    elif _ATTRIBUTES in children:
        yield TruthFiles(folder, _read_attributes(children[_ATTRIBUTES]), True)
    elif _DOMAIN in children:
        raise AsdpoolError(f"{folder}: holds {_DOMAIN} but not the labels; add {_DATA}")
    elif section_files(folder, _PREFIX):
        yield TruthFiles(folder, _read_labels(folder, None), False)


def _stems(values: ClipValues) -> list[str]:
    stems: dict[str, None] = {}
    for position, name in enumerate(values.names):
        if (stem := parse_name(name).stem) in stems:
            raise values.table.error(position, f"{name} is there twice; list each clip once")
        stems[stem] = None
    return list(stems)


def _read_labels(folder: Path, domain_folder: Path | None) -> TruthBySection:
    label_files = section_files(folder, _PREFIX)
    domain_files = section_files(domain_folder, _PREFIX) if domain_folder else {}
    if not label_files:
        raise AsdpoolError(f"{folder}: holds no {_PREFIX}*.csv files; copy the evaluator's again")
    if domain_folder and (unpaired := label_files.keys() ^ domain_files.keys()):
        name = {**label_files, **domain_files}[min(unpaired)].name
        raise AsdpoolError(f"{folder.parent}: {name} must be in both {_DATA} and {_DOMAIN}")
    sections: TruthBySection = {}
    for ending, path in label_files.items():
        values = read_values(path, ("label", "groundtruth", "anomaly", "class"))
        stems = _stems(values)
        labels = values.table.choices(values.column, LABEL_CELLS, "0 (normal) or 1 (anomaly)")
        domains = dict.fromkeys(stems, ending.domain)
        if ending in domain_files:
            values = read_values(domain_files[ending], ("domain",))
            codes = values.table.choices(values.column, DOMAIN_CELLS, "0 (source) or 1 (target)")
            domains = dict(zip(_stems(values), codes, strict=True))
            if missing := domains.keys() ^ set(stems):
                raise AsdpoolError(
                    f"{domain_files[ending]}: must list the same clips as its namesake in {_DATA}, "
                    f"but only one of them has {some_of(sorted(missing))}"
                )
        section = sections.setdefault((machine_key(ending.machine), ending.section), {})
        for stem, label in zip(stems, labels, strict=True):
            if stem in section:
                raise AsdpoolError(f"{path}: {stem} is in another file too; list each clip once")
            section[stem] = ClipTruth(label, domains[stem])
    return sections


def _read_attributes(folder: Path) -> TruthBySection:
    """Rows of an anonymous and a labelled name."""
    files = section_files(folder, _PREFIX)
    if not files:
        raise AsdpoolError(f"{folder}: has no usable labels; note that {WRONG_2022_LIST}")
    sections: TruthBySection = {}
    for ending, path in files.items():
        values = read_values(path, _LABELLED_HEADINGS, extra_cells=True)
        section = sections.setdefault((machine_key(ending.machine), ending.section), {})
        labelled = map(parse_name, values.table.texts(values.column))
        for position, (stem, name) in enumerate(zip(_stems(values), labelled, strict=True)):
            if not (name.form and name.label):
                raise values.table.error(position, "has no labelled DCASE name; correct the row")
            section[stem] = ClipTruth(name.label, name.domain)
    return sections


def _read_list(path: Path) -> TruthFiles:
    """Blocks of an anonymous and a labelled name, each opened by a row with only the machine."""
    sections: TruthBySection = {}
    machine = ""
    for line, row in read_rows(path, names_a_clip)[0]:
        cells = [cell.replace("\\", "/") for cell in row if cell]
        if any(map(names_a_clip, cells)):
            if cause := _add_list_row(sections, machine, cells):
                raise line_error(path, line, f"{cause}; compare it with the organisers' list")
        elif len(cells) == 1 and not is_remark(cells):
            machine = machine_key(cells[0])
        elif sections and not is_remark(cells):
            raise line_error(path, line, "names no clip; correct or remove the row")
    if not sections:
        raise AsdpoolError(f"{path}: names no clip; give {_WHERE}")
    return TruthFiles(path, sections, True)


def _add_list_row(sections: TruthBySection, machine: str, cells: Sequence[str]) -> str | None:
    """Add a row, or return what is wrong with it."""
    if not machine:
        return "no row above names the machine"
    name, labelled = parse_name(cells[0]), parse_name(cells[min(1, len(cells) - 1)])
    if not name.form or name.label or not labelled.label or name.section != labelled.section:
        return "is not an anonymous and a labelled name of one DCASE section"
    if name.form == "id" and cells[2:] and LABEL_CELLS.get(plain_word(cells[2])) != labelled.label:
        return f"the label {cells[2][:40]!r} contradicts the name {cells[1]}"
    section = sections.setdefault((machine, name.section), {})
    if name.stem in section:
        return f"{cells[0]} is there twice"
    section[name.stem] = ClipTruth(labelled.label, labelled.domain)
    return None
