"""A data set's listing, from a folder, a manifest or bare paths."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from asdpool.common.clips import Columns, Entry, entries_of
from asdpool.common.errors import AsdpoolError, some_of, warn
from asdpool.common.files import StrPath
from asdpool.data.downloads import find_downloads, finish_downloaded
from asdpool.data.layouts import names
from asdpool.data.layouts.editions import check_edition
from asdpool.data.layouts.names import AUDIO_SUFFIXES, file_stem, names_a_clip, portable
from asdpool.data.layouts.paths import read_paths
from asdpool.data.layouts.sections import LAYOUTS, finish_entries, select_clips
from asdpool.data.manifest import read_manifest
from asdpool.data.tables.samples import holds_samples
from asdpool.data.walk import walk_recordings, walk_relative


@dataclass(frozen=True)
class Dataset:
    """The clips, sorted by path, and the DCASE edition where it is known."""

    entries: tuple[Entry, ...]
    edition: int | None
    _files: Mapping[str, str] = field(repr=False)

    def file(self, entry: Entry) -> Path:
        """Where the clip lies. The disk may spell its path in another way than the entry does."""
        return Path(self._files[entry.path])


def find_dataset(
    data: StrPath, *, edition: int | None = None, suffixes: Sequence[str] = AUDIO_SUFFIXES
) -> Dataset:
    """List the clips in the folder or CSV manifest `data`. No clip is opened."""
    columns, edition, files = find_clips(data, edition, suffixes)
    return Dataset(tuple(entries_of(columns)), edition, files)


def find_clips(
    data: StrPath, edition: int | None, suffixes: Sequence[str]
) -> tuple[Columns, int | None, dict[str, str]]:
    """The fields of `find_dataset`'s result, with the entries in columns."""
    check_edition(edition)
    suffixes = (suffixes,) if isinstance(suffixes, str) else tuple(suffixes)
    location = Path(data)
    if os.path.isdir(location):
        audio = suffixes == AUDIO_SUFFIXES
        found = walk_recordings(location) if audio else walk_relative(location, suffixes)
        files = _by_portable_path(found, os.path.join(location.absolute(), ""))
        downloads = find_downloads(location, found)
        if not files:
            raise AsdpoolError(f"{data}: holds no {some_of(list(suffixes))} files; check the path")
        root = Path(portable(os.path.abspath(location))).parts[1:]
        paths = _each_clip_once(sorted(files), suffixes, str(data))
        clips = select_clips(read_paths(paths, root, join=True), str(data))
        if downloads:
            return *finish_downloaded(downloads, clips, edition), files
    elif not os.path.exists(location):
        raise AsdpoolError(f"{data}: no such folder or manifest; check the path")
    elif names_a_clip(location.name) or holds_samples(location):
        raise AsdpoolError(f"{data}: is one clip, not a data set; {LAYOUTS}")
    else:
        clips, files = read_manifest(location, suffixes)
    return *finish_entries(clips, edition), files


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


def _each_clip_once(paths: Sequence[str], suffixes: tuple[str, ...], source: str) -> list[str]:
    """Without companions like ``x.csv`` beside ``x.wav``, or ``x.pt`` beside ``x.npy``.

    Two versions of one recording, like ``x_layer6.npy`` and ``x_layer12.npy``, are refused: either
    would be scored against the other.
    """
    audio = suffixes == AUDIO_SUFFIXES
    if audio and len({path[-4:] for path in paths}) == 1:
        return list(paths)
    formats = [suffixes] if audio else [(suffix,) for suffix in suffixes]

    def rank(path: str) -> int:
        return [*map(path.lower().endswith, formats), True].index(True)

    clips: dict[tuple[str, str], str] = {}
    companions = [] if audio else _companion_files(paths)
    for path in sorted({*paths}.difference(companions), key=lambda path: (rank(path), path)):
        folder = names.TAG_FOLDER.sub("", path.rpartition("/")[0])
        first = clips.setdefault((folder, file_stem(path)), path)
        if first != path and rank(first) == rank(path):
            raise AsdpoolError(
                f"{source}: {first} and {path} are named as versions of one recording; give each "
                "kind a folder of its own, or if they are two recordings, list them in a manifest"
            )
        companions += [path] if first != path else []
    if companions:
        warn(
            f"{source}: leaving out what lies beside the clips in another format: "
            f"{some_of(companions)}; list them in a manifest if they are clips too"
        )
    return sorted(clips.values())


def _companion_files(paths: Sequence[str]) -> list[str]:
    """Files like ``stats.npz``: above all ``.npy`` files, unnumbered, or named after one."""
    stems = {path[:-4] for path in paths if path.lower().endswith(".npy")}
    depth = min((stem.count("/") for stem in stems), default=0)
    return [
        path
        for path in paths
        if stems and path.lower().endswith(names.ARRAY_SUFFIXES[1:])
        if path.count("/") < depth
        or not re.search(r"\d", path.rpartition("/")[2])
        or any(path[: mark.start()] in stems for mark in re.finditer(r"[._-]", path))
    ]


def _by_portable_path(paths: Iterable[str], folder: str = "") -> dict[str, str]:
    files: dict[str, str] = {}
    for path in paths:
        if (key := portable(path)) in files:
            raise AsdpoolError(f"{key}: two files have this name, perhaps spelt apart; rename one")
        files[key] = folder + path
    return files
