"""A cache as an HDF5 index of external links to one immutable HDF5 file for each record.

Files are built in memory and then written whole, because HDF5 survives neither a kill nor a full
disk. They are parsed from Python file objects, which takes no lock, and no link is ever followed.
"""

import io
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.storage.containers.base import (
    HEADER_KEY,
    LAYERS,
    Container,
    ForeignError,
    Names,
    NativeRecord,
    layer_numbers,
    record_names,
)
from asdpool.storage.containers.objects import LOG, Folder
from asdpool.storage.model import MAX_RECORD_BYTES, Frames
from asdpool.storage.records import FORMAT, LAYERED_VERSION, VERSION, Header, check_version

MAX_INDEX_BYTES = 256 << 20
_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_LIBVER = ("v108", "v110")  # from 1.8 on, the file format has a checksum on all metadata
# What h5py raises for a file that it cannot make sense of.
_MALFORMED = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError)


class Hdf5Container(Container):
    kind = "hdf5"
    frames_offset = 4096

    def __init__(self, location: str, path: Path) -> None:
        self._index = path
        self._folder = Path(f"{path}.parts")
        self._beside = Folder(path.parent)
        self._image = io.BytesIO()  # the index as a writer last stored it
        self.root_key = f"../{path.name}"
        super().__init__(location, Folder(self._folder))

    def _index_bytes(self) -> bytes | None:
        return self._beside.get(self._index.name, MAX_INDEX_BYTES)

    def native_header(self) -> bytes | None:
        content = self._index_bytes()
        if content is None:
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
        check_version(version, self.location)
        return text if isinstance(text, bytes) and version == VERSION else b""

    def foreign(self) -> ForeignError:
        if (self._folder / HEADER_KEY).exists():
            return ForeignError(
                f"{self.location} is not an asdpool cache, though {self._folder.name} belongs to "
                "one; move the file away and extract again, which rebuilds the index"
            )
        if not os.path.lexists(self._index):
            return ForeignError(f"{self._folder} exists and is not from asdpool; use another path")
        return super().foreign()

    def read_header(self) -> Header | None:
        header = super().read_header()
        if header and not self._folder.is_dir():
            raise AsdpoolError(
                f"{self.location}: its parts are missing; keep the folder {self._folder.name} "
                "beside it, or delete the file to start again"
            )
        return header

    def is_vacant(self) -> bool:
        folders = (self._folder, self._folder / LOG)
        blocked = any(os.path.lexists(path) and not path.is_dir() for path in folders)
        return not blocked and not os.path.lexists(self._index) and super().is_vacant()

    def _links(self, content: bytes | None, group: str = "parts") -> dict[str, bytes] | None:
        """The file that each link of a group names; None if the index cannot be read."""
        try:
            with h5py.File(io.BytesIO(content or b""), "r") as index:
                parts = _member(index, group, h5py.Group)
                return {name: parts.id.links.get_val(name.encode())[0] for name in parts}
        except (*_MALFORMED, AttributeError):
            return None

    def _link_target(self, name: str) -> str:
        return f"{self._folder.name}/{self.native_key(name)}"

    def structure_damage(self, header: Header) -> list[str]:
        intact = self.native_header() == header.text
        readable = self._links(self._index_bytes()) is not None
        whole = self.announced_layers() == self.added_layers(header)
        return [] if intact and readable and whole else [self.root_key]

    def announced_layers(self) -> list[int]:
        return layer_numbers(self._links(self._index_bytes(), LAYERS) or ())

    def layer(self, number: int) -> "Hdf5Container":
        return Hdf5Container(self.layer_location(number), self._folder / LAYERS / f"{number}.h5")

    def prepare(self, header: Header) -> None:
        content, names = self._index_bytes(), self.names()
        # A link whose part is gone stays: it may be the last sign that a record was lost.
        wanted = sorted(names.begun | names.spare | names.indexed)
        links = {name: os.fsencode(self._link_target(name)) for name in wanted}
        layers = {
            str(number): os.fsencode(f"{self._folder.name}/{LAYERS}/{number}.h5")
            for number in self.added_layers(header)
        }
        found = self._links(content), self._links(content, LAYERS) or {}
        if content and self.native_header() == header.text and found == (links, layers):
            self._image = io.BytesIO(content)
            return
        self._image = io.BytesIO()
        with h5py.File(self._image, "w", libver=_LIBVER) as index:
            values = (
                np.bytes_(FORMAT),
                LAYERED_VERSION if layers else VERSION,
                np.bytes_(header.text),
            )
            index.attrs.update(zip(_ROOT_ATTRIBUTES, values, strict=True))
            index.create_group("parts")
            for number, target in layers.items():
                index[f"{LAYERS}/{number}"] = h5py.ExternalLink(os.fsdecode(target), "/")
        self._add_links(wanted)

    def announce(self, name: str) -> None:
        self._add_links([name])

    def _add_links(self, names: list[str]) -> None:
        with h5py.File(self._image, "r+", libver=_LIBVER) as index:
            parts = index["parts"]
            for name in names:
                parts[name] = h5py.ExternalLink(self._link_target(name), "/")
        self.objects.put(self.root_key, [self._image.getvalue()])

    def names(self) -> Names:
        indexed = record_names(self._links(self._index_bytes()) or ())
        return Names(record_names(self.objects.names(""), ".h5"), self.spare_names(), indexed)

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
        found = self._parse(name)
        return None if found is None else found[0]

    def is_intact(self, native: NativeRecord) -> bool:
        layout = (native.shape, native.provenance.stored_dtype) if native.lengths else None
        return self._parse(native.name) == (native.text, layout)

    def write_native(self, native: NativeRecord, frames: Frames | None) -> None:
        image = io.BytesIO()
        # Metadata and data get separate pages, so the frames start where the second page does.
        paged = {"fs_strategy": "page", "fs_page_size": self.frames_offset}
        with h5py.File(image, "w", libver=_LIBVER, **paged) as part:
            if native.lengths:
                dtype = native.provenance.stored_dtype
                fill = dtype.type("nan") if frames is None else None
                array = part.create_dataset("frames", native.shape, dtype, frames, fillvalue=fill)
                if frames is not None and array.id.get_offset() != self.frames_offset:
                    raise AsdpoolError(
                        f"{self.location}: HDF5 {h5py.version.hdf5_version} lays files out in an "
                        "unknown way; use a Zarr cache"
                    )
            part["record"] = np.frombuffer(native.text, np.uint8)
        content = image.getbuffer()
        rest_of_page = bytes(-len(content) % self.frames_offset)  # BytesIO won't grow by truncate()
        self.objects.put(self.native_key(native.name), [content, rest_of_page])


_ROOT_ATTRIBUTES = ("format", "version", "header")


def _attribute(node: Any, name: str) -> Any:
    """A scalar attribute as bytes or a number; None if there is no such thing."""
    if name not in node.attrs or node.attrs.get_id(name).shape != ():
        return None
    value = node.attrs[name]
    return value.item() if isinstance(value, np.generic) else value


def _member(group: Any, name: str, kind: Any) -> Any:
    """A group or dataset that lies in the file itself."""
    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise KeyError(name)
    member = group[name]
    if not isinstance(member, kind):
        raise KeyError(name)
    return member
