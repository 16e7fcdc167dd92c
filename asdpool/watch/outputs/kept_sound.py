"""The folder of ``--keep``: it stays within a size, and only files that we wrote are deleted."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import msgspec

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import replacing, system_lock
from asdpool.common.owned import OwnedFiles
from asdpool.watch.sources.scanner import KEPT_LIST

_LOCK, _STAGED = ".asdpool-kept.lock", ".asdpool-kept.part"
_LOCK_SECONDS = 5.0

Fields = dict[str, Any]


@dataclass(frozen=True)
class KeptFile:
    """A file is ours only while it is one of its `versions`, each a size and a digest."""

    serial: int  # the lowest is the oldest
    versions: list[tuple[int, str]]
    unreported: Fields | None  # its ``kept`` event, until that has been emitted


class KeptFolder:
    """Several watches may share the folder, and then share its `limit`, in bytes."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit

    def open(self) -> dict[str, Fields]:
        """Keep to the limit, and return the unreported events by their files' names."""
        with self._locked() as owned:
            self._make_room(owned, 0)
            files = _oldest_first(owned)
            return {name: file.unreported for name, file in files if file.unreported}

    def free_name(self, stem: str, suffix: str) -> str:
        names = (f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(name for name in names if not (self.folder / name).exists())

    def put(self, name: str, size: int, content: Iterable[bytes], event: Fields) -> None:
        """Write a file, or a longer version of one. The oldest files make room beforehand."""
        path, staged = self.folder / name, self.folder / _STAGED
        with self._locked() as owned:
            if path.exists() and not self._is_intact(owned, name):
                raise AsdpoolError(f"{path} exists and was not written by asdpool")
            self._make_room(owned, size)
            with replacing(staged) as temporary, temporary.open("wb") as file:
                file.writelines(content)
            serial = max((kept.serial for kept in owned.records.values()), default=0) + 1
            earlier = owned.records[name].versions if name in owned else []
            # After a kill either version may be there, so both are claimed.
            owned.claim({name: KeptFile(serial, [*earlier, _version(staged)], event)})
            staged.replace(path)

    def mark_reported(self, name: str) -> None:
        with self._locked() as owned:
            if name in owned:
                owned.claim({name: replace(owned.records[name], unreported=None)})

    @contextmanager
    def _locked(self) -> Iterator[OwnedFiles[KeptFile]]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with system_lock(self.folder / _LOCK, timeout=_LOCK_SECONDS):
                (self.folder / _STAGED).unlink(missing_ok=True)
                owned = OwnedFiles(self.folder / KEPT_LIST, KeptFile, _upgrade)
                owned.release([name for name in owned.records if not self._size(owned, name)])
                yield owned
        except OSError as error:
            cause = error.strerror or "another watch holds its lock"
            raise AsdpoolError(f"{self.folder}: cannot be written: {cause}") from error

    def _make_room(self, owned: OwnedFiles[KeptFile], needed: int) -> None:
        sizes = {name: self._size(owned, name) for name, _ in _oldest_first(owned)}
        excess, dropped = sum(sizes.values()) + needed - self.limit, []
        for name, size in sizes.items():
            if excess <= 0:
                break
            if self._is_intact(owned, name):
                (self.folder / name).unlink(missing_ok=True)
            excess -= size
            dropped.append(name)
        owned.release(dropped)

    def _size(self, owned: OwnedFiles[KeptFile], name: str) -> int:
        """A listed file's size, or 0 if it is gone or has none of the sizes that we wrote."""
        with suppress(FileNotFoundError):
            size = (self.folder / name).lstat().st_size
            return size if size in dict(owned.records[name].versions) else 0
        return 0

    def _is_intact(self, owned: OwnedFiles[KeptFile], name: str) -> bool:
        if name not in owned or not self._size(owned, name):
            return False
        return _version(self.folder / name) in owned.records[name].versions


def _oldest_first(owned: OwnedFiles[KeptFile]) -> list[tuple[str, KeptFile]]:
    return sorted(owned.records.items(), key=lambda item: item[1].serial)


def _version(path: Path) -> tuple[int, str]:
    with path.open("rb") as file:
        return path.stat().st_size, hashlib.file_digest(file, "blake2b").hexdigest()[:32]


def _upgrade(stored: object) -> object:
    """Version 1 of the list had a row for each version of each file, the oldest first."""
    if not isinstance(stored, list):
        return stored
    files: dict[str, Fields] = {}
    rows = msgspec.convert(stored, list[tuple[str, int, str, Fields | None]])
    for serial, (name, size, digest, event) in enumerate(rows):
        versions = [*files.get(name, {}).get("versions", []), (size, digest)]
        files[name] = {"serial": serial, "versions": versions, "unreported": event}
    return files
