"""What Zarr and HDF5 caches have in common.

Everything but the frames is stored twice: natively, where plain zarr or h5py finds it, and as a
spare JSON file under ``log/``. A record counts from the moment its native copy is in place.
Each layer after the first is a whole cache of the same kind under ``layers/``.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from asdpool.common.errors import AsdpoolError
from asdpool.storage.containers.objects import LOG, Objects
from asdpool.storage.model import MAX_HEADER_BYTES, DamagedCacheError, Frames, Provenance
from asdpool.storage.records import RECORD_NAME, TOKEN, Header, UnreadableError, decode_header

HEADER_KEY = f"{LOG}/header.json"
LOCK_KEY = f"{LOG}/lock"
CLAIM_KEY = f"{LOG}/claim.json"
LAYERS = "layers"
TEMPORARY = re.compile(rf"{TOKEN}\.tmp")

_BEFORE_HEADER = re.compile(rf"lock|\.filelock-.*|{TEMPORARY.pattern}")
_LAYER_NAME = re.compile(r"(0|[1-9][0-9]{0,2})(\.h5(\.parts)?)?")
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "lost+found"}


class ForeignError(AsdpoolError):
    """The place holds something that is not a cache."""


@dataclass(frozen=True)
class Names:
    """The record names in each place. `begun` includes parts that were never finished."""

    begun: frozenset[str]
    spare: frozenset[str]
    indexed: frozenset[str]


@dataclass(frozen=True)
class NativeRecord:
    """A record as Zarr or HDF5 stores it. Only a commit has `lengths`."""

    name: str
    text: bytes
    provenance: Provenance
    lengths: list[int]

    @property
    def shape(self) -> tuple[int, int, int]:
        return sum(self.lengths), self.provenance.bands, self.provenance.channels

    @property
    def frames_bytes(self) -> int:
        return sum(self.lengths) * self.provenance.frame_bytes


def spare_key(name: str) -> str:
    return f"{LOG}/{name}.json"


def record_names(files: Iterable[str], suffix: str = "") -> frozenset[str]:
    """The well-formed record names among `files`. Nothing else is ever opened."""
    stems = (file.removesuffix(suffix) for file in files if file.endswith(suffix))
    return frozenset(filter(RECORD_NAME.fullmatch, stems))


def layer_numbers(names: Iterable[object]) -> list[int]:
    """The layers that these names stand for, in ascending order."""
    found = (_LAYER_NAME.fullmatch(str(name)) for name in names)
    return sorted({int(match[1]) for match in found if match})


class Container(ABC):
    """Where a cache's header, records and frames lie."""

    kind: Literal["zarr", "hdf5"]
    frames_offset: int  # where the frames start in their file
    root_key: str  # the file with the header's native copy

    def __init__(self, location: str, objects: Objects) -> None:
        self.location = location
        self.objects = objects

    @abstractmethod
    def native_header(self) -> bytes | None:
        """The header's native copy: None if its file is missing, empty if that is unreadable."""

    @abstractmethod
    def structure_damage(self, header: Header) -> list[str]:
        """The keys of the damaged files among those that belong to no record."""

    @abstractmethod
    def prepare(self, header: Header) -> None:
        """Write those files, where they are missing, damaged or out of date."""

    @abstractmethod
    def names(self) -> Names: ...

    @abstractmethod
    def native_key(self, name: str) -> str: ...

    @abstractmethod
    def frames_key(self, name: str) -> str: ...

    @abstractmethod
    def native_record(self, name: str) -> bytes | None:
        """A record's native copy: None if its file is missing, empty if that is unreadable."""

    @abstractmethod
    def is_intact(self, native: NativeRecord) -> bool:
        """Whether all of a record's native copy, but for the frames' values, is as written."""

    @abstractmethod
    def write_native(self, native: NativeRecord, frames: Frames | None) -> None:
        """Store a record and its frames. A commit without frames reads as NaN."""

    @abstractmethod
    def announced_layers(self) -> list[int]:
        """The added layers that the root names."""

    @abstractmethod
    def layer(self, number: int) -> "Container":
        """The place of an added layer."""

    def added_layers(self, header: Header) -> list[int]:
        """The layers beside the header's own. One that is named but missing still counts."""
        if (first := header.provenance.layer) is None:
            return []
        found = layer_numbers([*self.objects.names(LAYERS), *self.announced_layers()])
        return [number for number in found if number != first]

    def layer_location(self, number: int | None) -> str:
        return f"{self.location} (layer {number})"

    def announce(self, name: str) -> None:  # noqa: B027
        """Called once both copies of a new record are in place."""

    def discard(self, name: str) -> None:  # noqa: B027
        """Remove the frames of a part that was never finished."""

    def foreign(self) -> ForeignError:
        return ForeignError(
            f"{self.location} exists and is not an asdpool cache; choose another path"
        )

    def read_header(self) -> Header | None:
        """The header, from whichever copy is intact; None where no cache has been made."""
        copies = [self.native_header(), self.objects.get(HEADER_KEY, MAX_HEADER_BYTES)]
        headers, fault = [], None
        for text in copies:
            try:
                headers += [decode_header(text, self.location)] if text else []
            except UnreadableError as error:
                fault = error
        if len(headers) == 2 and headers[0] != headers[1]:
            raise DamagedCacheError(
                f"{self.location}: {Path(self.root_key).name} belongs to a cache of other "
                "settings than the rest; put the right one back, or delete it and extract again"
            )
        if headers:
            return headers[0]
        if fault and (copies[0] or self.names().spare):
            raise DamagedCacheError(
                f"{self.location}: no copy of the cache's header can be read ({fault}); "
                "restore the cache from a backup or extract to a new one"
            )
        return None

    def is_vacant(self) -> bool:
        """Whether the place holds nothing, or only what a writer leaves before the header."""
        return _SYSTEM_FILES.union([LOG]).issuperset(self.objects.names("")) and all(
            _BEFORE_HEADER.fullmatch(name) for name in self.objects.names(LOG)
        )

    def spare_names(self) -> frozenset[str]:
        return record_names(self.objects.names(LOG), ".json")

    def has_record(self, name: str) -> bool:
        return self.native_record(name) is not None
