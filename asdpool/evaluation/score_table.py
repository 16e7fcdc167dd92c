"""Reading the ``scores.csv`` of a run, which has each clip's label beside its score."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.clips import PART_NAMES, Entry, Part, by_section
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.names import DOMAIN_CELLS, LABEL_CELLS, names_a_clip, portable
from asdpool.data.manifest import read_ids
from asdpool.data.tables.clip_table import FILE_COLUMN, read_table
from asdpool.evaluation.summary import ScoredSection

_NEEDED = ("machine", "section", "domain", "label", "score")


def read_scores(path: Path) -> list[ScoredSection]:
    headings = {name: (name,) for name in (*_NEEDED, "part")}
    table = read_table(path, lambda cell: names_a_clip(cell) or "/" in cell, headings)
    if absent := [name for name in (FILE_COLUMN, *_NEEDED) if name not in table.columns]:
        raise AsdpoolError(
            f"{path}: has no column {some_of(absent, 6)}; give the scores.csv of run or score, "
            "with its header, or a submission's folder"
        )
    column = table.columns
    parts: dict[str, Part] = {"": "unknown", **{part: part for part in PART_NAMES}}
    paths = [portable(text).replace("\\", "/") for text in table.texts(column[FILE_COLUMN])]
    # FAN is fan, unless the paths show two folders that are spelt so.
    pairs = zip(table.texts(column["machine"]), paths, strict=True)
    folders = {machine for machine, path in pairs if f"/{machine}/" in f"/{path}"}
    columns: dict[str, Sequence[Any]] = {
        "path": paths,
        "machine": read_ids(table, column["machine"], "machine", folders),
        "section": read_ids(table, column["section"], "section", set()),
        "domain": table.choices(column["domain"], {**DOMAIN_CELLS, "": ""}, "source or target"),
        "label": table.choices(column["label"], {**LABEL_CELLS, "": ""}, "normal or anomaly"),
    }
    if "part" in column:
        columns["part"] = table.choices(column["part"], parts, "dev, eval or unknown")
    entries = [
        Entry(split="test", **dict(zip(columns, cells, strict=True)))
        for cells in zip(*columns.values(), strict=True)
    ]
    scores = np.array(table.numbers(column["score"]))
    return [
        ScoredSection(*key, [entries[row] for row in rows], scores[rows])
        for key, rows in by_section(entries).items()
    ]
