"""The header and the records of format version 1, and their checksummed JSON text."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict, dataclass, field
from itertools import accumulate, pairwise
from typing import Any, get_args

import xxhash

from asdpool.common.clips import Columns, Domain, Label, Part, Split
from asdpool.common.errors import AsdpoolError
from asdpool.storage.model import MAX_CLIP_BYTES, MAX_PART_BYTES, Provenance

FORMAT = "asdpool-cache"
VERSION = 1
LAYERED_VERSION = 2  # of a root that has added layers; each layer is of version 1

# A logical clock, then a token: x from the holder of the lock or s from any other writer, and a
# random number. Only names of this form ever become file names.
TOKEN = r"[sx][0-9a-f]{16}"
RECORD_NAME = re.compile(rf"[0-9]{{10}}-{TOKEN}")
MAX_CLOCK = 10**10 - 1

_ENVELOPE = b'{"checksum":"%s","body":%s}'
_DIGITS = slice(13, 29)
_BODY = slice(38, -1)
_WORTH_THE_GIL = 1 << 14  # bytes; fewer are hashed sooner than another thread wakes

_ENTRY_COLUMNS: dict[str, Collection[str] | None] = {
    "path": None,
    "machine": None,
    "section": None,
    "split": get_args(Split),
    "domain": get_args(Domain),
    "label": get_args(Label),
    "part": get_args(Part),
}


class UnreadableError(AsdpoolError):
    """A text is not an intact header or record. The message says what is wrong with it."""


def checksum(data: Any) -> str:
    """XXH3-64 of a contiguous buffer, which is neither copied nor hashed under the GIL."""
    state = xxhash.xxh3_64()
    state.update(data)  # the one-shot functions keep the GIL in xxhash 3
    return state.hexdigest()


def checksums(data: memoryview, sizes: Sequence[int]) -> list[str]:
    """The `checksum` of each of the pieces that follow each other in `data`."""
    of: Callable[[Any], str] = xxhash.xxh3_64_hexdigest if max(sizes) < _WORTH_THE_GIL else checksum
    return [of(data[start:end]) for start, end in pairwise(accumulate(sizes, initial=0))]


def clock_of(name: str) -> int:
    return int(name[:10])


@dataclass(frozen=True)
class Header:
    provenance: Provenance
    text: bytes

    @property
    def identity(self) -> str:
        """Every record repeats this, so none can pass in a cache of other settings."""
        return self.text[_DIGITS].decode()


@dataclass(frozen=True)
class Listing:
    """Which clips exist, and their labels.

    A job of an array adds `stamps`, one for each shard's files, and the fingerprints that are
    `expected` of clips which it found changed. Frames with another fingerprint do not count.
    """

    columns: Columns
    edition: int | None
    shards: int | None
    converting: bool
    stamps: list[str] = field(default_factory=list)
    expected: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Commit:
    """The clip table of one part. The clips' frames follow each other in this order."""

    path: list[str]
    fingerprint: list[str]
    sample_rate: list[int]
    audio_channels: list[int]
    n_frames: list[int]
    checksum: list[str]


@dataclass(frozen=True)
class Drop:
    """These clips' frames no longer count."""

    path: list[str]
    reason: list[str | None]


@dataclass(frozen=True)
class Lost:
    """Stands where both copies of a record were lost. What it overruled is unknown."""


Record = Listing | Commit | Drop | Lost


def encode_header(provenance: Provenance) -> Header:
    body = {"format": FORMAT, "version": VERSION, "provenance": asdict(provenance)}
    return Header(provenance, _seal(body))


def decode_header(text: bytes, location: str) -> Header:
    body = _unseal(text)
    check_version(body.get("version"), location)
    try:
        if (body["format"], body["version"]) != (FORMAT, VERSION):
            raise UnreadableError("it names another format")
        return Header(Provenance(**body["provenance"]), text)
    except (KeyError, TypeError, AsdpoolError) as error:
        raise UnreadableError(f"it is malformed: {error!s:.200}") from error


def check_version(version: object, location: str) -> None:
    if isinstance(version, int) and version > VERSION:
        raise AsdpoolError(
            f"{location} has cache format version {version}, which is newer than this asdpool "
            "can read; upgrade asdpool"
        )


def encode_record(record: Record, name: str, header: Header) -> bytes:
    body: dict[str, Any] = {"name": name, "header": header.identity}
    body["kind"] = type(record).__name__.lower()
    if isinstance(record, Listing):
        body |= {"edition": record.edition, "shards": record.shards}
        body |= {"converting": record.converting, "clips": record.columns}
        if record.stamps or record.expected:
            body |= {"stamps": record.stamps, "expected": record.expected}
    elif not isinstance(record, Lost):
        body["clips"] = vars(record)
    return _seal(body)


def decode_record(text: bytes, name: str, header: Header) -> Record:
    """The record in `text`, once its checksum, name, types and sizes have been checked."""
    body = _unseal(text)
    if (body.get("name"), body.get("header")) != (name, header.identity):
        raise UnreadableError("it belongs elsewhere")
    kind = body.get("kind")
    if kind == "lost":
        return Lost()
    table = _Table(body.get("clips"))
    if kind == "drop":
        return Drop(table.paths, table.column("reason", str, type(None)))
    if kind == "commit":
        return _decode_commit(table, header.provenance.frame_bytes)
    if kind != "listing":
        raise UnreadableError("it is of an unknown kind")
    columns = {column: table.column(column, str) for column in _ENTRY_COLUMNS}
    for column, allowed in _ENTRY_COLUMNS.items():
        if allowed and not set(columns[column]).issubset(allowed):
            raise UnreadableError(f"a clip's {column} is none of {allowed}")
    edition, shards = body.get("edition"), body.get("shards")
    if not (isinstance(edition, int | None) and isinstance(shards, int | None)):
        raise UnreadableError("its edition or shard count is not a whole number")
    if table.paths != sorted(table.paths):
        raise UnreadableError("its clips are out of order")
    stamps, expected = body.get("stamps", []), body.get("expected", {})
    if not (isinstance(stamps, list) and isinstance(expected, dict)):
        raise UnreadableError("its stamps or expected fingerprints are malformed")
    return Listing(columns, edition, shards, bool(body.get("converting")), stamps, expected)


def _decode_commit(table: "_Table", frame_bytes: int) -> Commit:
    lengths = table.column("n_frames", int)
    if not lengths or min(lengths) < 1:
        raise UnreadableError("it lacks frames")
    if max(lengths) * frame_bytes > MAX_CLIP_BYTES or sum(lengths) * frame_bytes > MAX_PART_BYTES:
        raise UnreadableError("it claims more frames than a clip or a part may hold")
    return Commit(
        table.paths,
        table.column("fingerprint", str),
        table.column("sample_rate", int),
        table.column("audio_channels", int),
        lengths,
        table.column("checksum", str),
    )


class _Table:
    """The columns of a record's "clips", each checked as it is taken."""

    def __init__(self, columns: Any) -> None:
        if not isinstance(columns, dict) or not isinstance(columns.get("path"), list):
            raise UnreadableError("it has no clip table")
        self._columns = columns
        self.paths = self.column("path", str)
        if len(set(self.paths)) != len(self.paths):
            raise UnreadableError("it names a clip twice")

    def column(self, name: str, *types: type) -> list[Any]:
        values = self._columns.get(name)
        if not isinstance(values, list) or len(values) != len(self._columns["path"]):
            raise UnreadableError(f"its column {name} is missing or of the wrong length")
        if not set(map(type, values)).issubset(types):
            raise UnreadableError(f"its column {name} holds a value of the wrong type")
        return values


def _seal(body: dict[str, Any]) -> bytes:
    # ASCII with escapes: a file name's undecodable bytes, held as lone surrogates, survive.
    text = json.dumps(body, separators=(",", ":"), allow_nan=False).encode("ascii")
    return _ENVELOPE % (checksum(text).encode(), text)


def _unseal(text: bytes) -> dict[str, Any]:
    inner = text[_BODY]
    if text != _ENVELOPE % (checksum(inner).encode(), inner):
        raise UnreadableError("it fails its checksum")
    try:
        body = json.loads(inner.decode("ascii"))
    except (ValueError, RecursionError) as error:
        raise UnreadableError("it is not JSON") from error
    if not isinstance(body, dict):
        raise UnreadableError("it is not a JSON object")
    return body
