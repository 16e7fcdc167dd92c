"""Files that appear whole and are never changed in place: the interface, and a local folder."""

import errno
import os
import secrets
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import sync_folder

Bytes = NDArray[np.uint8]

LOG = "log"
MAX_OPEN_FILES = 8
_TRUSTED_BYTES = 16 << 20  # a larger read first asks how long the file is
# Opening a pipe that stands in a file's place must not wait for ever.
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_MISSING = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


class Objects(Protocol):
    """Byte strings under keys such as ``log/header.json``.

    A missing object is None. Any other failure is an `AsdpoolError`, never taken for damage.
    """

    remote: bool = False
    locked: bool = False  # whether this process holds the cache's lock

    def new_token(self) -> str:
        """A name that no other writer uses. It shows whether the holder of the lock made it."""
        return ("x" if self.locked else "s") + secrets.token_hex(8)

    def get(self, key: str, limit: int) -> bytes | None:
        """The whole object; empty if it is longer than `limit`."""

    def read(self, key: str, offset: int, size: int) -> Bytes | None:
        """A range of the object; shorter than `size` if the object ends early."""

    def put(self, key: str, pieces: Sequence[Any], *, overwrite: bool = True) -> None:
        """Store the buffers `pieces` as one object, whole and durably or not at all."""

    def names(self, prefix: str) -> list[str]:
        """What lies directly under `prefix`. An object that is in its place names itself."""

    def delete(self, key: str) -> None:
        """Remove an object or an empty folder, if it is there."""

    def age(self, key: str) -> float:
        """Seconds since the object was written; 0 if it is missing."""

    def below(self, prefix: str) -> "Objects":
        """The objects under `prefix`."""

    def release(self) -> None:
        """Close what `read` keeps open. Later reads open it anew."""
        return


class _OpenFile:
    """Closes with its last reference, so never under a thread that is still reading."""

    descriptor = -1

    def __init__(self, root: Path, key: str) -> None:
        self.descriptor = os.open(root / key, _READ_FLAGS)

    def __del__(self, close: Any = os.close) -> None:
        if self.descriptor >= 0:
            close(self.descriptor)

    def size(self) -> int:
        status = os.fstat(self.descriptor)
        return status.st_size if stat.S_ISREG(status.st_mode) else 0

    def read_into(self, buffer: Bytes, offset: int) -> int:
        if hasattr(os, "preadv"):
            return os.preadv(self.descriptor, (buffer.data,), offset)
        with open(self.descriptor, "rb", buffering=0, closefd=False) as file:
            file.seek(offset)
            return file.readinto(buffer.data) or 0


class Folder(Objects):
    """Objects as the files under `root`."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.refusal: str | None = None  # why nothing may be written
        # Without positioned reads, threads cannot share a file.
        shared_files = MAX_OPEN_FILES if hasattr(os, "preadv") else 0
        self._open = lru_cache(shared_files)(lambda key: _OpenFile(root, key))

    def _failure(self, key: str, verb: str, error: OSError) -> AsdpoolError:
        full = error.errno in (errno.ENOSPC, errno.EFBIG, errno.EDQUOT)
        remedy = "; make room and run the command again, which keeps what is stored" if full else ""
        path = os.path.normpath(self.root / key)
        return AsdpoolError(f"{path}: cannot be {verb}: {error.strerror or error}{remedy}")

    def get(self, key: str, limit: int) -> bytes | None:
        try:
            opened = _OpenFile(self.root, key)
            size = opened.size()
            if not 0 < size <= limit:
                return b""
            with open(opened.descriptor, "rb", closefd=False) as file:
                return file.read(size)
        except _MISSING:
            return None
        except OSError as error:
            raise self._failure(key, "read", error) from error

    def read(self, key: str, offset: int, size: int) -> Bytes | None:
        try:
            file = self._open(key)
            if size > _TRUSTED_BYTES:
                size = max(0, min(size, file.size() - offset))
            buffer = np.empty(size, np.uint8)
            done = file.read_into(buffer, offset)
            while done < size and (count := file.read_into(buffer[done:], offset + done)):
                done += count
        except _MISSING:
            return None
        except OSError as error:
            raise self._failure(key, "read", error) from error
        return buffer if done == size else buffer[:done]

    @contextmanager
    def _changing(self, key: str) -> Iterator[Path]:
        if self.refusal:
            raise AsdpoolError(self.refusal)
        try:
            yield Path(os.path.normpath(self.root / key))
        except OSError as error:
            raise self._failure(key, "written", error) from error

    def put(self, key: str, pieces: Sequence[Any], *, overwrite: bool = True) -> None:
        # All temporary files lie in one folder and name their writer, so they can be tidied.
        temporary = self.root / LOG / f"{self.new_token()}.tmp"
        with self._changing(key) as path:
            try:
                with temporary.open("xb") as file:
                    file.writelines(pieces)
                    file.flush()
                    os.fsync(file.fileno())
                _make_folder(path.parent)
                if overwrite:
                    _replace(temporary, path)
                else:
                    _create(temporary, path)
                sync_folder(path.parent)
            finally:
                with suppress(OSError):
                    temporary.unlink()

    def below(self, prefix: str) -> "Folder":
        return Folder(self.root / prefix)

    def make_log(self) -> None:
        with self._changing(LOG) as path:
            _make_folder(path)

    def names(self, prefix: str) -> list[str]:
        try:
            return os.listdir(path := self.root / prefix)
        except _MISSING:  # a racing writer may have made the folder since
            return [path.name] if os.path.lexists(path) and not path.is_dir() else []
        except OSError as error:
            raise self._failure(prefix, "read", error) from error

    def delete(self, key: str) -> None:
        with self._changing(key) as path, suppress(FileNotFoundError):
            if not path.is_dir():
                path.unlink()
            elif not os.listdir(path):
                path.rmdir()

    def age(self, key: str) -> float:
        try:
            return time.time() - (self.root / key).stat().st_mtime
        except OSError:
            return 0.0

    def release(self) -> None:
        self._open.cache_clear()


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        if folder.parent != folder and not folder.parent.exists():
            _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        sync_folder(folder.parent)


def _replace(temporary: Path, path: Path) -> None:
    for pause in (0.01, 0.05, 0.2, 1.0) if os.name == "nt" else ():
        with suppress(PermissionError):  # Windows refuses while a reader has the file open
            temporary.replace(path)
            return
        time.sleep(pause)
    temporary.replace(path)


def _create(temporary: Path, path: Path) -> None:
    """Put a file in place unless one is there: of several racing writers, the first wins."""
    try:
        os.link(temporary, path)
    except OSError:  # the file exists, or the file system has no hard links
        if not path.exists():
            temporary.replace(path)
