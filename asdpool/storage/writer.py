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
from asdpool.storage.containers.base import CLAIM_KEY, Container, NativeRecord, spare_key
from asdpool.storage.frames import FrameReader, find_faults
from asdpool.storage.log import State, Stored, latest_clock, load_state
from asdpool.storage.model import MAX_RECORD_BYTES, Encoded, Frames, check_rounding, check_storable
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

    def __init__(self, container: Container, header: Header, lock: ExitStack) -> None:
        self.location = container.location
        self.provenance = header.provenance
        self._container, self.header = container, header
        self._clock: int | None = latest_clock(container)
        self._repaired = self._closed = False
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
        return load_state(self._container, self.header)

    def refresh(self) -> None:
        """Take in what this writer and others have stored since the log was read."""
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
        with suppress(AsdpoolError):  # the cache may be read-only
            if self._container.objects.get(CLAIM_KEY, 0) is not None:
                self._container.objects.delete(CLAIM_KEY)

    @property
    def stored(self) -> Mapping[str, Stored]:
        """What had frames when the log was read, listed or not. Each has a `fingerprint`."""
        return self._state.trusted_frames

    @property
    def listing(self) -> Listing | None:
        return self._state.trusted_listing

    @property
    def listed_paths(self) -> Sequence[str]:
        return self._state.listing.columns["path"] if self._state.listing else []

    @property
    def edition(self) -> int | None:
        return self._state.listing.edition if self._state.listing else None

    def damaged(self, paths: Iterable[str]) -> set[str]:
        """Those of `paths` whose stored frames are damaged, and must be committed again."""
        self.refresh()
        clips = list(filter(None, map(self.stored.get, paths)))
        return set(find_faults(FrameReader(self._container, self.provenance), clips))

    def set_listing(
        self, entries: Sequence[Entry], *, edition: int | None, shards: int | None = None
    ) -> None:
        """Say which clips the whole data set has. Nothing is written if that is unchanged."""
        self.store_listing(Listing(columns_of(entries), edition, shards))

    def store_listing(self, listing: Listing) -> None:
        """`set_listing`, for clips in columns. As every job calls it, it also repairs the log."""
        self.refresh()  # a job with another shard may have written the same listing meanwhile
        if not (self._repaired or self._closed):
            with self._appending, suppress(AsdpoolError):  # a read-only cache is still of use
                self._repaired = True
                with suppress(AsdpoolError):  # a bucket may allow writing, but not deleting
                    repair.tidy(self._container)
                repair.restore_copies(self._container, self.header, self._state)
        if listing != self.listing:
            self._append(listing)
            self.refresh()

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
        check_rounding(clips, self.provenance)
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

    def _append(self, record: Record, frames: Frames | None = None) -> None:
        container, header = self._container, self.header
        with self._appending:
            if self._closed:
                raise AsdpoolError(f"{self.location}: the writer is closed; open another")
            # A drop or a listing must overrule what other writers have stored in the meantime.
            if self._clock is None or (container.kind == "zarr" and frames is None):
                self._clock = max(self._clock or 0, latest_clock(container))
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
            self._clock = None  # a failure leaves it unknown
            lengths = record.n_frames if isinstance(record, Commit) else []
            container.write_native(NativeRecord(name, text, self.provenance, lengths), frames)
            container.objects.put(spare_key(name), [text])
            container.announce(name)
            self._clock = clock
