"""Users' own frame embeddings as a source: ``.npy`` files, or arrays in memory."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import map_ahead
from asdpool.extract.sources import FINGERPRINT_DIGITS, Item, Outcome, file_fingerprint
from asdpool.storage import Encoded, Provenance

MAX_VALUES = 2**29  # of one clip: 2 GiB in float32
_SHAPE_VOTERS = 25


@dataclass(frozen=True)
class ArraySource:
    """Arrays of (time, dims) or (time, bands, channels), from `memory` or else the items' files."""

    recorded: Provenance
    memory: Mapping[str, ArrayLike] | None = None

    def provenance(self) -> Provenance:
        return self.recorded

    def fingerprint(self, item: Item) -> str:
        if self.memory is None:
            return file_fingerprint(item.file)
        frames = _frames(item, self.memory)
        digest = hashlib.sha256(f"{frames.dtype.str}{frames.shape}".encode())
        digest.update(np.ascontiguousarray(frames).data)
        return digest.hexdigest()[:FINGERPRINT_DIGITS]

    def expected_steps(self, item: Item) -> int:
        return len(_frames(item, self.memory))

    def encode(self, items: Sequence[Item]) -> Iterator[Outcome]:
        return map_ahead(self._load, items, ahead=4, threads=2)

    def _load(self, item: Item) -> Outcome:
        try:
            fingerprint = self.fingerprint(item)
            with np.errstate(over="ignore"):  # storing refuses what became infinite
                frames = np.array(_frames(item, self.memory), np.float32, order="C")
        except ClipError as error:
            return Outcome(item.path, None, str(error))
        return Outcome(item.path, Encoded(item.path, fingerprint, 0, 0, frames))


def usual_shape(items: Sequence[Item], memory: Mapping[str, ArrayLike] | None) -> tuple[int, int]:
    """The (bands, channels) of most of the first arrays, so that one odd array sets nothing."""
    shapes: Counter[tuple[int, int]] = Counter()
    for item in items:
        with suppress(ClipError):
            _, bands, channels = _frames(item, memory).shape
            shapes[bands, channels] += 1
        if shapes.total() == _SHAPE_VOTERS:
            break
    if not shapes:
        try:
            _frames(items[0], memory)
        except ClipError as error:
            raise AsdpoolError(f"no array can be imported; {items[0].path}: {error}") from error
    return shapes.most_common(1)[0][0]


def _frames(item: Item, memory: Mapping[str, ArrayLike] | None) -> NDArray[Any]:
    try:
        array = _map_file(item.file) if memory is None else np.asarray(memory[item.path])
    except (ValueError, OSError, OverflowError, SyntaxError, TokenError) as error:
        raise ClipError(f"it is not a whole array of numbers ({error})") from error
    if array.dtype.kind not in "fiu":
        raise ClipError(f"it holds {array.dtype}, not real numbers")
    if array.ndim not in (2, 3) or not array.size:
        raise ClipError(f"its shape is {array.shape}, not (time, dims) or (time, bands, channels)")
    if array.size > MAX_VALUES:
        raise ClipError(f"it has {array.size} values, and the limit for one clip is {MAX_VALUES}")
    return array if array.ndim == 3 else array[:, None, :]


def _map_file(file: Path) -> NDArray[Any]:
    """Mapping reads the header alone, checks the length, and cannot unpickle anything."""
    if not file.is_file():
        raise OSError("no such file")
    return np.asarray(np.lib.format.open_memmap(file, mode="r"))
