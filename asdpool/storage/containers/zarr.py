"""A cache as a Zarr v3 hierarchy, with one node under ``parts/`` for each record.

A part is an array of one uncompressed shard whose chunks lie in order. So plain zarr fetches it
chunk by chunk, while any clip is one range of bytes, which needs no zarr to read.
"""

import json
import os
from typing import Any

import numpy as np

from asdpool.storage.containers.base import (
    LAYERS,
    Container,
    Names,
    NativeRecord,
    layer_numbers,
    record_names,
)
from asdpool.storage.containers.objects import LOG, Folder
from asdpool.storage.model import MAX_RECORD_BYTES, Frames
from asdpool.storage.records import FORMAT, LAYERED_VERSION, VERSION, Header, check_version

CHUNK_BYTES = 1 << 20
_METADATA_BYTES = 2 * MAX_RECORD_BYTES + 4096  # escaping at most doubles a record
_ROOT_ATTEMPTS = 8
_RAW = {"name": "bytes", "configuration": {"endian": "little"}}


def _group(**attributes: Any) -> bytes:
    return json.dumps({"zarr_format": 3, "node_type": "group", "attributes": attributes}).encode()


def _array(
    shape: list[int], grid: list[int], dtype: str, codec: dict[str, Any], **attributes: Any
) -> bytes:
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": grid}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": "NaN",
        "codecs": [codec],
        "attributes": attributes,
    }
    return json.dumps(metadata).encode()


# Zarr does not look inside an array, so it walks past the spare copies without a warning.
_FIXED_NODES = {
    "parts/zarr.json": _group(),
    f"{LOG}/zarr.json": _array([0], [1], "float32", _RAW),
}


def _chunking(native: NativeRecord) -> tuple[int, int]:
    """The number of chunks and the frames in each: one clip a chunk if all are of one length."""
    if len(set(native.lengths)) == 1:
        return len(native.lengths), native.lengths[0]
    total = native.shape[0]
    rows = -(-total // -(-native.frames_bytes // CHUNK_BYTES))
    return -(-total // rows), rows


def _metadata(native: NativeRecord) -> bytes:
    record = native.text.decode()
    if not native.lengths:
        return _group(record=record)
    count, rows = _chunking(native)
    total, *frame = native.shape
    layout = {"chunk_shape": [rows, *frame], "codecs": [_RAW], "index_codecs": [_RAW]}
    codec = {"name": "sharding_indexed", "configuration": {**layout, "index_location": "end"}}
    dtype = native.provenance.dtype
    return _array([total, *frame], [count * rows, *frame], dtype, codec, record=record)


def _shard_tail(native: NativeRecord) -> bytes:
    """What follows the frames: zeros up to a whole chunk, then each chunk's offset and length."""
    count, rows = _chunking(native)
    size = rows * native.provenance.frame_bytes
    index = np.full((count, 2), size, "<u8")
    index[:, 0] *= np.arange(count, dtype="<u8")
    return bytes(count * size - native.frames_bytes) + index.tobytes()


class ZarrContainer(Container):
    kind = "zarr"
    frames_offset = 0
    root_key = "zarr.json"

    def _attributes(self, key: str) -> dict[str, Any] | None:
        text = self.objects.get(key, _METADATA_BYTES)
        if text is None:
            return None
        try:
            return dict(json.loads(text)["attributes"])
        except (ValueError, KeyError, TypeError, RecursionError):
            return {}

    def native_header(self) -> bytes | None:
        attributes = self._attributes(self.root_key)
        if attributes is None:
            return None
        if attributes.get("format") != FORMAT:
            return b""
        version = attributes.get("version")
        if version != VERSION and not (version == LAYERED_VERSION and LAYERS in attributes):
            check_version(version, self.location)
            return b""
        return str(attributes.get("header")).encode(errors="replace")

    def is_vacant(self) -> bool:
        if isinstance(self.objects, Folder):
            root = self.objects.root
            if any(os.path.lexists(path) and not path.is_dir() for path in (root, root / LOG)):
                return False
        return super().is_vacant()

    def _structure(self, header: Header) -> dict[str, bytes]:
        """The metadata files that are not as they should be, with their right content."""
        layers = self.added_layers(header)
        nodes = _FIXED_NODES | ({f"{LAYERS}/zarr.json": _group()} if layers else {})
        wrong = {
            key: text for key, text in nodes.items() if self.objects.get(key, len(text)) != text
        }
        required: dict[str, Any] = {
            "format": FORMAT,
            "version": VERSION,
            "header": header.text.decode(),
        }
        if layers:
            required |= {"version": LAYERED_VERSION, LAYERS: layers}
        # Users may add attributes to the root, or consolidate the metadata there.
        root = self.objects.get(self.root_key, _METADATA_BYTES) or b""
        if self.native_header() != header.text or not _is_group(root):
            wrong[self.root_key] = _group(**required)
        elif (found := json.loads(root)["attributes"]) != found | required:
            wrong[self.root_key] = _group(**found | required)
        return wrong

    def structure_damage(self, header: Header) -> list[str]:
        return list(self._structure(header))

    def prepare(self, header: Header) -> None:
        # Jobs that add layers at once overwrite each other's root, so each looks again afterwards.
        for _ in range(_ROOT_ATTEMPTS):
            if not (wrong := self._structure(header)):
                return
            for key, text in wrong.items():
                self.objects.put(key, [text])

    def announced_layers(self) -> list[int]:
        listed = (self._attributes(self.root_key) or {}).get(LAYERS)
        return layer_numbers(listed if isinstance(listed, list) else ())

    def layer(self, number: int) -> "ZarrContainer":
        return ZarrContainer(self.layer_location(number), self.objects.below(f"{LAYERS}/{number}"))

    def names(self) -> Names:
        return Names(record_names(self.objects.names("parts")), self.spare_names(), frozenset())

    def native_key(self, name: str) -> str:
        return f"parts/{name}/zarr.json"

    def frames_key(self, name: str) -> str:
        return f"parts/{name}/c.0.0.0"

    def native_record(self, name: str) -> bytes | None:
        attributes = self._attributes(self.native_key(name))
        if attributes is None:
            return None
        return str(attributes.get("record", "")).encode(errors="replace")

    def is_intact(self, native: NativeRecord) -> bool:
        metadata = _metadata(native)
        if self.objects.get(self.native_key(native.name), len(metadata)) != metadata:
            return False
        if not native.lengths:
            return True
        tail = _shard_tail(native)
        found = self.objects.read(self.frames_key(native.name), native.frames_bytes, len(tail) + 1)
        return found is None or found.tobytes() == tail

    def write_native(self, native: NativeRecord, frames: Frames | None) -> None:
        if frames is not None:
            self.objects.put(self.frames_key(native.name), [frames.data, _shard_tail(native)])
        elif native.lengths:
            self.objects.delete(self.frames_key(native.name))
        self.objects.put(self.native_key(native.name), [_metadata(native)])

    def discard(self, name: str) -> None:
        self.objects.delete(self.frames_key(name))
        if not self.objects.remote:
            self.objects.delete(f"parts/{name}")


def _is_group(text: bytes) -> bool:
    """Whether metadata that is known to be a JSON object describes a Zarr v3 group."""
    metadata = json.loads(text or b"{}")
    return (metadata.get("zarr_format"), metadata.get("node_type")) == (3, "group")
