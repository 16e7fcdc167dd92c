"""The folder of ``--keep``: it stays within a size, and only files that we wrote are deleted."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import system_lock, write_file
from asdpool.common.outputs import OwnedFiles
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

    def unreported(self, machine: str | None, only: str) -> Iterator[tuple[Path, Fields]]:
        """Keep to the limit, and hand out the `machine`'s waiting ``kept`` events, each once."""
        with self._locked() as owned:
            self._make_room(owned, 0)
            for name, file in owned.records.items():
                event = dict(file.unreported or {}) if only in ("", name) else {}
                if event and event.pop("machine") == machine:
                    yield self.folder / name, event
                    owned.claim({name: replace(file, unreported=None)})

    def read(self, name: str) -> bytes | None:
        """A file's content, if it is still there as we wrote it."""
        with self._locked() as owned:
            is_ours = (self.folder / name).is_file() and self._is_intact(owned, name)
            return (self.folder / name).read_bytes() if is_ours else None

    def put(self, name: str, content: bytes, event: Fields | None) -> None:
        """Write a file, or a longer version of one. The oldest files make room beforehand."""
        path, staged = self.folder / name, self.folder / _STAGED
        with self._locked() as owned:
            if path.exists() and not self._is_intact(owned, name):
                raise AsdpoolError(f"{path} exists and was not written by asdpool")
            self._make_room(owned, len(content))
            write_file(staged, content)  # under one name, so that kills leave no heap of parts
            serial = max((kept.serial for kept in owned.records.values()), default=0) + 1
            earlier = owned.records[name].versions if name in owned else []
            # After a kill either version may be there, so both are claimed.
            owned.claim({name: KeptFile(serial, [*earlier, _version(content)], event)})
            staged.replace(path)

    @contextmanager
    def _locked(self) -> Iterator[OwnedFiles[KeptFile]]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with system_lock(self.folder / _LOCK, timeout=_LOCK_SECONDS):
                (self.folder / _STAGED).unlink(missing_ok=True)
                yield OwnedFiles(self.folder / KEPT_LIST, KeptFile, _upgrade)
        except OSError as error:
            cause = error.strerror or "another watch holds its lock"
            raise AsdpoolError(f"{self.folder}: cannot be written: {cause}") from error

    def _make_room(self, owned: OwnedFiles[KeptFile], needed: int) -> None:
        """Going from the newest, drop what is gone, has another size, or no longer fits."""
        dropped = []
        for name, file in sorted(owned.records.items(), key=lambda item: -item[1].serial):
            path = self.folder / name
            size = path.lstat().st_size if path.is_file() else 0
            is_ours = size in dict(file.versions)
            needed += size * is_ours
            if not is_ours or needed > self.limit:
                dropped.append(name)
                if is_ours and self._is_intact(owned, name):
                    path.unlink()
        owned.release(dropped)

    def _is_intact(self, owned: OwnedFiles[KeptFile], name: str) -> bool:
        versions = owned.records[name].versions if name in owned else []
        return _version((self.folder / name).read_bytes()) in versions


def _version(content: bytes) -> tuple[int, str]:
    return len(content), hashlib.blake2b(content).hexdigest()[:32]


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
