"""The two tasks of filling a cache, which run unchanged here or on a Dask worker.

Both take a writer for each layer, and report on each. An encoder without layers has one, None.
"""

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import map_ahead
from asdpool.extract.scanning import scan
from asdpool.extract.sources import Item, Layer, Outcome, Source
from asdpool.storage import PART_BYTES, CacheWriter, Encoded, Provenance, check_storable
from asdpool.storage.rounding import RoundingCheck

_PART_SECONDS = 30.0  # a slow encoder commits at least this often, so that a kill loses little
_FULL_PARTS = 4  # more layers than this share the memory of so many parts

Writers = Mapping[Layer, CacheWriter]


@dataclass
class Survey:
    """What one layer lacks of some items."""

    steps: dict[str, int] = field(default_factory=dict)  # frames expected of each clip to encode
    unusable: dict[str, str] = field(default_factory=dict)  # why each cannot be encoded
    unchecked: dict[str, str] = field(default_factory=dict)  # stored, but the file is unreadable
    changed: list[str] = field(default_factory=list)  # stored, but from other content
    damaged: list[str] = field(default_factory=list)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the stored clips' files

    def add(self, other: "Survey") -> None:
        self.steps |= other.steps
        self.unusable |= other.unusable
        self.unchecked |= other.unchecked
        self.changed += other.changed
        self.damaged += other.damaged
        self.fingerprints |= other.fingerprints


@dataclass
class Filled:
    """The result of encoding some items for one layer."""

    skipped: dict[str, str] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the committed clips
    flushed: set[str] = field(default_factory=set)  # folders for which the type is too narrow

    def add(self, other: "Filled") -> None:
        self.skipped |= other.skipped
        self.notes |= other.notes
        self.fingerprints |= other.fingerprints
        self.flushed |= other.flushed


def survey(
    source: Source,
    writers: Writers,
    items: Sequence[Item],
    advance: Advance,
    *,
    chosen: Sequence[Layer],
    verify: bool,
) -> dict[Layer, Survey]:
    """Find the new, changed and damaged items. No audio is decoded and nothing is written.

    Of a layer that is not `chosen`, only the changed items are found, and no frames are read.
    """
    paths = [item.path for item in items]
    stored = {
        layer: list(map((writers[layer].stored if layer in writers else {}).get, paths))
        for layer in (*writers, *chosen)
    }
    is_stored = list(map(any, zip(*stored.values(), strict=True)))
    damaged = {
        layer: writers[layer].damaged(paths) for layer in chosen if verify and layer in writers
    }
    hashed = scan(source.fingerprint, list(compress(items, is_stored)), advance)
    present = [next(hashed) if known else "" for known in is_stored]

    surveys = {layer: Survey() for layer in stored}
    lacking: dict[int, list[Survey]] = defaultdict(list)  # by the item's position
    for layer, found in surveys.items():
        faulty = damaged.get(layer, ())
        for at, path, clip, fingerprint in zip(count(), paths, stored[layer], present):
            if clip:
                if isinstance(fingerprint, ClipError):
                    # Its disk may be unmounted, so its frames are kept.
                    found.unchecked[path] = str(fingerprint)
                    continue
                found.fingerprints[path] = fingerprint
                if fingerprint != clip.fingerprint:
                    found.changed.append(path)
                elif path in faulty:
                    found.damaged.append(path)
                else:
                    continue
            if layer in chosen:
                lacking[at].append(found)

    _read_headers(source, {items[at]: lacking[at] for at in lacking if not is_stored[at]}, advance)
    again = {items[at]: lacking[at] for at in lacking if is_stored[at]}
    _read_headers(source, again, lambda steps: None)  # these were counted when they were hashed
    return surveys


def _read_headers(source: Source, due: Mapping[Item, Sequence[Survey]], advance: Advance) -> None:
    """Read each item's header, and add its length to the surveys of the layers that lack it."""
    headers = scan(source.expected_steps, list(due), advance)
    for (item, surveys), steps in zip(due.items(), headers, strict=True):
        for found in surveys:
            if isinstance(steps, ClipError):
                found.unusable[item.path] = str(steps)
            else:
                found.steps[item.path] = steps


def fill(
    source: Source, writers: Writers, items: Sequence[Item], advance: Advance
) -> dict[Layer, Filled]:
    """Encode the items for all the writers in one pass. Parts are written while more is encoded."""
    filled = {layer: Filled() for layer in writers}
    provenance = source.provenance()
    made = {layer: provenance.at_layer(layer) for layer in writers}
    rounding = {layer: RoundingCheck(provenance) for layer in writers}
    part_bytes = PART_BYTES * min(len(writers), _FULL_PARTS)

    def parts() -> Iterator[dict[Layer, list[Encoded]]]:
        part: dict[Layer, list[Encoded]] = defaultdict(list)
        size, started = 0, time.monotonic()
        for outcome in source.encode(items, list(writers)):
            advance(1)
            for position, layer in enumerate(writers):
                if encoded := _usable(outcome, position, made[layer], filled[layer]):
                    rounding[layer].add(encoded)
                    part[layer].append(encoded)
                    size += encoded.frames.nbytes
            if size >= part_bytes or (part and time.monotonic() - started > _PART_SECONDS):
                yield part
                part, size, started = defaultdict(list), 0, time.monotonic()
        if part:
            yield part

    def commit(part: Mapping[Layer, list[Encoded]]) -> None:
        for layer, clips in part.items():
            writers[layer].commit(clips)

    for _ in map_ahead(commit, parts(), ahead=1, threads=1):
        pass
    for layer, writer in writers.items():
        writer.drop(filled[layer].skipped)
        filled[layer].flushed = rounding[layer].flushed()
    return filled


def _usable(
    outcome: Outcome, position: int, provenance: Provenance, filled: Filled
) -> Encoded | None:
    """The clip's frames of one layer, if they can be stored. Either way `filled` is updated."""
    if outcome.encoded is None:
        filled.skipped[outcome.path] = str(outcome.note)
        return None
    frames = (outcome.encoded.frames, *outcome.further)[position]
    try:
        check_storable(frames, provenance)
    except ClipError as error:
        filled.skipped[outcome.path] = str(error)
        return None
    if outcome.note:
        filled.notes[outcome.path] = outcome.note
    filled.fingerprints[outcome.path] = outcome.encoded.fingerprint
    return replace(outcome.encoded, frames=frames)
