"""A system's scores as one table: read from a run's ``scores.csv``, and joined with another."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.clips import PART_NAMES, Entry, Part, group_by, section_name
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts import names
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS
from asdpool.data.manifest import read_ids
from asdpool.data.tables.clip_table import FILE_COLUMN, read_table
from asdpool.evaluation.summary import ScoredSection
from asdpool.score.arrays import Flags, Floats

PART_CELLS: dict[str, Part] = {"": "unknown", **{part: part for part in PART_NAMES}}
_NEEDED = ("machine", "section", "domain", "label", "score")


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """A row for each test clip. `is_run` says that it is ours, which may cover a few machines."""

    name: str
    entries: Sequence[Entry]
    scores: Floats
    decisions: Flags | None = None
    edition: int | None = None
    is_run: bool = False
    has_own_labels: bool = False  # all came with the data, and none from ``--truth``

    def sections(self) -> list[ScoredSection]:
        """In the order of their first rows."""
        keys, sections = [(entry.machine, entry.section) for entry in self.entries], []
        for key, rows in group_by(range(len(keys)), keys.__getitem__).items():
            entries = [self.entries[row] for row in rows]
            decisions = None if self.decisions is None else self.decisions[rows]
            sections.append(ScoredSection(*key, entries, self.scores[rows], decisions))
        return sections


def read_scores(path: Path, machines: Set[str] = frozenset()) -> ScoreTable:
    """Names of `machines`, and of the paths' folders, keep their spelling."""
    headings = {name: (name,) for name in (*_NEEDED, "part")}
    table = read_table(path, lambda cell: names.names_a_clip(cell) or "/" in cell, headings)
    if absent := [name for name in (FILE_COLUMN, *_NEEDED) if name not in table.columns]:
        raise AsdpoolError(
            f"{path}: has no column {some_of(absent, 6)}; give the scores.csv of run or score, "
            "with its header, or a submission's folder"
        )
    column = table.columns
    paths = [names.portable(text).replace("\\", "/") for text in table.texts(column[FILE_COLUMN])]
    cells = [names.portable(cell) for cell in table.texts(column["machine"])]
    known = {*machines, *(c for c, p in zip(cells, paths, strict=True) if f"/{c}/" in f"/{p}")}
    respelt = read_ids(table, column["machine"], "machine", known)  # FAN as fan, and 7.0 as 7
    columns: dict[str, Sequence[Any]] = {
        "path": paths,
        "machine": [c if c in known else name for c, name in zip(cells, respelt, strict=True)],
        "section": read_ids(table, column["section"], "section", set()),
        "domain": table.choices(column["domain"], {**DOMAIN_CELLS, "": ""}, "source or target"),
        "label": table.choices(column["label"], {**LABEL_CELLS, "": ""}, "normal or anomaly"),
    }
    if "part" in column:
        columns["part"] = table.choices(column["part"], PART_CELLS, "dev, eval or unknown")
    entries = [
        Entry(split="test", **dict(zip(columns, row, strict=True)))
        for row in zip(*columns.values(), strict=True)
    ]
    return ScoreTable(str(path), entries, np.array(table.numbers(column["score"])), is_run=True)


def pair_tables(a: ScoreTable, b: ScoreTable) -> tuple[list[Entry], Floats]:
    """The clips with what either knows of them, and both sides' scores, (2, clips)."""
    ours, theirs = matching_rows(a, b)
    entries = []
    for row, other in zip(ours, theirs, strict=True):
        known = {}
        for field in ("label", "domain", "part"):
            values = getattr(a.entries[row], field), getattr(b.entries[other], field)
            if len(given := {*values} - {"", "unknown"}) > 1:
                raise AsdpoolError(
                    f"{a.name} and {b.name} disagree on the {field} of {_called(a.entries[row])} "
                    f"({' against '.join(values)}); correct one of them"
                )
            known[field] = given.pop() if given else values[0]
        entries.append(replace(a.entries[row], **known))
    return entries, np.array([a.scores[ours], b.scores[theirs]], float)


def matching_rows(a: ScoreTable, b: ScoreTable) -> tuple[list[int], list[int]]:
    """Each clip's row in both tables. Its path in one may be the end of its path in the other.

    A submission has bare names where it can, and a run's paths depend on the folder it was given.
    """
    held = [{(entry.machine, entry.section) for entry in table.entries} for table in (a, b)]
    fold_case = all(len({(m.casefold(), s) for m, s in keys}) == len(keys) for keys in held)
    ours, theirs = _sorted_rows(a, fold_case), _sorted_rows(b, fold_case)
    for left, right in zip_longest(ours, theirs, fillvalue=()):
        if not (left and right) or any(x != y for x, y in zip(left, right, strict=False)):
            is_ours = not right or () < left < right
            table, row = (a, ours[left]) if is_ours else (b, theirs[right])
            raise AsdpoolError(
                f"{a.name} and {b.name} are not of the same clips: only {table.name} has "
                f"{_called(table.entries[row])}; score the same data with both"
            )
    return list(ours.values()), list(theirs.values())


def _sorted_rows(table: ScoreTable, fold_case: bool) -> dict[tuple[str, ...], int]:
    """The rows by machine, section, name without its extension, and folders from the inside."""
    keys = []
    for entry in table.entries:
        name, steps = names.parse_name(entry.path), entry.path.split("/")[::-1]
        steps = [name.stem] if name.form else [names.file_stem(entry.path), *steps[1:]]
        machine = entry.machine.casefold() if fold_case else entry.machine
        keys.append((machine, entry.section, *map(str.strip, steps)))
    counts, rows = Counter(keys), dict[tuple[str, ...], int]()
    for row, (key, entry) in enumerate(zip(keys, table.entries, strict=True)):
        if counts[key] > 1:  # these differ in their extension, or are DCASE names in two folders
            key = (*key[:3], *entry.path.strip().split("/")[::-1])
        if rows.setdefault(key, row) != row:
            raise AsdpoolError(f"{table.name}: lists {entry.path} twice; list each clip once")
    return dict(sorted(rows.items()))


def _called(entry: Entry) -> str:
    return f"{entry.path} in {section_name(entry.machine, entry.section)}"
