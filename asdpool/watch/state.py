"""What a watch keeps between runs: named parts in one SQLite file, which change together.

docs/formats.md#state-of-a-watch gives the format. A part that this version does not know is kept
as it is, so a new feature adds a part or a field, and needs no new version.
"""

import errno
import json
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import msgspec

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import refuse_foreign, replacing, system_lock
from asdpool.watch import upgrade

T = TypeVar("T")

VERSION = 2
_APPLICATION_ID = b"asdw"
_SCHEMA = f"""
PRAGMA application_id = {int.from_bytes(_APPLICATION_ID)};
PRAGMA user_version = {VERSION};
CREATE TABLE parts (name TEXT PRIMARY KEY, crc INTEGER NOT NULL, value NOT NULL);
"""
_WAIT_SECONDS = 2.0
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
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
        self._has_locks = True

    @contextmanager
    def locked(self) -> Iterator["StateFile"]:
        """Keep other watches out, and load the state. Nothing is written before `save`."""
        refuse_foreign(self._real, "the state of a watch", _is_state)
        self._real.parent.mkdir(parents=True, exist_ok=True)
        lock = self._real.with_name(f".{self._real.name}.lock")
        with ExitStack() as stack:
            try:
                stack.enter_context(system_lock(lock, timeout=_WAIT_SECONDS))
            except TimeoutError:
                raise AsdpoolError(
                    f"{self.path} is in use by another watch; stop that one, or give each its own"
                ) from None
            except OSError as error:
                self._has_locks = False
                text = f"cannot be locked ({error.strerror}), so see that only one watch uses it"
                warn(Note(text, "input").about(str(self.path)))
            self._load()
            self._check_owner()
            self._parts |= _encode({"owner": self._owner})
            self._saved.pop("owner", None)  # so that the first save shows whether it can write
            yield self

    def get(self, name: str, kind: type[T], default: T) -> T:
        """A part, checked to be of that `kind`."""
        if (value := self._parts.get(name)) is None:
            return default
        try:
            return msgspec.convert(json.loads(value) if isinstance(value, str) else value, kind)
        except ValueError:
            raise self._damaged() from None

    def save(self, parts: Mapping[str, Any]) -> None:
        """Change parts in one transaction. If that fails, the next one includes them."""
        self._parts |= _encode(parts)
        if self._parts == self._saved:
            return
        try:
            if self._saved and self._real.exists():
                self._write(self._real, self._saved)
            else:
                self._create()
            self._saved = dict(self._parts)
            if superseded := self.get("superseded", list[str], []):
                upgrade.remove_files(self.path, superseded)
                self.save({"superseded": []})
        except (sqlite3.Error, OSError) as error:
            raise AsdpoolError(f"{self.path}: cannot be written: {error}") from error

    def _create(self) -> None:
        """The database takes its place whole, so a kill leaves the state of version 1 as it was."""
        with replacing(self._real) as temporary:
            temporary.touch()
            self._write(temporary, {}, f"PRAGMA journal_mode = MEMORY;{_SCHEMA}")
            # SQLite would apply the journal of a deleted state to the new one.
            Path(f"{self._real}-journal").unlink(missing_ok=True)

    def _write(self, path: Path, saved: Mapping[str, object], setup: str = "") -> None:
        changed = {name: value for name, value in self._parts.items() if value != saved.get(name)}
        rows = [(name, _crc(name, value), value) for name, value in changed.items()]
        with self._connect(path) as database, database:
            database.executescript(setup)
            database.executemany("REPLACE INTO parts (name, crc, value) VALUES (?, ?, ?)", rows)

    def _connect(self, path: Path) -> "closing[sqlite3.Connection]":
        """With SQLite's default rollback journal, as WAL mode fails on network shares."""
        address = f"file:{quote(os.fsencode(path))}?mode=rw&nolock={int(not self._has_locks)}"
        return closing(sqlite3.connect(address, _WAIT_SECONDS, uri=True))

    def _load(self) -> None:
        try:
            if not self._real.exists() or upgrade.is_version1(self._real):
                self._parts = _encode(upgrade.read_version1(self.path))
                return
            with self._connect(self._real) as database:
                if database.execute("PRAGMA user_version").fetchone()[0] > VERSION:
                    raise AsdpoolError(f"{self.path} is of a later asdpool; upgrade, or {_AFRESH}")
                verdict = database.execute("PRAGMA quick_check").fetchone()[0]
                rows = database.execute("SELECT name, crc, value FROM parts").fetchall()
            if verdict != "ok" or any(crc != _crc(name, value) for name, crc, value in rows):
                raise self._damaged()
        except AsdpoolError:
            raise
        except sqlite3.OperationalError as error:
            raise AsdpoolError(f"{self.path}: cannot be read: {error}") from error
        except (sqlite3.DatabaseError, ValueError, TypeError, AttributeError):
            raise self._damaged() from None
        self._parts = {name: value for name, _, value in rows}
        self._saved = dict(self._parts)

    def _check_owner(self) -> None:
        """A detector or folder that is no longer where the state has it counts as moved."""
        for what, stored in self.get("owner", dict[str, str], {}).items():
            given = self._owner.get(what, stored)
            if given and stored and not os.path.exists(stored):
                continue
            if (given and os.path.realpath(given)) != (stored and os.path.realpath(stored)):
                whose = f"the {what} {stored}" if stored else "a pipe"
                raise AsdpoolError(f"{self.path} belongs to {whose}; give each watch its own state")

    def _damaged(self) -> AsdpoolError:
        return AsdpoolError(f"{self.path} is damaged; restore it, or {_AFRESH}")


def is_forbidden(error: AsdpoolError) -> bool:
    """Whether a save failed for a cause that, unlike a full disk, does not pass."""
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error):
        return cause.sqlite_errorname.startswith("SQLITE_READONLY")
    return getattr(cause, "errno", None) not in _NO_ROOM


def _is_state(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(72)[68:] == _APPLICATION_ID or upgrade.is_version1(path)


def _encode(parts: Mapping[str, Any]) -> dict[str, str | bytes]:
    return {
        name: value if isinstance(value, bytes) else json.dumps(value)
        for name, value in parts.items()
    }


def _crc(name: str, value: str | bytes) -> int:
    """SQLite checks its own structure, but not the values."""
    data = value.encode() if isinstance(value, str) else value
    return zlib.crc32(data, zlib.crc32(name.encode()))
