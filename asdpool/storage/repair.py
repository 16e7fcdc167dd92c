"""Finding and repairing a cache's damaged files, and deleting what a killed writer left."""

import posixpath
from collections.abc import Iterator

import numpy as np

from asdpool.storage.containers import base
from asdpool.storage.containers.base import HEADER_KEY, TEMPORARY, Container, NativeRecord
from asdpool.storage.containers.objects import LOG
from asdpool.storage.log import State, read_each
from asdpool.storage.model import Frames
from asdpool.storage.records import Header, Lost, encode_record

ABANDONED_SECONDS = 24 * 3600
_Copies = tuple[NativeRecord, bool, bytes | None]


def _inspect(container: Container, header: Header, state: State) -> Iterator[_Copies]:
    """Each record as it should be, whether its native copy is so, and its spare copy's text."""

    def inspect(name: str) -> _Copies:
        text = state.texts.get(name) or encode_record(Lost(), name, header)
        record = NativeRecord(name, text, header.provenance, state.lengths.get(name, []))
        return record, container.is_intact(record), objects.get(base.spare_key(name), len(text))

    objects = container.objects
    objects.release()  # a file that is still open may have been replaced since
    return read_each(container, inspect, [*state.texts, *state.lost])


def damaged_files(container: Container, header: Header, state: State) -> Iterator[str]:
    """The keys of the damaged files, whatever their frames' values.

    A missing spare is not damage: every record lacks it for a moment, or after a kill.
    """
    yield from container.structure_damage(header)
    if container.objects.get(HEADER_KEY, len(header.text)) != header.text:
        yield HEADER_KEY
    for record, is_intact, spare in _inspect(container, header, state):
        if not is_intact:
            yield container.native_key(record.name)
        if spare not in (record.text, None):
            yield base.spare_key(record.name)


def restore_copies(container: Container, header: Header, state: State) -> None:
    """Give every record two intact copies again. One that has none is recorded as lost."""
    for record, is_intact, spare in _inspect(container, header, state):
        if not is_intact:
            container.write_native(record, _salvage(container, record))
        if spare != record.text:
            container.objects.put(base.spare_key(record.name), [record.text])


def _salvage(container: Container, record: NativeRecord) -> list[Frames] | None:
    """What is left of a part's frames, followed by NaN. Its checksums tell which are right."""
    key, size = container.frames_key(record.name), record.frames_bytes
    data = container.objects.read(key, container.frames_offset, size) if size else None
    container.objects.release()
    if data is None:
        return None
    frames = np.full(record.shape, np.nan, record.provenance.stored_dtype)
    frames.reshape(-1).view(np.uint8)[: len(data)] = data
    return [frames]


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

    for file in filter(TEMPORARY.fullmatch, objects.names(LOG)):
        if abandoned(file, f"{LOG}/{file}"):
            objects.delete(f"{LOG}/{file}")
    for name in frozenset.difference(*container.names()):
        keys = container.frames_key(name), posixpath.dirname(container.frames_key(name))
        if abandoned(name.partition("-")[2], *keys) and container.native_record(name) is None:
            for key in keys:
                objects.delete(key)
