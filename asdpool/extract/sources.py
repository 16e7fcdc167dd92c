"""The interface that recordings and imported arrays share as sources of frames."""

import hashlib
import os
import stat
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Literal, NamedTuple, Protocol

from asdpool.common.errors import ClipError
from asdpool.storage import Encoded, Provenance

HASH_DIGITS = 32
_READ_BYTES = 1 << 18

Layer = int | None  # None where the frames come from no layer
Stage = Literal["decoding", "the model", "the disk"]


class Item(NamedTuple):
    """A clip's path in the data set, and the file that holds it."""

    path: str
    file_name: str


class Outcome(NamedTuple):
    """A clip's frames in each layer with any `note` about them, or none with the reason."""

    path: str
    layers: Sequence[Encoded]
    note: str | None = None


class Stopwatch:
    """How long each stage's threads worked, on average. The busiest stage holds the others back."""

    def __init__(self) -> None:
        self.seconds, self._lock = defaultdict[str, float](float), threading.Lock()

    @contextmanager
    def stage(self, name: Stage, threads: int = 1) -> Iterator[None]:
        started = time.perf_counter()
        yield
        with self._lock:
            self.seconds[name] += (time.perf_counter() - started) / threads


class Source(Protocol):
    """Turns items into frames. It is sent to Dask workers, so it holds settings, not models."""

    def provenance(self) -> Provenance:
        """What the cache records about the frames."""

    def fingerprint(self, item: Item) -> str:
        """A hash of the item's content. Raises `ClipError` if it cannot be read."""

    def expected_steps(self, item: Item) -> int:
        """About how many frames the item gives, from its header. Raises `ClipError` if bad."""

    def encode(
        self, items: Sequence[Item], layers: Sequence[Layer], watch: Stopwatch
    ) -> Iterator[Outcome]:
        """One outcome for each item, in any order, made in bounded memory."""


def file_fingerprint(file: str) -> str:
    """The leading 128 bits of the SHA-256 of a file's bytes.

    Sizes and dates are never trusted instead: copies change them, and edits can keep them.
    """
    try:
        status = os.stat(file)
        if not stat.S_ISREG(status.st_mode):
            raise ClipError("it is not a regular file")
        # For a small file, the buffer of `hashlib.file_digest` costs more than the hash.
        digest = hashlib.sha256()
        with open(file, "rb", buffering=0) as stream:
            while block := stream.read(min(status.st_size + 1, _READ_BYTES)):
                digest.update(block)
        return digest.hexdigest()[:HASH_DIGITS]
    except OSError as error:
        raise ClipError(f"it cannot be read: {error.strerror}") from error
