"""The header and the records of format version 1, and their checksummed JSON text."""

import json
import re
from dataclasses import asdict, dataclass, field, replace
from typing import Annotated, Any, TypeVar

import msgspec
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

T = TypeVar("T")
Table = TypeVar("Table", "Commit", "Drop", "_Entries")


class UnreadableError(AsdpoolError):
    """A text is not an intact header or record. The message says what is wrong with it."""


def checksum(data: Any) -> str:
    """XXH3-64 of a contiguous buffer. A large one is neither copied nor hashed under the GIL."""
    if getattr(data, "nbytes", 0) < _WORTH_THE_GIL:
        return xxhash.xxh3_64_hexdigest(data)
    state = xxhash.xxh3_64()
    state.update(data)  # the one-shot functions keep the GIL in xxhash 3
    return state.hexdigest()


def clock_of(name: str) -> int:
    return int(name[:10])


@dataclass(frozen=True)
class Header:
    provenance: Provenance
    text: bytes

    @property
    def identity(self) -> str:
        """The header's checksum. Records repeat it, so that another cache's are refused."""
        return self.text[_DIGITS].decode()


@dataclass(frozen=True)
class Listing:
    """Which clips exist, and their labels.

    Readers refuse a cache while it is `converting`.
    A job with a shard adds `stamps`, one for each shard's files, and the fingerprints that are
    `expected` of clips which it found changed. Frames with another fingerprint do not count.
    """

    columns: Columns
    edition: int | None
    shards: int | None
    converting: bool = False
    stamps: list[str] = field(default_factory=list)
    expected: dict[str, str] = field(default_factory=dict)


class Commit(msgspec.Struct):
    """The clip table of one part. The clips' frames follow each other in this order."""

    path: list[str]
    fingerprint: list[str]
    sample_rate: list[int]
    audio_channels: list[int]
    n_frames: list[Annotated[int, msgspec.Meta(ge=1)]]
    checksum: list[str]


class Drop(msgspec.Struct):
    """These clips' frames no longer count."""

    path: list[str]
    reason: list[str | None]


@dataclass(frozen=True)
class Lost:
    """Replaces a record of which both copies were lost. Earlier records may be out of date."""


Record = Listing | Commit | Drop | Lost


class _Entries(msgspec.Struct):
    path: list[str]
    machine: list[str]
    section: list[str]
    split: list[Split]
    domain: list[Domain]
    label: list[Label]
    part: list[Part]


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
        body["clips"] = msgspec.structs.asdict(record)
    return _seal(body)


def decode_record(text: bytes, name: str, header: Header) -> Record:
    """The record in `text`, once its checksum, name, types and sizes have been checked."""
    body = _unseal(text)
    if (body.get("name"), body.get("header")) != (name, header.identity):
        raise UnreadableError("it belongs elsewhere")
    kind = body.get("kind")
    if kind == "lost":
        return Lost()
    if kind == "drop":
        return _clip_table(body, Drop)
    if kind == "commit":
        commit, size = _clip_table(body, Commit), header.provenance.frame_bytes
        longest, total = max(commit.n_frames, default=0), sum(commit.n_frames)
        if not 0 < longest * size <= MAX_CLIP_BYTES or total * size > MAX_PART_BYTES:
            raise UnreadableError("it has no frames, or over 1 GiB in a clip or 4 GiB in all")
        return commit
    if kind != "listing":
        raise UnreadableError("it is of an unknown kind")
    entries = _clip_table(body, _Entries)
    if entries.path != sorted(entries.path):
        raise UnreadableError("its clips are out of order")
    listing = _convert(body | {"columns": {}}, Listing)
    return replace(listing, columns=msgspec.structs.asdict(entries))


def _clip_table(body: dict[str, Any], kind: type[Table]) -> Table:
    table = _convert(body.get("clips"), kind)
    if {len(column) for column in msgspec.structs.astuple(table)} != {len(set(table.path))}:
        raise UnreadableError("it names a clip twice, or its columns differ in length")
    return table


def _convert(value: object, kind: type[T]) -> T:
    """Check what `json` has parsed. msgspec's own parser refuses lone surrogates."""
    try:
        return msgspec.convert(value, kind)
    except (msgspec.ValidationError, UnicodeError) as error:
        raise UnreadableError(f"it is malformed: {error!s:.200}") from error


def _seal(body: dict[str, Any]) -> bytes:
    # ASCII with escapes: a file name's undecodable bytes, held as lone surrogates, survive.
    text = json.dumps(body, separators=(",", ":"), allow_nan=False).encode("ascii")
    return _ENVELOPE % (checksum(text).encode(), text)


def _unseal(text: bytes) -> dict[str, Any]:
    inner = text[_BODY]
    if text != _ENVELOPE % (checksum(inner).encode(), inner):
        raise UnreadableError("it fails its checksum")
    try:
        return _convert(json.loads(inner.decode("ascii")), dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise UnreadableError("it is not a JSON object") from error
