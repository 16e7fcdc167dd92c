"""What a data set says about one recording."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import Any, Literal, TypeVar

K = TypeVar("K")
V = TypeVar("V")

Split = Literal["train", "test", "supplemental", ""]
Domain = Literal["source", "target", ""]
Label = Literal["normal", "anomaly", ""]
Part = Literal["dev", "eval", "unknown"]

PART_NAMES: dict[Part, str] = {"dev": "development", "eval": "evaluation", "unknown": "unassigned"}


@dataclass(frozen=True, slots=True)
class Entry:
    """One row of a data set's listing. An empty string means that the data set does not say.

    `path` is relative to the data set's root, with forward slashes. Each machine and section is
    its own reference set. `split` is empty where the data has only normal and abnormal clips.
    """

    path: str
    machine: str = ""
    section: str = ""
    split: Split = ""
    domain: Domain = ""
    label: Label = ""
    part: Part = "unknown"


Columns = dict[str, list[Any]]
"""Entries sorted by path, as one list for each field, which is far quicker to build."""


def columns_of(entries: Iterable[Entry]) -> Columns:
    ordered = sorted(entries, key=attrgetter("path"))
    return {field.name: list(map(attrgetter(field.name), ordered)) for field in fields(Entry)}


def entries_of(columns: Columns) -> list[Entry]:
    return list(map(Entry, *(columns[field.name] for field in fields(Entry))))


def group_by(items: Iterable[V], key: Callable[[V], K]) -> dict[K, list[V]]:
    """The items under each key, in the order in which they came."""
    groups: dict[K, list[V]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def by_section(entries: Iterable[Entry]) -> dict[tuple[str, str], list[int]]:
    """The positions of each (machine, section)'s entries, with the sections in sorted order."""
    keys = [(entry.machine, entry.section) for entry in entries]
    return dict(sorted(group_by(range(len(keys)), keys.__getitem__).items()))


def section_name(machine: str, section: str) -> str:
    """A section's name in messages and tables."""
    return " ".join(filter(None, (machine, section))) or "all clips"


def part_cell(part: Part) -> str | None:
    """A part in a table, which leaves an unassigned one empty."""
    return None if part == "unknown" else part
