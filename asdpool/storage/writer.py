"""Creating, locking and writing a cache and its layers. Every change is a new record."""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from asdpool.common.clips import Entry, columns_of
from asdpool.common.errors import AsdpoolError, ClipError, some_of
from asdpool.common.files import StrPath, system_lock
from asdpool.storage.containers.base import (
    CLAIM_KEY,
    HEADER_KEY,
    LOCK_KEY,
    Container,
    NativeRecord,
    spare_key,
)
from asdpool.storage.containers.objects import Folder
from asdpool.storage.frames import FrameReader, find_faults
from asdpool.storage.location import Address, StorageOptions, locate
from asdpool.storage.log import State, Stored, latest_clock, load_state
from asdpool.storage.model import (
    MAX_HEADER_BYTES,
    MAX_RECORD_BYTES,
    Encoded,
    Frames,
    Provenance,
    check_rounding,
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
    encode_header,
    encode_record,
)
from asdpool.storage.repair import restore_copies, tidy


class CacheWriter(AbstractContextManager["CacheWriter"]):
    """Adds to one layer of a cache; `open_writer` makes one. A write is durable when it returns.

    Several threads may commit at once. The log is read only when `stored`, `listing`, `edition`,
    `damaged` or `set_listing` needs it, so a writer that only commits is cheap to open.
    """

    def __init__(self, container: Container, header: Header, lock: ExitStack) -> None:
        self.location = container.location
        self.provenance = header.provenance
        self._container, self.header = container, header
        self._clock = latest_clock(container)  # of the records that are known to be in place
        self._repaired = self._closed = self._failed = False
        self._appending, self._in_flight = threading.Condition(), 0
        self._lock = lock.pop_all()  # last, so that a failure above still releases it

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        with self._appending:
            self._closed = True
            self._appending.wait_for(lambda: not self._in_flight)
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
                self._repaired = self._appending.wait_for(lambda: not self._in_flight)
                with suppress(AsdpoolError):  # a bucket may allow writing, but not deleting
                    tidy(self._container)
                restore_copies(self._container, self.header, self._state)
        if listing != self.listing:
            self._append(listing)
            self.refresh()

    def drop(self, reasons: Mapping[str, str | None]) -> None:
        """Discard these clips' frames. A reason says why one is skipped; None, that it changed."""
        if reasons:
            self._append(Drop(list(reasons), list(reasons.values())))

    def commit(self, clips: Sequence[Encoded], *, skipped: dict[str, str] | None = None) -> None:
        """Store `clips` as one part, all or none, in the cache's type. Aim for `PART_BYTES`.

        Given `skipped`, a clip that cannot be stored is left out, and gets its reason there.
        """
        kept, frames, checksums = [], [], []
        for clip in clips:
            try:
                check_storable(clip.frames, self.provenance)
            except ClipError as error:
                if skipped is None:
                    raise ClipError(f"{clip.path}: {error}") from None
                skipped[clip.path] = str(error)
                continue
            kept.append(clip)
            frames.append(np.ascontiguousarray(clip.frames, self.provenance.stored_dtype))
            checksums.append(checksum(frames[-1]))  # while they are in the processor's cache
        check_rounding(kept, self.provenance)
        commit = Commit(
            path=[clip.path for clip in kept],
            fingerprint=[clip.fingerprint for clip in kept],
            sample_rate=[int(clip.sample_rate) for clip in kept],
            audio_channels=[int(clip.audio_channels) for clip in kept],
            n_frames=list(map(len, frames)),
            checksum=checksums,
        )
        if kept:
            self._append(commit, frames)

    def _append(self, record: Record, frames: Sequence[Frames] | None = None) -> None:
        """Records that are written at once share a clock, so a kill leaves no gap in the log."""
        container, header = self._container, self.header
        with self._appending:
            if self._closed:
                raise AsdpoolError(f"{self.location}: the writer is closed; open another")
            # A drop or a listing must overrule what other writers have stored in the meantime,
            # and a write that failed may have left its record.
            if self._failed or (container.kind == "zarr" and frames is None):
                self._clock = max(self._clock, latest_clock(container))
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
            self._in_flight += 1
        try:
            lengths = record.n_frames if isinstance(record, Commit) else []
            container.write_native(NativeRecord(name, text, self.provenance, lengths), frames)
            container.objects.put(spare_key(name), [text])
            with self._appending:
                container.announce(name)
                self._clock = max(self._clock, clock)
        except BaseException:
            self._failed = True
            raise
        finally:
            with self._appending:
                self._in_flight -= 1
                self._appending.notify_all()


def open_writer(
    location: StrPath,
    provenance: Provenance,
    *,
    shared: bool = False,
    storage_options: StorageOptions = None,
) -> CacheWriter:
    """Create a cache, or open one of the same provenance to add to it.

    A `shared` writer is one of several that fill a Zarr cache at once. It takes no lock.
    `location` and `storage_options` are as for `open_cache`.
    """
    return _open(locate(location, storage_options), provenance, shared)


class LayerWriters(ExitStack):
    """The writers of a cache's layers, by number. Asking for a layer that it lacks adds that.

    A new cache starts with the layer of `provenance`. An existing one must have the same
    provenance, but with `any_layer` it may have started with another layer.
    """

    def __init__(
        self, address: Address, provenance: Provenance, *, shared: bool, any_layer: bool
    ) -> None:
        super().__init__()
        self._container, self._shared = locate(address.location, address.options), shared
        self._root = self.enter_context(_open(self._container, provenance, shared, any_layer))
        self._writers = {self._root.provenance.layer: self._root}

    def held(self) -> list[int | None]:
        """The cache's layers, its first one first. That is None if its encoder has none."""
        return [self._root.provenance.layer, *self._container.added_layers(self._root.header)]

    def __getitem__(self, layer: int | None) -> CacheWriter:
        if layer is not None and layer not in self._writers:
            provenance = self._root.provenance.at_layer(layer)
            writer = _open(self._container.layer(layer), provenance, self._shared)
            self._writers[layer] = self.enter_context(writer)
            if layer not in self._container.announced_layers():
                self._container.prepare(self._root.header)
        return self._writers[layer]


def _open(
    container: Container, provenance: Provenance, shared: bool, any_layer: bool = False
) -> CacheWriter:
    if shared and container.kind == "hdf5":
        raise AsdpoolError(
            f"{container.location}: an HDF5 cache takes one writer at a time; "
            "fill a Zarr cache, and convert it afterwards"
        )
    wanted = encode_header(replace(provenance))  # checked again, in case its settings changed
    if len(wanted.text) > MAX_HEADER_BYTES:
        raise AsdpoolError(f"the encoder's settings exceed {MAX_HEADER_BYTES} bytes")
    # Read the header again if there are files: a racing creator writes it before any other.
    header = _matching_header(container, provenance, any_layer)
    if header is None and not container.is_vacant() and not container.read_header():
        raise container.foreign()
    with ExitStack() as lock:
        if isinstance(container.objects, Folder):
            container.objects.make_log()
            if not shared:
                _take_lock(container, container.objects, lock)
        if header is None:
            container.objects.put(HEADER_KEY, [wanted.text], overwrite=False)
            header = _matching_header(container, provenance, any_layer) or wanted
        if not (isinstance(container.objects, Folder) and container.objects.refusal):
            if container.objects.get(HEADER_KEY, MAX_HEADER_BYTES) != header.text:
                container.objects.put(HEADER_KEY, [header.text])
            container.prepare(header)
        return CacheWriter(container, header, lock)


def _matching_header(
    container: Container, provenance: Provenance, any_layer: bool
) -> Header | None:
    header = container.read_header()
    if header and any_layer and header.provenance.layer is not None:
        same, layer = header.provenance.encoder == provenance.encoder, header.provenance.layer
        provenance = provenance.at_layer(layer) if same else replace(provenance, layer=layer)
    if header and (differences := header.provenance.differences(provenance)):
        also = f" and {container.location}.parts" if container.kind == "hdf5" else ""
        raise AsdpoolError(
            f"{container.location} was made with other settings: its {some_of(differences, 6)}; "
            f"use those settings or another cache, or delete it{also}"
        )
    return header


def _take_lock(container: Container, folder: Folder, held: ExitStack) -> None:
    """Zarr needs the lock only to tidy up at once. HDF5 is not written without it."""
    try:
        held.enter_context(system_lock(folder.root / LOCK_KEY, timeout=0))
    except TimeoutError:
        if container.kind == "hdf5":
            raise AsdpoolError(
                f"{container.location}: another process is writing to it, and an HDF5 cache takes "
                "one writer at a time; wait for it to finish, or use a Zarr cache"
            ) from None
    except OSError as error:
        if container.kind == "hdf5":
            remedy = "make it writable, or use a Zarr cache"
            folder.refusal = f"{container.location} cannot be locked here ({error}); {remedy}"
    else:
        folder.locked = True
