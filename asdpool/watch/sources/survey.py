"""Noticing new and changed recordings below a folder, at a cost that old ones hardly add to.

It polls, since network shares send no notifications. A folder is listed again only when its own
time has changed. A file that is overwritten does not change that, so the known files take turns at
being looked at.
"""

import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import xxhash

from asdpool.data.layouts.names import AUDIO_SUFFIXES, TABLE_SUFFIXES
from asdpool.data.walk import MAX_NESTING, is_junk_folder

_TEMPORARY = re.compile(r"^[.~]|\.(tmp|temp|part|partial)\.\w+$", re.IGNORECASE)
_TURN = 200  # known files that are looked at each time
_COARSE_SECONDS = 2.5  # a folder's time may not show a second change within this
_RELIST_SECONDS = 60.0  # and on some file systems it shows none
KEPT_LIST = ".asdpool-kept.json"  # in a folder of sound that some watch has kept
_OTHER = 0  # the key of what is no recording


class Sighting(NamedTuple):
    """A file as it is at one moment. `name` is relative, with forward slashes."""

    name: str
    size: int
    nanoseconds: int

    @property
    def modified(self) -> float:
        return self.nanoseconds / 1e9

    @property
    def key(self) -> int:
        """What the state keeps of it."""
        text = f"{self.name}\0{self.size}\0{self.nanoseconds}"
        return xxhash.xxh3_64_intdigest(os.fsencode(text))


def identity(path: Path) -> str | None:
    """What a file keeps while it is neither changed nor replaced, also under another name."""
    with suppress(OSError):
        found = path.stat()
        return f"{found.st_ino} {found.st_size} {found.st_mtime_ns}"
    return None


@dataclass(slots=True)
class _Listed:
    real: str
    stamp: tuple[int, int] | None = None
    again: float = 0.0  # when to list it even if the stamp is the same
    keys: dict[str, int] = field(default_factory=dict)


class FolderSurvey:
    """The recordings below `root`, but for the paths in `ignored`.

    `troubles` gathers the subfolders that cannot be listed, with the causes.
    """

    def __init__(self, root: Path, ignored: Sequence[Path]) -> None:
        self._root, real = os.path.join(root, ""), os.path.realpath(root)
        self._folders = {"": _Listed(real)}
        # A link to a folder that holds the root would bring in its neighbours.
        self._shut = {*map(os.path.realpath, ignored), *map(str, Path(real).parents)}
        self._turns: Iterator[tuple[str, _Listed, str]] = iter(())
        self._has_audio = False
        self.troubles: dict[str, str] = {}

    def keys(self) -> Iterator[int]:
        """Of all the files that are there."""
        return (key for one in self._folders.values() for key in one.keys.values() if key)

    def counts(self, name: str) -> bool:
        """Beside audio, a table is a log rather than a recording."""
        return not (self._has_audio and name.lower().endswith(TABLE_SUFFIXES))

    def look(self) -> Iterator[Sighting]:
        """What is new or has changed. An `OSError` means that the root cannot be listed."""
        prefixes = list(self._folders)
        for prefix in prefixes:
            try:
                yield from self._list(prefix, prefixes)
            except OSError as error:
                if not prefix:
                    raise
                if isinstance(error, FileNotFoundError | NotADirectoryError):
                    self._shut.discard(self._folders.pop(prefix).real)
                    parent, _, name = prefix[:-1].rpartition("/")
                    if holder := self._folders.get(parent and f"{parent}/"):
                        holder.keys.pop(name, None)
                else:
                    self.troubles[prefix] = error.strerror or str(error)
        if not (turn := list(islice(self._turns, _TURN))):
            self._turns = self._known()
            turn = list(islice(self._turns, _TURN))
        for prefix, listed, name in turn:
            before = listed.keys.get(name)
            if before and (seen := self.sight(prefix + name)) and seen.key != before:
                yield seen

    def sight(self, name: str) -> Sighting | None:
        """One file as it is now, which `look` then no longer reports. None if it is gone."""
        prefix, slash, own = name.rpartition("/")
        listed = self._folders.get(prefix + slash)
        keys = listed.keys if listed else {}
        try:
            found = os.stat(self._root + name)
        except OSError:
            keys.pop(own, None)
            return None
        seen = Sighting(name, found.st_size, found.st_mtime_ns)
        keys[own] = seen.key
        return seen if stat.S_ISREG(found.st_mode) else None

    def _known(self) -> Iterator[tuple[str, _Listed, str]]:
        for prefix, listed in list(self._folders.items()):
            yield from ((prefix, listed, name) for name in list(listed.keys))

    def _list(self, prefix: str, prefixes: list[str]) -> Iterator[Sighting]:
        listed, folder, now = self._folders[prefix], self._root + prefix, time.monotonic()
        found = os.stat(folder)
        stamp = found.st_ino, found.st_mtime_ns
        if stamp == listed.stamp and now < listed.again:
            return
        names, keys = os.listdir(folder), listed.keys
        if prefix and KEPT_LIST in names:
            names = []
        listed.again = now + (_RELIST_SECONDS if stamp == listed.stamp else _COARSE_SECONDS)
        listed.stamp = stamp
        new = [name for name in names if name not in keys]
        if len(names) - len(new) < len(keys):
            for name in keys.keys() - names:
                del keys[name]
        for name in new:
            keys[name], lower = _OTHER, name.lower()
            named = lower.endswith((*AUDIO_SUFFIXES, *TABLE_SUFFIXES)) and not _TEMPORARY.search(
                name
            )
            wanted = named and f"{listed.real}{os.sep}{name}" not in self._shut
            if wanted and (seen := self.sight(prefix + name)):
                self._has_audio = self._has_audio or lower.endswith(AUDIO_SUFFIXES)
                yield seen
            elif os.path.isdir(folder + name) and not is_junk_folder(name):
                real = os.path.realpath(folder + name)
                if real not in self._shut and prefix.count("/") < MAX_NESTING:
                    self._shut.add(real)
                    self._folders[f"{prefix}{name}/"] = _Listed(real)
                    prefixes.append(f"{prefix}{name}/")
