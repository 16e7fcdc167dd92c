"""What Zarr and HDF5 caches have in common.

Everything but the frames is stored twice: natively, where plain zarr or h5py finds it, and as a
spare JSON file under ``log/``. A record counts from the moment its native copy is in place.
Each layer after the first is a whole cache of the same kind under ``layers/``.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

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


class Names(NamedTuple):
    """The records that were `begun`, and those that a spare copy or a link shows `finished`."""

    begun: frozenset[str]
    finished: frozenset[str]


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


def layer_numbers(names: Iterable[object]) -> list[int]:
    """The layers that these names stand for, in ascending order."""
    found = (_LAYER_NAME.fullmatch(str(name)) for name in names)
    return sorted({int(match[1]) for match in found if match})


class Container(Protocol):
    """Where a cache's header, records and frames lie."""

    location: str
    objects: Objects
    kind: Literal["zarr", "hdf5"]
    frames_offset: int  # where the frames start in their file
    root_key: str  # the file with the header's native copy

    def native_header(self) -> bytes | None:
        """The header's native copy: None if its file is missing, empty if that is unreadable."""

    def structure_damage(self, header: Header) -> Iterable[str]:
        """The keys of the damaged files among those that belong to no record."""

    def prepare(self, header: Header) -> None:
        """Write those files, where they are missing, damaged or out of date."""

    def names(self) -> Names: ...

    def native_key(self, name: str) -> str: ...

    def frames_key(self, name: str) -> str: ...

    def native_record(self, name: str) -> bytes | None:
        """A record's native copy: None if its file is missing, empty if that is unreadable."""

    def is_intact(self, native: NativeRecord) -> bool:
        """Whether all of a record's native copy, but for the frames' values, is as written."""

    def write_native(self, native: NativeRecord, frames: Iterable[Frames] | None) -> None:
        """Store a record and its frames, in contiguous pieces. A commit without reads as NaN."""

    def announced_layers(self) -> list[int]:
        """The added layers that the root names."""

    def layer(self, number: int) -> "Container":
        """The place of an added layer."""

    def layers(self, header: Header) -> list[int]:
        """The header's own layer and the added ones. One that is named but missing still counts."""
        if (first := header.provenance.layer) is None:
            return []
        return sorted({first, *layer_numbers(self.objects.names(LAYERS)), *self.announced_layers()})

    def added_layers(self, header: Header) -> list[int]:
        return [number for number in self.layers(header) if number != header.provenance.layer]

    def layer_location(self, number: int | None) -> str:
        return f"{self.location} (layer {number})"

    def announce(self, name: str) -> None:
        """Called once both copies of a new record are in place."""
        return

    def foreign(self, place: object = None) -> ForeignError:
        return ForeignError(
            f"{place or self.location} is not an asdpool cache; move it away or choose another path"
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
        if fault and (copies[0] or self.records_in(LOG, ".json")):
            raise DamagedCacheError(
                f"{self.location}: no copy of the cache's header can be read ({fault}); "
                "restore the cache from a backup or extract to a new one"
            )
        return None

    def is_vacant(self) -> bool:
        """Whether the place holds nothing, or only what a writer leaves before the header."""
        if self.native_header() is not None or {*self.objects.names("")} - {LOG, *_SYSTEM_FILES}:
            return False
        return all(map(_BEFORE_HEADER.fullmatch, self.objects.names(LOG)))

    def records_in(self, folder: str, suffix: str) -> frozenset[str]:
        """The well-formed record names among a folder's files. Nothing else is ever opened."""
        files = (file for file in self.objects.names(folder) if file.endswith(suffix))
        return frozenset(filter(RECORD_NAME.fullmatch, (f.removesuffix(suffix) for f in files)))
