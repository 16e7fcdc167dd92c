"""The two tasks of filling a cache, which run unchanged here or on a Dask worker.

Both take a writer for each layer, and report on each. An encoder without layers has one, None.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TypeVar

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import map_ahead, thread_map
from asdpool.extract.sources import Item, Layer, Outcome, Source
from asdpool.storage import PART_BYTES, CacheWriter, Encoded, Provenance, check_storable
from asdpool.storage.rounding import RoundingCheck

_PART_SECONDS = 30.0  # a slow encoder commits at least this often, so that a kill loses little
_FULL_PARTS = 4  # more layers than this share the memory of so many parts
_SURVEY_BATCH, _TRIAL_ITEMS, _STRETCH = 64, 8, 8192
_WORTH_A_THREAD = 100e-6  # seconds for an item; below it, threads mostly wait for the GIL

R = TypeVar("R")
Writers = Mapping[Layer, CacheWriter]


@dataclass
class Survey:
    """What one layer lacks of some items."""

    steps: dict[str, int] = field(default_factory=dict)  # frames expected of each clip to encode
    unusable: dict[str, str] = field(default_factory=dict)  # the reason for each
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
    """What became of the items that were to be encoded for one layer."""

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
    stored = {
        layer: writers[layer].stored if layer in writers else {} for layer in (*writers, *chosen)
    }
    damaged = {
        layer: writers[layer].damaged(item.path for item in items)
        for layer in chosen
        if verify and layer in writers
    }

    def survey_batch(batch: Sequence[Item]) -> dict[Layer, Survey]:
        surveys = {layer: Survey() for layer in stored}
        fingerprint, expected_steps = cache(source.fingerprint), cache(source.expected_steps)
        for item in batch:
            for layer, found in surveys.items():
                path, clip = item.path, stored[layer].get(item.path)
                try:
                    if clip:
                        found.fingerprints[path] = fingerprint(item)
                        if found.fingerprints[path] != clip.fingerprint:
                            found.changed.append(path)
                        elif path in damaged.get(layer, ()):
                            found.damaged.append(path)
                        else:
                            continue
                    if layer in chosen:
                        found.steps[path] = expected_steps(item)
                except ClipError as error:
                    # Its disk may only be away, which is no reason to lose its frames.
                    intact = clip and path not in (*found.changed, *found.damaged)
                    (found.unchecked if intact else found.unusable)[path] = str(error)
        advance(len(batch))
        return surveys

    whole = {layer: Survey() for layer in stored}
    for surveys in _in_batches(survey_batch, items):
        for layer, found in surveys.items():
            whole[layer].add(found)
    return whole


def _in_batches(look: Callable[[Sequence[Item]], R], items: Sequence[Item]) -> Iterator[R]:
    """On threads, but for stretches whose first files prove to be tiny and at hand."""
    for first in range(0, len(items), _STRETCH):
        stretch, started = items[first : first + _STRETCH], time.perf_counter()
        trial = look(stretch[:_TRIAL_ITEMS])
        is_quick = time.perf_counter() - started < _TRIAL_ITEMS * _WORTH_A_THREAD
        yield trial
        starts = range(_TRIAL_ITEMS, len(stretch), _SURVEY_BATCH)
        batches = (stretch[start : start + _SURVEY_BATCH] for start in starts)
        yield from map(look, batches) if is_quick else thread_map(look, batches)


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
    """The clip's frames of one layer, if they can be stored. `filled` records the answer."""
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
