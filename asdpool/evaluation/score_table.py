"""A system's scores as one table, and reading the ``scores.csv`` of a run into it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.clips import PART_NAMES, Entry, Part, group_by
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS, names_a_clip, portable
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
    table = read_table(path, lambda cell: names_a_clip(cell) or "/" in cell, headings)
    if absent := [name for name in (FILE_COLUMN, *_NEEDED) if name not in table.columns]:
        raise AsdpoolError(
            f"{path}: has no column {some_of(absent, 6)}; give the scores.csv of run or score, "
            "with its header, or a submission's folder"
        )
    column = table.columns
    paths = [portable(text).replace("\\", "/") for text in table.texts(column[FILE_COLUMN])]
    cells = [portable(cell) for cell in table.texts(column["machine"])]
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
