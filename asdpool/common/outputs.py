"""Replacing a job's files in a folder as one set.

A list holds what asdpool made in a folder. Nothing else there is ever replaced or deleted.
"""

import json
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Generic, TypeVar

import msgspec

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import (
    StrPath,
    as_bytes,
    refuse_loop,
    replacing,
    sync_folder,
    system_lock,
    write_file,
)

Record = TypeVar("Record")

_OWNED = ".asdpool-outputs.json"
_LOCK = ".asdpool-outputs.lock"
_MARKER = "UNFINISHED-{job}.txt"
_MARKER_TEXT = "asdpool was stopped while writing here, so files are missing. Run it again.\n"
# What stands in the head of each command's page, in every release. A watch's title is the user's.
_PAGE_MARKS = {
    "watch": "'unsafe-inline'; script-src",
    "detect": "<title>asdpool: Alarms",
    "score": "<title>asdpool: Anomaly scores",
    "sweep": "<title>asdpool: Pooling study",
    "compare": "<title>asdpool: Comparison",
    "reproduce": "<title>asdpool: The paper's figures",
}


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


class OutputFolder:
    """A folder of results, with a hidden list of the files that each `job` wrote there.

    Constructing it checks that the `expected` files can be written, before any long work starts.
    """

    def __init__(self, path: StrPath, job: str, expected: Iterable[str] = ()) -> None:
        self.path, self._job = Path(path), job
        if "://" in os.fspath(path):
            raise AsdpoolError(f"results go to a local folder, not to {path}")
        refuse_loop(path)
        existing = next(filter(os.path.lexists, (self.path, *self.path.absolute().parents)))
        if not (existing.is_dir() and os.access(existing, os.W_OK)):
            raise AsdpoolError(f"{existing} is not a folder that can be written; choose another")
        self._refuse_foreign(expected, OwnedFiles(self.path / _OWNED, str))

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """Put the files, by relative name, in place of all those of this job's last run.

        The folder never holds files of two runs. A failure leaves the old ones, or else some of
        one run's together with a marker, which `check_finished` refuses.
        """
        with ExitStack() as lock:
            with suppress(OSError):  # some file systems have no locks
                self.path.mkdir(parents=True, exist_ok=True)
                lock.enter_context(system_lock(self.path / _LOCK, timeout=-1))
            owned = OwnedFiles(self.path / _OWNED, str)
            self._refuse_foreign(files, owned)
            stale = {name for name, job in owned.records.items() if job == self._job} - set(files)
            owned.claim(dict.fromkeys(files, self._job))
            self._exchange(files, stale)
            owned.release(stale)

    def _exchange(self, files: Mapping[str, str | bytes], stale: Iterable[str]) -> None:
        marker = self.path / _MARKER.format(job=self._job)
        with ExitStack() as renames:
            for name, content in files.items():
                renames.enter_context(replacing(self.path / name)).write_bytes(as_bytes(content))
            write_file(marker, _MARKER_TEXT)
            old = [self.path / name for name in (*files, *stale)]
            for path in old:
                path.unlink(missing_ok=True)
            for folder in {path.parent for path in old}:
                sync_folder(folder)
        marker.unlink(missing_ok=True)
        sync_folder(self.path)

    def _refuse_foreign(self, names: Iterable[str], owned: OwnedFiles[str]) -> None:
        for name in names:
            if not stays_inside(name):
                raise AsdpoolError(f"{name!r} would lie outside {self.path}")
            refuse_loop((self.path / name).parent)
            if os.path.lexists(path := self.path / name):
                writer = owned.records.get(name)
                refuse_replacing(path, writer and (page_writer(path) or writer), self._job)


def page_writer(path: Path) -> str | None:
    """The command that wrote a page, or None for any other file."""
    if not path.is_file():
        return None
    with path.open("rb") as file:
        head = file.read(1024).decode(errors="replace")
    found = (job for job, mark in _PAGE_MARKS.items() if mark in head)
    return next(found, None) if '<meta name="generator" content="asdpool">' in head else None


def refuse_replacing(path: Path, writer: str | None, job: str) -> None:
    """A file is replaced only by the command that wrote it."""
    if writer != job:
        whose = f"is the output of {writer}" if writer else "was not written by asdpool"
        whose += " or run" * (writer == "score")
        raise AsdpoolError(f"{path} exists and {whose}; move it, or write to another place")


def check_finished(folder: Path, job: str) -> None:
    """Refuse to read an output folder whose files `job` has not finished exchanging."""
    if os.path.lexists(marker := folder / _MARKER.format(job=job)):
        raise AsdpoolError(
            f"{folder}: files are missing, as the run that wrote them did not finish (see "
            f"{marker.name}); run that command again"
        )
