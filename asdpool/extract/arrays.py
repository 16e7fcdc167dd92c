"""Users' own frame embeddings as a source: files of arrays, or arrays in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, ClipError, warn
from asdpool.common.threads import map_ahead
from asdpool.data.layouts.folders import common_start
from asdpool.data.layouts.names import ARRAY_SUFFIXES
from asdpool.data.walk import walk_files
from asdpool.extract.array_files import LazyArray, arrays_in, arrays_of, choose_array, clips_in
from asdpool.extract.axes import Axes, guess_axes
from asdpool.extract.sources import FINGERPRINT_DIGITS, Item, Layer, Outcome, file_fingerprint
from asdpool.storage import Encoded, Provenance
from asdpool.storage.model import check_shape

_SHAPE_VOTERS = 25
_ASDKIT_FILES = ("train_extract.npz", "test_extract.npz")


@dataclass(frozen=True)
class ArraySource:
    """Arrays from `memory`, or else from the items' files. `key` chooses among a file's arrays."""

    recorded: Provenance
    memory: Mapping[str, object] | None
    key: str | None
    axes: Axes

    def fitted(self, items: Sequence[Item]) -> "ArraySource":
        """This source with the axes and frame shape of the majority of a sample of the arrays."""
        shapes = []
        stride = max(1, len(items) // _SHAPE_VOTERS)
        for position in sorted(range(len(items)), key=lambda position: position % stride):
            with suppress(ClipError):
                shapes.append(self._find(items[position]).shape)
            if len(shapes) == _SHAPE_VOTERS:
                break
        axes, notes = guess_axes(shapes) if shapes and not self.axes.names else (self.axes, [])
        frames: Counter[tuple[int, ...]] = Counter()
        for shape in shapes:
            with suppress(ClipError):
                frames[axes.frame_shape(shape)[1:]] += 1
        try:
            first = frames.most_common(1) or [(axes.frame_shape(self._find(items[0]).shape)[1:], 1)]
            bands, channels = first[0][0]
            settings = axes.recorded | ({"key": self.key} if self.key else {})
            recorded = replace(self.recorded, bands=bands, channels=channels, settings=settings)
        except AsdpoolError as error:
            raise AsdpoolError(f"no array can be imported; {items[0].path}: {error}") from error
        warn(*notes)
        return replace(self, recorded=recorded, axes=axes)

    def provenance(self) -> Provenance:
        return self.recorded

    def fingerprint(self, item: Item) -> str:
        if self.memory is None:
            return file_fingerprint(item.file_name)
        frames = self._frames(item)
        digest = hashlib.sha256(f"{frames.dtype.str}{frames.shape}".encode())
        digest.update(np.ascontiguousarray(frames).data)
        return digest.hexdigest()[:FINGERPRINT_DIGITS]

    def expected_steps(self, item: Item) -> int:
        return self.axes.frame_shape(self._storable(item).shape)[0]

    def encode(self, items: Sequence[Item], layers: Sequence[Layer]) -> Iterator[Outcome]:
        return map_ahead(self._load, items, ahead=4, threads=2)

    def _find(self, item: Item) -> LazyArray:
        arrays = arrays_in(item.file) if self.memory is None else arrays_of(self.memory[item.path])
        return choose_array(arrays, self.key)

    def _storable(self, item: Item) -> LazyArray:
        array = self._find(item)
        check_shape(self.axes.frame_shape(array.shape), self.recorded)
        return array

    def _frames(self, item: Item) -> NDArray[Any]:
        return self.axes.frames(self._storable(item).read())

    def _load(self, item: Item) -> Outcome:
        try:
            fingerprint, frames = self.fingerprint(item), self._frames(item)
            # A wider type stays as it is, so that storing can tell what rounding it would lose.
            frames = np.array(frames, np.promote_types(frames.dtype, np.float32), order="C")
        except ClipError as error:
            return Outcome(item.path, (), str(error))
        return Outcome(item.path, [Encoded(item.path, fingerprint, 0, 0, frames)])


def bundled_clips(location: Path, key: str | None) -> dict[str, object] | None:
    """The arrays by path, if `location` is one file of many clips, or a folder of ASDKit's."""
    files = [location] if location.is_file() and location.suffix.lower() in ARRAY_SUFFIXES else []
    if any(any(location.glob(f"{up}{name}")) for up in ("", "*/") for name in _ASDKIT_FILES):
        files = walk_files(location, _ASDKIT_FILES)
    clips: dict[str, object] = {}
    for file in files:
        try:
            held = {path.replace("\\", "/"): array for path, array in clips_in(file, key).items()}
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
