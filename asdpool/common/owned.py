"""The list of what asdpool made in a folder. Nothing else there is ever replaced or deleted."""

import json
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

import msgspec

from asdpool.common.files import write_file

Record = TypeVar("Record")


class OwnedFiles(Generic[Record]):
    """A JSON file with a record for each owned path, which is relative to the file's folder.

    Claim a path before making it, so that it is still known after a kill. A list that is missing
    or damaged owns nothing. Where processes share the folder, read and change it under a lock.

    `upgrade` turns the JSON of an earlier release into that of today.
    """

    def __init__(
        self,
        path: Path,
        record_type: type[Record],
        upgrade: Callable[[object], object] = lambda stored: stored,
    ) -> None:
        self._path = path
        try:
            stored = upgrade(json.loads(path.read_bytes()))
            records: dict[str, Record] = msgspec.convert(stored, dict[str, record_type])  # type: ignore[valid-type]
            self.records = {name: records[name] for name in filter(stays_inside, records)}
        except (OSError, ValueError, msgspec.ValidationError):
            self.records = {}

    def __contains__(self, name: str) -> bool:
        return name in self.records

    def claim(self, records: Mapping[str, Record]) -> None:
        """Add or replace records, and save the list."""
        if records:
            self._save({**self.records, **records})

    def release(self, names: Iterable[str]) -> None:
        """Take names off the list, and save it. Their files are not touched."""
        if released := self.records.keys() & set(names):
            self._save({name: self.records[name] for name in self.records.keys() - released})

    def _save(self, records: dict[str, Record]) -> None:
        write_file(self._path, json.dumps(msgspec.to_builtins(records), indent=0, sort_keys=True))
        self.records = records


def stays_inside(name: str) -> bool:
    """Whether a relative name leads to a place below its folder, on every system."""
    path = PurePosixPath(name)
    return not (path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"))
