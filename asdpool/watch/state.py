"""What a watch keeps between runs: named parts in one SQLite file, which change together.

docs/formats.md#state-of-a-watch gives the format. A part that this version does not know is kept
as it is, so a new feature adds a part or a field, and needs no new version.
"""

import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import refuse_foreign, replacing, system_lock
from asdpool.watch import upgrade

T = TypeVar("T")

VERSION = 2
FILE_ENDINGS = ("", "-journal", ".done", ".outbox")  # what its files add to its name
_APPLICATION_ID = b"asdw"
_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = {VERSION};
CREATE TABLE parts (name TEXT PRIMARY KEY, crc INTEGER NOT NULL, value NOT NULL);
"""
_WAIT_SECONDS = 2.0
_AFRESH = "delete it to start afresh, which hears all files again"


class StateFile:
    """The state of one watch of `detector` on `folder`, or on a pipe if that is None.

    A part is bytes, or anything that JSON can hold. Only one thread may use this.
    """

    def __init__(self, path: Path, detector: Path, folder: Path | None) -> None:
        self.path, self._real = path, Path(os.path.realpath(path))
        self._owner = {"detector": os.path.abspath(detector)}
        self._owner["folder"] = os.path.abspath(folder) if folder else ""
        self._parts: dict[str, str | bytes] = {}
        self._saved: dict[str, str | bytes] = {}  # empty until the file is a database
        self._damaged = f"{path} is empty or damaged; restore it, or {_AFRESH}"
        self._superseded: list[Path] = []  # version 1's side files

    @contextmanager
    def locked(self) -> Iterator["StateFile"]:
        """Keep other watches out, and load the state. Nothing is written before `save`."""
        refuse_foreign(self._real, "the state of a watch", _is_state)
        self._real.parent.mkdir(parents=True, exist_ok=True)
        if not all(os.access(p, os.W_OK) for p in (self._real, self._real.parent) if p.exists()):
            raise AsdpoolError(f"{self.path}: cannot be written; choose another place")
        lock = self._real.with_name(f".{self._real.name}.lock")
        with ExitStack() as stack:
            try:
                stack.enter_context(system_lock(lock, timeout=_WAIT_SECONDS))
            except OSError as error:
                cause = error.strerror or "it is in use by another watch, and each needs its own"
                raise AsdpoolError(f"{self.path} cannot be locked: {cause}") from None
            self.load()
            self._check_owner()
            self._parts |= _encode({"owner": self._owner})
            yield self

    def get(self, name: str, kind: type[T], default: T) -> T:
        """A part, checked to be of that `kind`."""
        if (value := self._parts.get(name)) is None:
            return default
        try:
            return msgspec.convert(json.loads(value) if isinstance(value, str) else value, kind)
        except ValueError:
            raise AsdpoolError(self._damaged) from None

    def save(self, parts: Mapping[str, Any]) -> None:
        """Change parts in one transaction. If that fails, the next one includes them."""
        self._parts |= _encode(parts)
        if self._parts == self._saved:
            return
        try:
            if self._saved and self._real.exists():
                self._write(self._real, self._saved)
            else:
                with replacing(self._real) as temporary:  # a kill leaves version 1 as it was
                    self._write(temporary, {}, f"PRAGMA journal_mode = MEMORY;{_SCHEMA}")
                    # SQLite would apply the journal of a deleted state to the new one.
                    Path(f"{self._real}-journal").unlink(missing_ok=True)
            self._saved = dict(self._parts)
            while self._superseded:
                self._superseded.pop().unlink(missing_ok=True)
        except (sqlite3.Error, OSError, AsdpoolError) as error:
            cause = getattr(error.__cause__ or error, "strerror", error)  # without the real path
            raise AsdpoolError(f"{self.path}: cannot be written: {cause}") from error

    def _write(self, path: Path, saved: Mapping[str, object], setup: str = "") -> None:
        changed = {name: value for name, value in self._parts.items() if value != saved.get(name)}
        rows = [(name, _crc(name, value), value) for name, value in changed.items()]
        # With SQLite's default rollback journal, as WAL mode fails on network shares.
        with closing(sqlite3.connect(path, _WAIT_SECONDS)) as database, database:
            database.executescript(setup)
            database.executemany("REPLACE INTO parts (name, crc, value) VALUES (?, ?, ?)", rows)

    def load(self) -> None:
        """Read the state. To `save` it, use `locked` instead."""
        refuse_foreign(self._real, "the state of a watch", _is_state)
        try:
            if not self._real.exists() or upgrade.is_version1(self._real):
                parts, self._superseded = upgrade.read_version1(self.path)
                self._parts = _encode(parts)
                return
            with closing(sqlite3.connect(self._real, _WAIT_SECONDS)) as database:
                if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                    raise AsdpoolError(f"{self.path} is of a later asdpool; upgrade, or {_AFRESH}")
                verdict = database.execute("PRAGMA quick_check").fetchone()[0]
                rows = database.execute("SELECT crc, name, value FROM parts").fetchall()
            if verdict != "ok" or {row[0] == _crc(*row[1:]) for row in rows} != {True}:
                raise AsdpoolError(self._damaged)
        except AsdpoolError:
            raise
        except sqlite3.OperationalError as error:
            raise AsdpoolError(f"{self.path}: cannot be read: {error}") from error
        except (sqlite3.DatabaseError, ValueError, TypeError, AttributeError):
            raise AsdpoolError(self._damaged) from None
        self._parts = {name: value for _, name, value in rows}
        self._saved = dict(self._parts)

    def request(self, action: str, alarm: str) -> Path:
        """An empty file that asks the watch to act. It names its alarm, so no later one is hit."""
        return self._real.with_name(f".{self._real.name}.{action}-{alarm}")

    def _check_owner(self) -> None:
        """A detector or folder that is no longer where the state has it counts as moved."""
        for what, stored in self.get("owner", dict[str, str], {}).items():
            given = self._owner.get(what, stored)
            if given and stored and not os.path.exists(stored):
                continue
            if (given and os.path.realpath(given)) != (stored and os.path.realpath(stored)):
                whose = f"the {what} {stored}" if stored else "a pipe"
                raise AsdpoolError(f"{self.path} belongs to {whose}; give each watch its own state")


def _is_state(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(72)[68:] == _APPLICATION_ID or upgrade.is_version1(path)


def _encode(parts: Mapping[str, Any]) -> dict[str, str | bytes]:
    return {k: part if isinstance(part, bytes) else json.dumps(part) for k, part in parts.items()}


def _crc(name: str, value: str | bytes) -> int:
    """SQLite checks its own structure, but not the values."""
    data = value.encode() if isinstance(value, str) else value
    return zlib.crc32(data, zlib.crc32(name.encode()))
