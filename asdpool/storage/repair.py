"""Find and rewrite damaged copies of records, and delete what killed writers left."""

import posixpath
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import map_ahead
from asdpool.storage.containers.base import (
    HEADER_KEY,
    TEMPORARY,
    Container,
    Names,
    NativeRecord,
    spare_key,
)
from asdpool.storage.containers.objects import LOG
from asdpool.storage.frames import FrameReader
from asdpool.storage.log import REMOTE_REQUESTS, State, stored_clips
from asdpool.storage.model import Frames
from asdpool.storage.records import Commit, Header, Lost, Record, decode_record, encode_record

ABANDONED_SECONDS = 24 * 3600


def native_record_of(record: Record, name: str, text: bytes, header: Header) -> NativeRecord:
    lengths = record.n_frames if isinstance(record, Commit) else []
    return NativeRecord(name, text, header.provenance, lengths)


def damaged_copies(
    container: Container, header: Header, state: State, names: Iterable[str]
) -> list[tuple[str, str]]:
    """The record name and the key of each damaged copy of the records `names`.

    A missing spare is not damage: every record lacks it for a moment, or after a kill.
    """

    def check(name: str) -> list[tuple[str, str]]:
        text = state.texts[name]
        native = NativeRecord(name, text, header.provenance, state.lengths.get(name, []))
        keys = [] if container.is_intact(native) else [container.native_key(name)]
        if container.objects.get(spare_key(name), len(text)) not in (text, None):
            keys.append(spare_key(name))
        return [(name, key) for key in keys]

    container.objects.release()
    threads = REMOTE_REQUESTS if container.objects.remote else 1
    found = map_ahead(check, sorted(names), ahead=threads, threads=threads)
    return [copy for copies in found for copy in copies]


def damaged_structure(container: Container, header: Header) -> list[str]:
    """The keys of the damaged files that belong to no record."""
    spare_is_intact = container.objects.get(HEADER_KEY, len(header.text)) == header.text
    return container.structure_damage(header) + ([] if spare_is_intact else [HEADER_KEY])


def restore_copy(container: Container, header: Header, name: str, text: bytes, key: str) -> None:
    """Write one copy of a record again, from its intact `text`."""
    if key == spare_key(name):
        container.objects.put(key, [text])
        return
    record = decode_record(text, name, header)
    frames = _salvage(container, header, name, record) if isinstance(record, Commit) else None
    container.objects.release()
    container.write_native(native_record_of(record, name, text, header), frames)


def _salvage(container: Container, header: Header, name: str, commit: Commit) -> Frames | None:
    """A part's frames with NaN in place of the damaged clips; None if no clip is intact."""
    provenance = header.provenance
    source = FrameReader(container, provenance)
    shape = (provenance.bands, provenance.channels)
    frames = None
    for clip in stored_clips(name, commit):
        data = source.read(name, clip.start, clip.n_frames)
        if data is None:
            break
        if source.fault(clip, data) is None:
            if frames is None:
                frames = np.full((sum(commit.n_frames), *shape), np.nan, provenance.stored_dtype)
            values = data.view(provenance.stored_dtype).reshape(-1, *shape)
            frames[clip.start : clip.start + clip.n_frames] = values
    return frames


def restore_missing(container: Container, header: Header, state: State, names: Names) -> None:
    """Give every record two copies again, as far as the names alone show what is missing."""
    for name in sorted(state.texts.keys() - names.spare):
        restore_copy(container, header, name, state.texts[name], spare_key(name))
    for name, key in damaged_copies(container, header, state, state.texts.keys() - names.begun):
        restore_copy(container, header, name, state.texts[name], key)
    for name in state.lost:
        text = encode_record(Lost(), name, header)
        for key in (container.native_key(name), spare_key(name)):
            restore_copy(container, header, name, text, key)


def tidy(container: Container) -> None:
    """Delete temporary files and unfinished parts whose writer is gone.

    That is certain where the lock has passed from that writer to this one. Writers without the
    lock may be at work on other machines, so their files are given a day.
    """
    objects = container.objects

    def abandoned(token: str, *keys: str) -> bool:
        if objects.locked and token.startswith("x"):
            return True
        return next(filter(None, map(objects.age, keys)), 0) > ABANDONED_SECONDS

    with suppress(AsdpoolError):  # leftovers harm nobody, as in a read-only cache
        for file in filter(TEMPORARY.fullmatch, objects.names(LOG)):
            if abandoned(file, f"{LOG}/{file}"):
                objects.delete(f"{LOG}/{file}")
        names = container.names()
        for name in names.begun - names.spare:
            token, key = name.partition("-")[2], container.frames_key(name)
            if abandoned(token, key, posixpath.dirname(key)) and not container.has_record(name):
                container.discard(name)
