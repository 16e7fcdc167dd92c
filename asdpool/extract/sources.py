"""What a cache is filled from. Recordings and ready-made arrays both come through this."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from asdpool.common.errors import ClipError
from asdpool.storage import Encoded, Provenance
from asdpool.storage.model import Frames

FINGERPRINT_DIGITS = 32

Layer = int | None  # None where the frames come from no layer


@dataclass(frozen=True, slots=True)
class Item:
    """A clip's path in the data set, and the file that holds it."""

    path: str
    file: Path


@dataclass(frozen=True, slots=True)
class Outcome:
    """A clip's frames, or none. `note` is the reason for none, or else a note.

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


def file_fingerprint(file: Path) -> str:
    """The leading 128 bits of the SHA-256 of a file's bytes.

    Sizes and dates are never trusted instead: copies change them, and edits can keep them.
    """
    try:
        if file.exists() and not file.is_file():
            raise ClipError("it is not a regular file")
        with file.open("rb", buffering=0) as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()[:FINGERPRINT_DIGITS]
    except OSError as error:
        raise ClipError(f"it cannot be read: {error.strerror}") from error
