"""A folder of kept sound that stays within a size, and in which only our own files are deleted."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import replacing, system_lock, write_file
from asdpool.watch.sources.survey import KEPT_MARK

_LOCK, _STAGED = ".asdpool-kept.lock", ".asdpool-kept.part"
_LOCK_SECONDS = 5.0


class _Claim(NamedTuple):
    """A file is ours only while it has this size and content."""

    name: str
    size: int
    digest: str
    untold: dict[str, object] | None  # the event that will name the file, until it has been given


class Shelf:
    """Several watches may share the folder, and then share its `limit`, in bytes.

    The file `KEPT_MARK` is the ledger of what was written.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._claims: list[_Claim] = []  # oldest first, and current only inside `_ledger`

    def open(self) -> dict[str, dict[str, object]]:
        """Keep to the limit, and return the events of the files that none has named yet."""
        with self._ledger():
            self._make_room(0)
            return {one.name: one.untold for one in self._claims if one.untold}

    def free_name(self, stem: str, suffix: str) -> str:
        names = (f"{stem}{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
        return next(name for name in names if not (self.folder / name).exists())

    def put(self, name: str, size: int, content: Iterable[bytes], event: dict[str, object]) -> None:
        """Write a file, or a longer version of one. The oldest files make room beforehand."""
        path, staged = self.folder / name, self.folder / _STAGED
        with self._ledger():
            if path.exists() and not any(map(self._is_intact, self._named(name))):
                raise AsdpoolError(f"{path} exists and was not written by asdpool")
            self._make_room(size)
            with replacing(staged) as temporary, temporary.open("wb") as file:
                file.writelines(content)
            new = _Claim(name, size, _digest(staged), event)
            # Claimed before it appears, so that after a kill either version is known as ours.
            self._claims.append(new)
            self._save()
            staged.replace(path)
            self._claims = [one for one in self._claims if one.name != name or one is new]

    def told(self, name: str) -> None:
        """Record that an event has named the file."""
        with self._ledger():
            self._claims = [
                one._replace(untold=None) if one.name == name else one for one in self._claims
            ]

    @contextmanager
    def _ledger(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with system_lock(self.folder / _LOCK, timeout=_LOCK_SECONDS):
                (self.folder / _STAGED).unlink(missing_ok=True)
                self._claims = list(filter(self._has_its_size, self._read()))
                yield
                self._save()
        except OSError as error:
            cause = error.strerror or "another watch holds its lock"
            raise AsdpoolError(f"{self.folder}: cannot be written: {cause}") from error

    def _read(self) -> list[_Claim]:
        """Without a readable ledger no file is ours, so nothing is deleted."""
        with suppress(FileNotFoundError, ValueError, TypeError):
            claims = [_Claim(*one) for one in json.loads((self.folder / KEPT_MARK).read_bytes())]
            return [one for one in claims if Path(one.name).name == one.name]
        return []

    def _save(self) -> None:
        write_file(self.folder / KEPT_MARK, json.dumps(self._claims))

    def _named(self, name: str) -> list[_Claim]:
        return [one for one in self._claims if one.name == name]

    def _make_room(self, needed: int) -> None:
        used = sum(one.size for one in self._claims)
        while self._claims and used + needed > self.limit:
            oldest = self._claims.pop(0)
            used -= oldest.size
            if self._is_intact(oldest):
                (self.folder / oldest.name).unlink(missing_ok=True)

    def _has_its_size(self, claim: _Claim) -> bool:
        path = self.folder / claim.name
        with suppress(FileNotFoundError):
            return path.lstat().st_size == claim.size
        return False

    def _is_intact(self, claim: _Claim) -> bool:
        return self._has_its_size(claim) and _digest(self.folder / claim.name) == claim.digest


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "blake2b").hexdigest()[:32]
