"""Listing the files below a folder, each folder once."""

import heapq
import os
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.common.files import StrPath

MAX_FILES = 10_000_000
MAX_NESTING = 200  # folders within folders

_JUNK_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}


def walk_files(folder: StrPath, suffixes: Iterable[str]) -> list[Path]:
    """The files below `folder` that end in one of `suffixes`, in any letter case, sorted.

    Links are followed. Hidden folders and what operating systems leave behind are ignored.
    """
    return [Path(folder, path) for path in walk_relative(folder, suffixes)]


def check_nesting(path: str) -> None:
    """Refuse a path with forward slashes that leads through too many folders."""
    if path.count("/") > MAX_NESTING:
        raise AsdpoolError(
            f"{path[:100]}...: lies over {MAX_NESTING} folders deep, which is the limit; move it up"
        )


def is_junk_folder(name: str) -> bool:
    """Whether a folder is hidden, an operating system's, or a cache of frames."""
    is_cache = name.lower().endswith((".zarr", ".h5.parts", ".hdf5.parts"))
    return is_cache or name.startswith(".") or name.lower() in _JUNK_FOLDERS


def walk_relative(folder: StrPath, suffixes: Iterable[str]) -> list[str]:
    """`walk_files`, as paths relative to `folder` with forward slashes."""
    endings = (suffixes.lower(),) if isinstance(suffixes, str) else tuple(map(str.lower, suffixes))
    root = os.path.realpath(folder)
    # A link to a folder that holds the root is a loop as well, and would bring in its neighbours.
    seen = {str(parent) for parent in Path(root).parents}
    files: list[str] = []
    broken: list[str] = []
    # Fewest links first, so that a folder is listed under its own name rather than an alias.
    pending = [(0, "", root)]
    while pending:
        links, prefix, real = heapq.heappop(pending)
        if real in seen:
            continue
        seen.add(real)
        check_nesting(prefix)
        for item in _scan(Path(folder, prefix), real):
            path = prefix + item.name
            linked = item.is_symlink()
            if os.path.isdir(item.path) if linked else item.is_dir():
                if not is_junk_folder(item.name):
                    target = os.path.realpath(item.path)  # also resolves Windows junctions
                    heapq.heappush(pending, (links + (target != item.path), f"{path}/", target))
            elif linked and "." not in item.name and not os.path.exists(item.path):
                broken.append(path)
            elif item.name.lower().endswith(endings) and not item.name.startswith("._"):
                files.append(path)
        if len(files) > MAX_FILES:
            raise AsdpoolError(f"{folder}: holds over {MAX_FILES:,} clips; choose a part of it")
    if broken:
        warn(f"{folder}: these links lead nowhere: {some_of(sorted(broken))}")
    return sorted(files)


def list_folder(folder: Path) -> list[Path]:
    return [folder / item.name for item in _scan(folder, folder)]


def _scan(shown: Path, real: StrPath) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(os.fspath(real)) as items:
            # Paths that are made in order lie in order in memory, which speeds up later passes.
            return sorted(items, key=attrgetter("name"))
    except OSError as error:
        raise AsdpoolError(f"{shown}: cannot be listed: {error.strerror or error}") from error
