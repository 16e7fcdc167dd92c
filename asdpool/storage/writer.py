"""Writing a cache: every change is a new record."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from typing import Self

import numpy as np

from asdpool.common.clips import Entry, columns_of
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.storage import repair
from asdpool.storage.containers.base import CLAIM_KEY, Container, spare_key
from asdpool.storage.frames import FrameReader, find_faults
from asdpool.storage.log import State, Stored, latest_clock, load_state
from asdpool.storage.model import (
    MAX_PART_BYTES,
    MAX_RECORD_BYTES,
    Encoded,
    Frames,
    check_storable,
)
from asdpool.storage.records import (
    MAX_CLOCK,
    Commit,
    Drop,
    Header,
    Listing,
    Record,
    UnreadableError,
    checksum,
    decode_record,
    encode_record,
)


class CacheWriter:
    """Adds to one layer of a cache; `open_writer` makes one. A write is durable when it returns.

    The log is read only when `stored`, `listing`, `edition`, `damaged` or `set_listing` needs it,
    so a writer that only commits is cheap to open.
    """

    def __init__(self, container: Container, header: Header, lock: ExitStack, shared: bool) -> None:
        self.location = container.location
        self.provenance = header.provenance
        self._container, self._header, self._shared = container, header, shared
        self._names = container.names()
        self._clock: int | None = latest_clock(container, self._names)
        self._new_listing: Listing | None = None
        self._has_written = self._closed = False
        self._appending = threading.Lock()
        self._lock = lock.pop_all()  # last, so that a failure above still releases it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._appending:
            self._closed = True
            self._container.objects.release()
            self._lock.close()

    @cached_property
    def _state(self) -> State:
        state = load_state(self._container, self._header, self._names)
        if not self._closed:
            with self._appending, suppress(AsdpoolError):  # a read-only cache is still of use
                repair.restore_missing(self._container, self._header, state, self._names)
        return state

    def announce_layers(self) -> None:
        """Name the layers that have been added in the root."""
        with self._appending:
            self._container.prepare(self._header)

    def refresh(self) -> None:
        """Take in what this writer and others have stored since it was opened."""
        self._names, self._new_listing = self._container.names(), None
        vars(self).pop("_state", None)

    def claim(self, fingerprints: Mapping[str, str]) -> dict[str, str]:
        """Name a few clips of the data that will fill an empty cache; return the first claim."""
        objects = self._container.objects
        objects.put(CLAIM_KEY, [json.dumps(fingerprints).encode()], overwrite=False)
        try:
            return dict(json.loads(objects.get(CLAIM_KEY, MAX_RECORD_BYTES) or b""))
        except (ValueError, TypeError):  # withdrawn just now, or damaged
            return {}

    def withdraw_claim(self) -> None:
        """Remove any run's claim, which means nothing once frames are stored."""
        objects = self._container.objects
        with suppress(AsdpoolError):
            if objects.get(CLAIM_KEY, 0) is not None:
                objects.delete(CLAIM_KEY)

    @property
    def stored(self) -> Mapping[str, Stored]:
        """What had frames at opening or `refresh`, listed or not. Each has a `fingerprint`."""
        return self._state.trusted_frames

    @property
    def listing(self) -> Listing | None:
        return self._new_listing or self._state.trusted_listing

    @property
    def listed_paths(self) -> Sequence[str]:
        listing = self._new_listing or self._state.listing
        return listing.columns["path"] if listing else []

    @property
    def edition(self) -> int | None:
        listing = self._new_listing or self._state.listing
        return listing.edition if listing else None

    def damaged(self, paths: Iterable[str]) -> set[str]:
        """Those of `paths` whose stored frames are damaged, and must be committed again.

        Damaged copies of records are rewritten on the way, from their intact twins. A shared
        writer looks only at the parts of `paths`, so that a task costs no more than its share.
        """
        state = self._current_state() if self._has_written else self._state
        clips = list(filter(None, map(state.trusted_frames.get, paths)))
        self._repair_copies(state, {clip.record for clip in clips} if self._shared else state.texts)
        return set(find_faults(FrameReader(self._container, self.provenance), clips))

    def _current_state(self) -> State:
        return load_state(self._container, self._header, self._container.names())

    def _repair_copies(self, state: State, names: Iterable[str]) -> None:
        container, header = self._container, self._header
        for name, key in repair.damaged_copies(container, header, state, names):
            with self._appending:
                self._check_open()
                repair.restore_copy(container, header, name, state.texts[name], key)

    def set_listing(
        self, entries: Sequence[Entry], *, edition: int | None, shards: int | None = None
    ) -> None:
        """Say which clips the whole data set has. Nothing is written if that is unchanged."""
        self.store_listing(Listing(columns_of(entries), edition, shards))

    def store_listing(self, listing: Listing) -> None:
        """`set_listing`, for clips that are in columns already."""
        if self._shared:
            # This is called once a job, not once a task, so it does the repairs that no task does.
            # A job with another shard may have written the same listing since this one began.
            state = self._current_state()
            self._repair_copies(
                state, state.texts.keys() - {clip.record for clip in state.listed_frames}
            )
            repair.tidy(self._container)
            latest = state.trusted_listing
        else:
            latest = self.listing
        if listing != latest:
            self._append(listing)
        self._new_listing = listing

    def drop(self, reasons: Mapping[str, str | None]) -> None:
        """Discard these clips' frames. A reason says why one is skipped; None, that it changed."""
        if reasons:
            self._append(Drop(list(reasons), list(reasons.values())))

    def commit(self, clips: Sequence[Encoded]) -> None:
        """Store `clips` as one part, all or none, in the cache's type. Aim for `PART_BYTES`."""
        if not clips:
            return
        lengths = [len(clip.frames) for clip in clips]
        for clip in clips:
            try:
                check_storable(clip.frames, self.provenance)
            except ClipError as error:
                raise ClipError(f"{clip.path}: {error}") from None
        if sum(lengths) * self.provenance.frame_bytes > MAX_PART_BYTES:
            raise AsdpoolError(
                f"{self.location}: a commit holds at most {MAX_PART_BYTES >> 30} GiB; "
                "commit fewer clips at a time"
            )
        shape = (sum(lengths), self.provenance.bands, self.provenance.channels)
        frames = np.empty(shape, self.provenance.stored_dtype)  # C order, whatever the clips' is
        np.concatenate([clip.frames for clip in clips], out=frames)
        commit = Commit(
            path=[clip.path for clip in clips],
            fingerprint=[clip.fingerprint for clip in clips],
            sample_rate=[int(clip.sample_rate) for clip in clips],
            audio_channels=[int(clip.audio_channels) for clip in clips],
            n_frames=lengths,
            checksum=[checksum(rows) for rows in np.split(frames, np.cumsum(lengths[:-1], 0, int))],
        )
        self._append(commit, frames)

    def _check_open(self) -> None:
        if self._closed:
            raise AsdpoolError(f"{self.location}: the writer is closed; open another")

    def _append(self, record: Record, frames: Frames | None = None) -> None:
        container, header = self._container, self._header
        with self._appending:
            self._check_open()
            # A drop or a listing must overrule what other writers have stored in the meantime.
            if self._clock is None or (container.kind == "zarr" and frames is None):
                self._clock = max(self._clock or 0, latest_clock(container, container.names()))
            clock = self._clock + 1
            name = f"{clock:010d}-{container.objects.new_token()}"
            text = encode_record(record, name, header)
            if clock > MAX_CLOCK or len(text) > MAX_RECORD_BYTES:
                raise AsdpoolError(
                    f"{self.location}: too many clips or records for one cache; split the data"
                )
            try:
                decode_record(text, name, header)  # never store what a reader would refuse
            except UnreadableError as error:
                raise AsdpoolError(f"{self.location}: cannot store the record: {error}") from None
            self._clock, self._has_written = None, True  # a failure leaves the clock unknown
            container.write_native(repair.native_record_of(record, name, text, header), frames)
            container.objects.put(spare_key(name), [text])
            container.announce(name)
            self._clock = clock
