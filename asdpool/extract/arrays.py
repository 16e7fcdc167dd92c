"""Users' own frame embeddings as a source: files of arrays, or arrays in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import map_ahead
from asdpool.data.layouts.names import ARRAY_SUFFIXES
from asdpool.data.layouts.paths import common_start
from asdpool.data.walk import walk_files
from asdpool.extract.array_files import LazyArray, arrays_in, arrays_of, choose_array, clips_in
from asdpool.extract.axes import Axes, Profile, Shape, find_axes, profile
from asdpool.extract.padding import without_padding
from asdpool.extract.sources import HASH_DIGITS, Item, Layer, Outcome, Stopwatch, file_fingerprint
from asdpool.extract.tasks import scan
from asdpool.storage import Encoded, Provenance
from asdpool.storage.model import check_shape

_SAMPLED_CLIPS = 32
_ASDKIT_FILES = ("train_extract.npz", "test_extract.npz")
R = TypeVar("R")


@dataclass(frozen=True)
class ArraySource:
    """Arrays from `memory`, or else from the items' files. `key` chooses among a file's arrays."""

    recorded: Provenance
    memory: Mapping[str, object] | None
    key: str | None
    axes: Axes
    unpadded: bool = False
    marked: frozenset[str] = frozenset()  # the clips that come with masks or lengths

    def fitted(self, items: Sequence[Item]) -> "ArraySource":
        """This source with the axes that the arrays show, and the frame shape that most have."""

        def describe(item: Item) -> tuple[Shape, bool]:
            array, marks = self._find(item)
            return array.shape, bool(marks)

        def sample(axes: Axes) -> list[Profile]:
            read, some = fit(axes)._frames, items[:: len(items) // _SAMPLED_CLIPS + 1]
            return list(_passed(scan(lambda item: profile(read(item)), some)).values())

        def fit(axes: Axes) -> "ArraySource":
            shapes = _passed(scan(lambda item: axes.frame_shape(found[item.path][0])[1:], items))
            [((bands, channels), _)] = Counter(shapes.values()).most_common(1)
            settings = axes.recorded | ({"key": self.key} if self.key else {})
            recorded = replace(self.recorded, bands=bands, channels=channels, settings=settings)
            return replace(self, recorded=recorded, axes=axes, marked=marked)

        found = _passed(scan(describe, items))
        items = [item for item in items if item.path in found]
        marked = frozenset(path for path, (_, has_marks) in found.items() if has_marks)
        shapes = [shape for shape, _ in found.values()]
        return fit(self.axes if self.axes.names else find_axes(shapes, sample))

    def provenance(self) -> Provenance:
        return self.recorded

    def fingerprint(self, item: Item) -> str:
        if self.memory is None and item.path not in self.marked:
            return file_fingerprint(item.file_name)
        frames = self._frames(item)
        digest = hashlib.sha256(f"{frames.dtype.str}{frames.shape}".encode())
        digest.update(np.ascontiguousarray(frames).data)
        return digest.hexdigest()[:HASH_DIGITS]

    def expected_steps(self, item: Item) -> int:
        check_shape(shape := self.axes.frame_shape(self._find(item)[0].shape), self.recorded)
        return shape[0]

    def encode(
        self, items: Sequence[Item], layers: Sequence[Layer], watch: Stopwatch
    ) -> Iterator[Outcome]:
        return map_ahead(watch.stage("decoding", 2)(self._load), items, ahead=4, threads=2)

    def _find(self, item: Item) -> tuple[LazyArray, dict[str, LazyArray]]:
        held = self.memory
        arrays = arrays_in(Path(item.file_name)) if held is None else arrays_of(held[item.path])
        array, marks = choose_array(arrays, self.key)
        return array, {} if self.unpadded else marks

    def _frames(self, item: Item) -> NDArray[Any]:
        array, marks = self._find(item)
        check_shape(self.axes.frame_shape(array.shape), self.recorded)
        frames = self.axes.frames(array.read())
        return without_padding(item.path, frames, {key: mark.read() for key, mark in marks.items()})

    def _load(self, item: Item) -> Outcome:
        try:
            fingerprint, frames = self.fingerprint(item), self._frames(item)
            # A wider type stays as it is, so that storing can tell what rounding it would lose.
            frames = np.array(frames, np.promote_types(frames.dtype, np.float32), order="C")
        except ClipError as error:
            return Outcome(item.path, (), str(error))
        return Outcome(item.path, [Encoded(item.path, fingerprint, 0, 0, frames)])


def _passed(results: Mapping[str, R | ClipError]) -> dict[str, R]:
    """The results that are no errors, of which there must be one."""
    if passed := {path: r for path, r in results.items() if not isinstance(r, ClipError)}:
        return passed
    raise AsdpoolError("no array can be imported; {}: {}".format(*next(iter(results.items()))))


def bundled_clips(location: Path, key: str | None, unpadded: bool) -> dict[str, object] | None:
    """The arrays by path, if `location` is one file of many clips, or a folder of ASDKit's."""
    files = [location] if location.is_file() and location.suffix.lower() in ARRAY_SUFFIXES else []
    if any(any(location.glob(f"{up}{name}")) for up in ("", "*/") for name in _ASDKIT_FILES):
        files = walk_files(location, _ASDKIT_FILES)
    clips: dict[str, object] = {}
    for file in files:
        try:
            held = {p.replace("\\", "/"): clip for p, clip in clips_in(file, key, unpadded).items()}
            if twice := held.keys() & clips.keys():
                raise ClipError(f"another file holds {min(twice)} too; give one run's folder")
            if not held:
                raise ClipError(
                    "it does not name its clips; give a folder with a file for each clip, or "
                    "save the clips' paths in the file, as its keys or as an array called path"
                )
        except ClipError as error:
            raise AsdpoolError(f"{file}: {error}") from error
        clips |= held
    if not any(path.startswith(("/", "../")) or path[1:3] == ":/" for path in clips):
        return clips or None
    # Relative to the folder above the machines, as a data set's paths are.
    root = common_start(path.split("/")[:-3] for path in clips)
    return {"/".join(path.split("/")[len(root) :]): array for path, array in clips.items()}
