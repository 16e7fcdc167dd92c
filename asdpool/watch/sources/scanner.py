"""Finding the new and changed recordings below a folder, however many old ones it holds.

It polls, since network shares send no notifications. A folder is listed again only when its own
time has changed. A file that is overwritten does not change that, so each scan also rechecks a
few of the known files.
"""

import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

import xxhash

from asdpool.data.walk import is_junk_folder, may_be_recording

_RECHECKS = 200  # known files for each scan
_COARSE_SECONDS = 2.5  # a folder's time may not show a second change within this
_RELIST_SECONDS = 60.0  # on some file systems it never changes
KEPT_LIST = ".asdpool-kept.json"  # marks a folder of kept sound, which is never listened to


class FileStat(NamedTuple):
    """A file as it is at one moment. `name` is relative, with forward slashes."""

    name: str
    size: int
    nanoseconds: int

    @property
    def modified(self) -> float:
        return self.nanoseconds / 1e9

    @property
    def key(self) -> int:
        """The hash by which the state remembers that it was heard."""
        return xxhash.xxh3_64_intdigest(os.fsencode("\0".join(map(str, self))))


@dataclass(slots=True)
class _Listing:
    real: str
    stamp: tuple[int, int] | None = None
    due: float = 0.0  # when to list it even if the stamp is the same
    keys: dict[str, int] = field(default_factory=dict)  # 0 for what is no recording


class FolderScanner:
    """What may be recordings below `root`, but for `ignored`. The caller takes the `problems`."""

    def __init__(self, root: Path, ignored: Sequence[Path]) -> None:
        self._root, real = os.path.join(root, ""), os.path.realpath(root)
        self._folders = {"": _Listing(real)}
        # A link to a folder above the root must not be followed.
        self._excluded = {*map(os.path.realpath, ignored), *map(str, Path(real).parents), real}
        self._to_recheck: Iterator[tuple[str, int]] = iter(())
        self.problems: dict[str, str] = {}  # causes, by name

    def scan(self) -> Iterator[FileStat]:
        """What is new or has changed. An `OSError` means that the root cannot be listed."""
        for prefix in (prefixes := list(self._folders)):
            try:
                yield from self._list(prefix, prefixes)
            except OSError as error:
                if not prefix:
                    raise
                if isinstance(error, FileNotFoundError | NotADirectoryError):
                    self._excluded.discard(self._folders.pop(prefix).real)
                else:
                    self.problems[prefix] = f"cannot be listed: {error.strerror}"
        if not (batch := list(islice(self._to_recheck, _RECHECKS))):
            self._to_recheck = self.known()
        yield from (file for name, key in batch if (file := self.stat(name)) and file.key != key)

    def stat(self, name: str) -> FileStat | None:
        """One file as it is now, which `scan` then no longer reports. None if it is gone."""
        prefix, slash, base = name.rpartition("/")
        keys = listing.keys if (listing := self._folders.get(prefix + slash)) else {}
        try:
            found = os.stat(self._root + name)
        except OSError:
            keys.pop(base, None)
            return None
        file = FileStat(name, found.st_size, found.st_mtime_ns)
        keys[base] = file.key
        return file if S_ISREG(found.st_mode) else None

    def known(self) -> Iterator[tuple[str, int]]:
        """The names and keys of all files."""
        for prefix, listing in list(self._folders.items()):
            yield from ((prefix + name, key) for name, key in listing.keys.copy().items() if key)

    def _list(self, prefix: str, prefixes: list[str]) -> Iterator[FileStat]:
        listing, folder, now = self._folders[prefix], self._root + prefix, time.monotonic()
        stamp = (found := os.stat(folder)).st_ino, found.st_mtime_ns
        if stamp == listing.stamp and now < listing.due:
            return
        names, keys = os.listdir(folder), listing.keys
        listing.due = now + (_RELIST_SECONDS if stamp == listing.stamp else _COARSE_SECONDS)
        listing.stamp, names = stamp, [] if prefix and KEPT_LIST in names else names
        new = [name for name in names if name not in keys]
        if len(names) - len(new) < len(keys):  # spares a large folder the comparison
            for name in keys.keys() - names:
                del keys[name]
        for name in new:
            if (inner := f"{prefix}{name}/") in self._folders:
                continue
            keys[name], path, real = 0, folder + name, f"{listing.real}{os.sep}{name}"
            wanted = may_be_recording(name) and real not in self._excluded
            if wanted and (file := self.stat(prefix + name)):
                yield file
            elif not os.path.isdir(path):
                if wanted and os.path.lexists(path):
                    self.problems[prefix + name] = "is no regular file, or a link to nothing"
            elif not (is_junk_folder(name) or (real := os.path.realpath(path)) in self._excluded):
                keys.pop(name, None)  # so that it is found again if it is removed and made anew
                self._excluded.add(real)
                self._folders[inner] = _Listing(real)
                prefixes.append(inner)
