"""Replaying a cache's records to find its clips and their frames."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, repeat
from typing import Any, NamedTuple, TypeVar

from msgspec.structs import astuple

from asdpool.common.clips import Entry
from asdpool.common.threads import map_ahead
from asdpool.storage import records
from asdpool.storage.containers.base import Container, Names, spare_key
from asdpool.storage.model import MAX_RECORD_BYTES, Absent, Clip
from asdpool.storage.records import Commit, Drop, Header, Listing, Lost, Record, UnreadableError

REMOTE_REQUESTS = 16
REMEMBERED_STATES = 4
T = TypeVar("T")
R = TypeVar("R")


class Stored(NamedTuple):
    """Where one clip's frames lie: `n_frames` rows from row `start` of the part named `record`."""

    path: str
    fingerprint: str
    sample_rate: int
    audio_channels: int
    n_frames: int
    checksum: str
    start: int
    record: str


_CLIP_FIELDS = Stored._fields[:5]


@dataclass
class State:
    """The result of replaying records. It is shared, so nothing changes it afterwards."""

    texts: dict[str, bytes] = field(default_factory=dict)  # every readable record, by name
    lost: list[str] = field(default_factory=list)  # records without a readable copy
    horizon: str = ""  # what was recorded before this name may be overruled by a lost record
    has_gap: bool = False
    listing: Listing | None = None
    listing_name: str = ""
    frames: dict[str, Stored] = field(default_factory=dict)
    reasons: dict[str, str | None] = field(default_factory=dict)
    lengths: dict[str, list[int]] = field(default_factory=dict)  # of each part's clips

    def apply(self, name: str, record: Record) -> None:
        if isinstance(record, Commit):
            starts = accumulate(record.n_frames, initial=0)
            rows = zip(*astuple(record), starts, repeat(name), strict=False)
            self.frames.update(zip(record.path, map(Stored._make, rows), strict=True))
            self.lengths[name] = record.n_frames
        elif isinstance(record, Drop):
            self.reasons.update(zip(record.path, record.reason, strict=True))
            for path in record.path:
                self.frames.pop(path, None)
        elif isinstance(record, Listing):
            self.listing, self.listing_name = record, name
        else:
            self.horizon = name

    @property
    def trusted_listing(self) -> Listing | None:
        return self.listing if self.listing_name > self.horizon else None

    @cached_property
    def trusted_frames(self) -> Mapping[str, Stored]:
        return {path: clip for path, clip in self.frames.items() if clip.record > self.horizon}

    @cached_property
    def current_frames(self) -> Mapping[str, Stored]:
        """The frames, less those that the listing knows to be of other content."""
        expected = self.listing.expected if self.listing else {}
        return {
            path: clip
            for path, clip in self.frames.items()
            if expected.get(path, clip.fingerprint) == clip.fingerprint
        }

    @cached_property
    def listed_frames(self) -> tuple[Stored, ...]:
        """The frames of the listed clips, in the listing's order."""
        paths = self.listing.columns["path"] if self.listing else []
        return tuple(filter(None, map(self.current_frames.get, paths)))

    @cached_property
    def clips(self) -> tuple[tuple[Clip, ...], tuple[Absent, ...]]:
        """The listed clips with frames, and those without."""
        present, absent = [], []
        columns = self.listing.columns if self.listing else {}
        for row in zip(*columns.values(), strict=True):
            fields: dict[str, Any] = dict(zip(columns, row, strict=True))
            if stored := self.current_frames.get(path := row[0]):
                fields.update(zip(_CLIP_FIELDS, stored, strict=False))
                present.append(Clip(**fields))
            else:
                reason = None if path in self.frames else self.reasons.get(path)
                absent.append(Absent(Entry(**fields), reason))
        return tuple(present), tuple(absent)


_remembered: dict[tuple[str, str, Names], State] = {}


def load_state(container: Container, header: Header) -> State:
    """Replay the records that are there now.

    Records never change and their names are random, so the same names mean the same state. The
    last few states are kept, which makes opening a cache once for each task cheap.
    """
    names = container.names()
    state = _remembered.get((container.location, header.identity, names))
    # A part that was unfinished then may have its record by now.
    if state and {None}.issuperset(map(container.native_record, names.begun - state.texts.keys())):
        return state
    state = _replay(container, header, names)
    # A folder is not listed at one instant: beside a writer, a record can show up while the one
    # before it does not. A gap that is real stays.
    gap = ""
    while state.has_gap and state.horizon != gap and (now := container.names()) != names:
        gap, names = state.horizon, now
        state = _replay(container, header, names)
    if not state.lost and not state.has_gap:
        _remembered[container.location, header.identity, names] = state
        for old in list(_remembered)[:-REMEMBERED_STATES]:
            _remembered.pop(old, None)
    return state


def _replay(container: Container, header: Header, names: Names) -> State:
    def fetch(name: str) -> tuple[bytes | None, Record | None]:
        """A record's text and content. No text: it is lost. Neither: it was never finished."""
        spare = container.objects.get(spare_key(name), MAX_RECORD_BYTES)
        with suppress(UnreadableError):
            return spare, records.decode_record(spare or b"", name, header)
        native = container.native_record(name)
        with suppress(UnreadableError):
            return native, records.decode_record(native or b"", name, header)
        return None, Lost() if native is not None or name in names.finished else None

    ordered = sorted(names.begun | names.finished)
    fetched = read_each(container, fetch, ordered)
    state, clock = State(), 0
    for name, (text, record) in zip(ordered, fetched, strict=True):
        if record is None:
            continue
        # Each record's clock is one more than that of a record which its writer saw.
        if records.clock_of(name) > clock + 1:
            state.horizon, state.has_gap = f"{records.clock_of(name):010d}", True
        clock = records.clock_of(name)
        if text is None:
            state.lost.append(name)
        else:
            state.texts[name] = text
        state.apply(name, record)
    return state


def read_each(container: Container, read: Callable[[T], R], items: list[T]) -> Iterator[R]:
    """``map(read, items)``, with several requests at once to an object store."""
    if container.objects.remote:
        return map_ahead(read, items, ahead=4 * REMOTE_REQUESTS, threads=REMOTE_REQUESTS)
    return map(read, items)


def latest_clock(container: Container) -> int:
    """The highest clock of any record, found without replaying the log."""
    begun, finished = container.names()
    for name in sorted(begun | finished, reverse=True):
        if name in finished or container.native_record(name) is not None:
            return records.clock_of(name)
    return 0
