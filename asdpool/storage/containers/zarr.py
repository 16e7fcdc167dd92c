"""A cache as a Zarr v3 hierarchy, with one node under ``parts/`` for each record.

A part is an array of one uncompressed shard whose chunks lie in order. So plain zarr fetches it
chunk by chunk, while any clip is one range of bytes, which needs no zarr to read.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from asdpool.storage.containers.base import LAYERS, Container, Names, NativeRecord, layer_numbers
from asdpool.storage.containers.objects import LOG, Objects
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


@dataclass
class ZarrContainer(Container):
    location: str
    objects: Objects
    kind = "zarr"
    frames_offset = 0
    root_key = "zarr.json"

    def _node(self, key: str) -> dict[str, Any]:
        """A node's metadata: empty if its file is missing, no attributes if that is unreadable."""
        if (text := self.objects.get(key, _METADATA_BYTES)) is None:
            return {}
        try:
            node = dict(json.loads(text))
            return node | {"attributes": dict(node["attributes"])}
        except (ValueError, KeyError, TypeError, RecursionError):
            return {"attributes": {}}

    def native_header(self) -> bytes | None:
        if (attributes := self._node(self.root_key).get("attributes")) is None:
            return None
        if attributes.get("format") != FORMAT:
            return b""
        version = attributes.get("version")
        if version != VERSION and not (version == LAYERED_VERSION and LAYERS in attributes):
            check_version(version, self.location)
            return b""
        return str(attributes.get("header")).encode(errors="replace")

    def structure_damage(self, header: Header) -> dict[str, bytes]:
        """The metadata files that are not as they should be, with their right content."""
        layers = self.added_layers(header)
        nodes = _FIXED_NODES | ({f"{LAYERS}/zarr.json": _group()} if layers else {})
        wrong = {
            key: text for key, text in nodes.items() if self.objects.get(key, len(text)) != text
        }
        version = {"version": LAYERED_VERSION, LAYERS: layers} if layers else {"version": VERSION}
        required = {"format": FORMAT, **version, "header": header.text.decode()}
        # Users may add attributes to the root, or consolidate the metadata there.
        root = self._node(self.root_key)
        text = _group(**root.get("attributes", {}) | required)
        if root != root | json.loads(text):
            wrong[self.root_key] = text
        return wrong

    def prepare(self, header: Header) -> None:
        # Jobs that add layers at once overwrite each other's root, so each looks again afterwards.
        for _ in range(_ROOT_ATTEMPTS):
            if not (wrong := self.structure_damage(header)):
                return
            for key, text in wrong.items():
                self.objects.put(key, [text])

    def announced_layers(self) -> list[int]:
        listed = self._node(self.root_key).get("attributes", {}).get(LAYERS)
        return layer_numbers(listed if isinstance(listed, list) else ())

    def layer(self, number: int) -> "ZarrContainer":
        return ZarrContainer(self.layer_location(number), self.objects.below(f"{LAYERS}/{number}"))

    def names(self) -> Names:
        return Names(self.records_in("parts", ""), self.records_in(LOG, ".json"))

    def native_key(self, name: str) -> str:
        return f"parts/{name}/zarr.json"

    def frames_key(self, name: str) -> str:
        return f"parts/{name}/c.0.0.0"

    def native_record(self, name: str) -> bytes | None:
        if (attributes := self._node(self.native_key(name)).get("attributes")) is None:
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

    def write_native(self, native: NativeRecord, frames: Iterable[Frames] | None) -> None:
        if frames is not None:
            pieces = [*(piece.data for piece in frames), _shard_tail(native)]
            self.objects.put(self.frames_key(native.name), pieces)
        elif native.lengths:
            self.objects.delete(self.frames_key(native.name))
        self.objects.put(self.native_key(native.name), [_metadata(native)])
