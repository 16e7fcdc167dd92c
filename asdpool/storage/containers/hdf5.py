"""A cache as an HDF5 index of external links to one immutable HDF5 file for each record.

Files are built in memory and then written whole, because HDF5 survives neither a kill nor a full
disk. They are parsed from Python file objects, which takes no lock, and no link is ever followed.
"""

import io
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.storage import records
from asdpool.storage.containers import base
from asdpool.storage.containers.base import LAYERS, Container, ForeignError, Names, NativeRecord
from asdpool.storage.containers.objects import LOG, Folder
from asdpool.storage.model import MAX_RECORD_BYTES, Frames
from asdpool.storage.records import FORMAT, LAYERED_VERSION, RECORD_NAME, VERSION, Header

MAX_INDEX_BYTES = 256 << 20
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LIBVER = ("v108", "v110")  # from 1.8 on, the file format has a checksum on all metadata
_ROOT_ATTRIBUTES = ("format", "version", "header")
# What h5py raises for a file that it cannot make sense of.
_MALFORMED = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)


class Hdf5Container(Container):
    kind = "hdf5"
    frames_offset = 4096

    def __init__(self, location: str, path: Path) -> None:
        self._index = path
        self._folder = Path(f"{path}.parts")
        self._image = io.BytesIO()  # the index as a writer last stored it
        self.root_key = f"../{path.name}"
        self.location, self.objects = location, Folder(self._folder)

    def _index_bytes(self) -> bytes | None:
        return Folder(self._index.parent).get(self._index.name, MAX_INDEX_BYTES)

    def native_header(self) -> bytes | None:
        if (content := self._index_bytes()) is None:
            return None
        try:
            with h5py.File(io.BytesIO(content), "r") as index:
                name, version, text = (_attribute(index, key) for key in _ROOT_ATTRIBUTES)
                if version == LAYERED_VERSION and index.id.links.exists(LAYERS.encode()):
                    version = VERSION
        except _MALFORMED:
            # A writer replaces a damaged index, so no other file may pass for one.
            was_index = (
                _SIGNATURE.startswith(content[:8].rstrip(b"\0")) or FORMAT.encode() in content
            )
            if was_index and self._index.is_file() and self._index.stat().st_size == len(content):
                return b""
            raise self.foreign() from None
        if name != FORMAT.encode():
            raise self.foreign()
        records.check_version(version, self.location)
        return text if isinstance(text, bytes) and version == VERSION else b""

    def foreign(self, place: object = None) -> ForeignError:
        return super().foreign(place if os.path.lexists(self._index) else self._folder)

    def read_header(self) -> Header | None:
        header = super().read_header()
        if header and not self._folder.is_dir():
            raise AsdpoolError(
                f"{self.location}: its parts are missing; keep the folder {self._folder.name} "
                "beside it, or delete the file to start again"
            )
        return header

    def _links(self) -> dict[str, str] | None:
        """The file that each link of the index names; None if the index cannot be read."""
        try:
            with h5py.File(io.BytesIO(self._index_bytes() or b""), "r") as index:
                keys = ["parts", LAYERS] if index.id.links.exists(LAYERS.encode()) else ["parts"]
                return {
                    f"{key}/{name}": os.fsdecode(group.id.links.get_val(name.encode())[0])
                    for key, group in ((key, _member(index, key, h5py.Group)) for key in keys)
                    for name in group
                }
        except (*_MALFORMED, AttributeError):
            return None

    def _linked(self, group: str) -> list[str]:
        return [key.partition("/")[2] for key in self._links() or () if key.startswith(group)]

    def _part_links(self, names: Iterable[str]) -> dict[str, str]:
        return {f"parts/{name}": f"{self._folder.name}/{name}.h5" for name in names}

    def structure_damage(self, header: Header) -> list[str]:
        intact = self.native_header() == header.text and self._links() is not None
        whole = self.announced_layers() == self.added_layers(header)
        return [] if intact and whole else [self.root_key]

    def announced_layers(self) -> list[int]:
        return base.layer_numbers(self._linked(LAYERS))

    def layer(self, number: int) -> "Hdf5Container":
        return Hdf5Container(self.layer_location(number), self._folder / LAYERS / f"{number}.h5")

    def prepare(self, header: Header) -> None:
        layers = [f"{LAYERS}/{number}" for number in self.added_layers(header)]
        # A link whose part is gone stays: it may be the last sign that a record was lost.
        links = self._part_links(sorted(frozenset.union(*self.names())))
        links |= {layer: f"{self._folder.name}/{layer}.h5" for layer in layers}
        self._image = io.BytesIO(self._index_bytes() or b"")
        if self.native_header() != header.text or self._links() != links:
            self._image, version = io.BytesIO(), LAYERED_VERSION if layers else VERSION
            with h5py.File(self._image, "w", libver=_LIBVER) as index:
                values = np.bytes_(FORMAT), version, np.bytes_(header.text)
                index.attrs.update(zip(_ROOT_ATTRIBUTES, values, strict=True))
                index.create_group("parts")
            self._add_links(links)

    def announce(self, name: str) -> None:
        self._add_links(self._part_links([name]))

    def _add_links(self, links: Mapping[str, str]) -> None:
        with h5py.File(self._image, "r+", libver=_LIBVER) as index:
            for key, file in links.items():
                index[key] = h5py.ExternalLink(file, "/")
        self.objects.put(self.root_key, [self._image.getvalue()])

    def names(self) -> Names:
        indexed = filter(RECORD_NAME.fullmatch, self._linked("parts"))
        return Names(self.records_in("", ".h5"), self.records_in(LOG, ".json").union(indexed))

    def native_key(self, name: str) -> str:
        return f"{name}.h5"

    frames_key = native_key

    def _parse(self, name: str) -> tuple[bytes, tuple[Any, ...] | None] | None:
        """A part's record, and the shape and type of its frames."""
        key = self.native_key(name)
        if self.objects.get(key, 0) is None:  # also raises if the file may not be read
            return None
        try:
            if not (self._folder / key).is_file():
                return b"", None
            with (self._folder / key).open("rb") as file, h5py.File(file, "r") as part:
                record = _member(part, "record", h5py.Dataset)
                offset, size = record.id.get_offset(), record.id.get_storage_size()
                frames = _member(part, "frames", h5py.Dataset) if "frames" in part else None
                layout = None if frames is None else (frames.shape, frames.dtype)
                if offset is None or size > min(MAX_RECORD_BYTES, os.fstat(file.fileno()).st_size):
                    return b"", None
                file.seek(offset)
                return file.read(size), layout
        except _MALFORMED:
            return b"", None

    def native_record(self, name: str) -> bytes | None:
        return None if (found := self._parse(name)) is None else found[0]

    def is_intact(self, native: NativeRecord) -> bool:
        layout = (native.shape, native.provenance.stored_dtype) if native.lengths else None
        return self._parse(native.name) == (native.text, layout)

    def write_native(self, native: NativeRecord, frames: Iterable[Frames] | None) -> None:
        image, data = io.BytesIO(), None if frames is None else np.concatenate([*frames])
        # Metadata and data get separate pages, so the frames start where the second page does.
        paged = {"fs_strategy": "page", "fs_page_size": self.frames_offset}
        with h5py.File(image, "w", libver=_LIBVER, **paged) as part:
            if native.lengths:
                dtype = native.provenance.stored_dtype
                fill = dtype.type("nan") if frames is None else None
                array = part.create_dataset("frames", native.shape, dtype, data, fillvalue=fill)
                if frames is not None and array.id.get_offset() != self.frames_offset:
                    raise AsdpoolError(
                        f"{self.location}: HDF5 {h5py.version.hdf5_version} lays files out in an "
                        "unknown way; use a Zarr cache"
                    )
            part["record"] = np.frombuffer(native.text, np.uint8)
        content = image.getbuffer()
        rest_of_page = bytes(-len(content) % self.frames_offset)  # BytesIO won't grow by truncate()
        self.objects.put(self.native_key(native.name), [content, rest_of_page])


def _attribute(node: Any, name: str) -> Any:
    """A scalar attribute as bytes or a number; None if there is no such thing."""
    if name not in node.attrs or node.attrs.get_id(name).shape != ():
        return None
    value = node.attrs[name]
    return value.item() if isinstance(value, np.generic) else value


def _member(group: Any, name: str, kind: Any) -> Any:
    """A group or dataset that lies in the file itself."""
    is_link = not isinstance(group.get(name, getlink=True), h5py.HardLink)
    if is_link or not isinstance(group[name], kind):
        raise KeyError(name)
    return group[name]
