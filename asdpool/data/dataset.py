"""A data set's listing, from a folder, a manifest or bare paths."""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from asdpool.common.clips import Columns, Entry, entries_of
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.downloads import find_downloads, finish_downloaded
from asdpool.data.layouts.editions import check_edition
from asdpool.data.layouts.names import (
    ARRAY_SUFFIXES,
    AUDIO_SUFFIXES,
    file_stem,
    names_a_clip,
    portable,
)
from asdpool.data.layouts.paths import read_paths
from asdpool.data.layouts.sections import LAYOUTS, finish_entries, select_clips
from asdpool.data.manifest import read_manifest
from asdpool.data.tables.samples import holds_samples, walk_recordings
from asdpool.data.walk import walk_relative


@dataclass(frozen=True)
class Dataset:
    """The clips, sorted by path, and the DCASE edition where it is known."""

    entries: tuple[Entry, ...]
    edition: int | None
    _root: Path = field(repr=False)
    _files: Mapping[str, str] = field(repr=False)

    def file(self, entry: Entry) -> Path:
        """Where the clip lies. The disk may spell its path in another way than the entry does."""
        return self._root / self._files[entry.path]

    def file_names(self) -> list[str]:
        """Each entry's `file` as a string, which is many times faster than making paths."""
        return file_names((entry.path for entry in self.entries), self._root, self._files)


def file_names(paths: Iterable[str], root: Path, files: Mapping[str, str]) -> list[str]:
    """Where the entries with these paths lie."""
    # Only a manifest gives absolute names, and then for every clip.
    is_listed = any(map(os.path.isabs, islice(files.values(), 1)))
    folder = "" if is_listed else os.path.join(root, "")
    return [folder + files[path] for path in paths]


def find_dataset(
    data: StrPath, *, edition: int | None = None, suffixes: Sequence[str] = AUDIO_SUFFIXES
) -> Dataset:
    """List the clips in the folder or CSV manifest `data`. No clip is opened."""
    columns, edition, root, files = find_clips(data, edition, suffixes)
    return Dataset(tuple(entries_of(columns)), edition, root, files)


def find_clips(
    data: StrPath, edition: int | None, suffixes: Sequence[str]
) -> tuple[Columns, int | None, Path, dict[str, str]]:
    """The fields of `find_dataset`'s result, with the entries in columns."""
    check_edition(edition)
    suffixes = (suffixes,) if isinstance(suffixes, str) else tuple(suffixes)
    location = Path(data)
    if os.path.isdir(location):
        audio = suffixes == AUDIO_SUFFIXES
        found = walk_recordings(location) if audio else walk_relative(location, suffixes)
        files = _by_portable_path(found)
        downloads = find_downloads(location, found, edition)
        if not files:
            raise AsdpoolError(f"{data}: holds no {some_of(list(suffixes))} files; check the path")
        root = Path(portable(os.path.abspath(location))).parts[1:]
        paths = sorted(files) if audio else _each_array_once(files)
        clips = select_clips(read_paths(paths, root, join=True), str(data))
        if downloads:
            return *finish_downloaded(downloads, clips), location.absolute(), files
    elif not os.path.exists(location):
        raise AsdpoolError(f"{data}: no such folder or manifest; check the path")
    elif names_a_clip(location.name) or holds_samples(location):
        raise AsdpoolError(f"{data}: is one clip, not a data set; {LAYOUTS}")
    else:
        clips, files = read_manifest(location, suffixes)
    return *finish_entries(clips, edition), location.absolute(), files


def dataset_entries(
    paths: Iterable[str], *, edition: int | None = None
) -> tuple[tuple[Entry, ...], int | None]:
    """The entries and the edition that `find_dataset` gives for a folder of these files."""
    files = _by_portable_path(path.replace("\\", "/").removeprefix("./") for path in paths)
    if not files:
        raise AsdpoolError("a data set needs at least one clip")
    clips = select_clips(read_paths(list(files)), "the listing")
    columns, edition = finish_entries(clips, edition)
    return tuple(entries_of(columns)), edition


def _each_array_once(paths: Collection[str]) -> list[str]:
    """Of ``x.npy`` and ``x.pt``, the one whose format comes first in `ARRAY_SUFFIXES`."""
    kept = {os.path.splitext(path)[0] for path in paths if path.lower().endswith(".npy")}
    copies = []
    for suffix in ARRAY_SUFFIXES[1:]:
        stems = {path: path[: -len(suffix)] for path in paths if path.lower().endswith(suffix)}
        copies += [path for path, stem in stems.items() if stem in kept]
        kept.update(stems.values())
    if copies:
        warn(f"leaving out arrays that are also there in another format: {some_of(copies)}")
    if extras := _companion_files(sorted({*paths}.difference(copies))):
        warn(
            f"leaving out files that seem to be no clips, beside .npy files: {some_of(extras)}; "
            "list them in a manifest if they are"
        )
    once = sorted({*paths}.difference(copies, extras))
    _note_versions(path for path in once if path.lower().endswith(ARRAY_SUFFIXES))
    return once


def _companion_files(paths: Sequence[str]) -> list[str]:
    """Files like ``stats.npz``: above all ``.npy`` files, unnumbered, or named after one."""
    stems = {path[:-4] for path in paths if path.lower().endswith(".npy")}
    depth = min((stem.count("/") for stem in stems), default=0)
    return [
        path
        for path in paths
        if stems and path.lower().endswith(ARRAY_SUFFIXES[1:])
        if path.count("/") < depth
        or not re.search(r"\d", path.rpartition("/")[2])
        or any(path[: mark.start()] in stems for mark in re.finditer(r"[._-]", path))
    ]


def _note_versions(arrays: Iterable[str]) -> None:
    """Warn of arrays like ``x_layer6.npy`` and ``x_layer12.npy``, which come from one recording."""
    first: dict[tuple[str, str], str] = {}
    for path in arrays:
        if (other := first.setdefault((path.rpartition("/")[0], file_stem(path)), path)) != path:
            warn(
                f"{other} and {path} seem to be of one recording, but count as two clips; unless "
                "they are two, give each kind of array a folder or a manifest of its own"
            )
            return


def _by_portable_path(paths: Iterable[str]) -> dict[str, str]:
    files: dict[str, str] = {}
    for path in paths:
        if (key := portable(path)) in files:
            raise AsdpoolError(f"{key}: two files have this name, perhaps spelt apart; rename one")
        files[key] = path
    return files
