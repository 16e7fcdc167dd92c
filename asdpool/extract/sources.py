"""The interface that recordings and imported arrays share as sources of frames."""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol

from asdpool.common.errors import ClipError
from asdpool.storage import Encoded, Provenance
from asdpool.storage.model import Frames

FINGERPRINT_DIGITS = 32
_READ_BYTES = 1 << 18
_READ_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)

Layer = int | None  # None where the frames come from no layer


class Item(NamedTuple):
    """A clip's path in the data set, and the file that holds it."""

    path: str
    file_name: str

    @property
    def file(self) -> Path:
        return Path(self.file_name)


@dataclass(frozen=True, slots=True)
class Outcome:
    """A clip's frames with any `note` about them, or no frames with the reason in `note`.

    Of several layers, `encoded` has the first one's frames and `further` the others'.
    """

    path: str
    encoded: Encoded | None
    note: str | None = None
    further: Sequence[Frames] = ()


class Source(Protocol):
    """Turns items into frames. It is sent to Dask workers, so it holds settings, not models."""

    def provenance(self) -> Provenance:
        """What the cache records about the frames."""

    def fingerprint(self, item: Item) -> str:
        """A hash of the item's content. Raises `ClipError` if it cannot be read."""

    def expected_steps(self, item: Item) -> int:
        """About how many frames the item gives, from its header. Raises `ClipError` if bad."""

    def encode(self, items: Sequence[Item], layers: Sequence[Layer]) -> Iterator[Outcome]:
        """One outcome for each item, in any order, made in bounded memory."""


def file_fingerprint(file: str) -> str:
    """The leading 128 bits of the SHA-256 of a file's bytes.

    Sizes and dates are never trusted instead: copies change them, and edits can keep them.
    """
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise ClipError("it is not a regular file")
        # For a small file, a file object and `hashlib.file_digest` cost more than the hash.
        digest, descriptor = hashlib.sha256(), os.open(file, _READ_FLAGS)
        try:
            block = os.read(descriptor, min(status.st_size + 1, _READ_BYTES))
            digest.update(block)
            if not len(block) == status.st_size < _READ_BYTES:  # else that was all of it
                while block := os.read(descriptor, _READ_BYTES):
                    digest.update(block)
        finally:
            os.close(descriptor)
        return digest.hexdigest()[:FINGERPRINT_DIGITS]
    except OSError as error:
        raise ClipError(f"it cannot be read: {error.strerror}") from error
