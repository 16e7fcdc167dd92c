"""Listing the files and the recordings below a folder, each folder once.

A recording is any file but those that plainly are something else. So a file of an unknown kind is
decoded by its content, or else named with the cause.
"""

import heapq
import os
import re
from collections.abc import Iterable
from operator import attrgetter
from pathlib import Path

from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.layouts.names import AUDIO_SUFFIXES, check_nesting
from asdpool.data.tables.samples import ascii_head, lists_files, sample_layout

MAX_FILES = 10_000_000

_JUNK_FOLDERS = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"}

_NO_RECORDING = re.compile(
    r"(?is)(?:\.|~\$).*|thumbs\.db|.*\.(?:png|jpe?g|gif|bmp|tiff?|webp|heic|svg|thm|pdf|docx?|pptx?"
    r"|odt|rtf|md|tex|html?|pyc?|ipynb|sh|ya?ml|toml|ini|lnk|lock|md5|sha\d*|asd|pkf|reapeaks|sfk)"
)
_MANIFEST_HEADER = re.compile(r"(?im)\W*(?:file_?name|path)\b[^.\n]*$")


def walk_files(folder: StrPath, suffixes: Iterable[str]) -> list[Path]:
    """The files below `folder` that end in one of `suffixes`, in any letter case, sorted.

    Links are followed. Hidden folders and what operating systems leave behind are ignored.
    """
    return [Path(folder, path) for path in walk_relative(folder, suffixes)]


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


def may_be_recording(name: str) -> bool:
    """False for a hidden file, a picture, a document, a detector or an editor's sidecar."""
    if name.lower().endswith(AUDIO_SUFFIXES):
        return not name.startswith("._")
    return not _NO_RECORDING.fullmatch(name)


def is_recording(path: StrPath) -> bool:
    """False also for prose, a list of files, and an empty file that is not named like sound."""
    name = os.path.basename(path).lower()
    if not may_be_recording(name) or name.endswith(AUDIO_SUFFIXES):
        return may_be_recording(name)
    text, is_table = ascii_head(path), name.endswith((".csv", ".tsv"))
    if not text:  # it is binary or empty, or cannot be read
        return is_table or (os.path.isfile(path) and os.path.getsize(path) > 0)
    if text[0] not in "{<" and sample_layout(text):
        return True
    if _MANIFEST_HEADER.match(text) or lists_files(text.strip().split("\n")[-50:]):
        return False
    return is_table or 2 * len(re.findall(r"\d", text)) > len(text) > 256


def walk_recordings(folder: StrPath) -> list[str]:
    """The recordings below `folder`, as relative paths with forward slashes."""
    return [
        file
        for file in walk_relative(folder, "")
        if file.lower().endswith(AUDIO_SUFFIXES) or is_recording(os.path.join(folder, file))
    ]
