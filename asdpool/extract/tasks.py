"""The two tasks of filling a cache, which run unchanged here or on a Dask worker.

Both take a writer for each layer, and report on each. An encoder without layers has one, None.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from typing import TypeVar

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import map_ahead, thread_map
from asdpool.extract.sources import Item, Layer, Source
from asdpool.storage import PART_BYTES, CacheWriter, Encoded, check_storable

_PART_SECONDS = 30.0  # a slow encoder commits at least this often, so that a kill loses little
_FULL_PARTS = 4  # more layers than this share the memory of so many parts
_BATCH = 32
_WORTH_A_THREAD = 100e-6  # seconds for an item; below it, threads mostly wait for the GIL

R = TypeVar("R")
Writers = Mapping[Layer, CacheWriter]


@dataclass
class Report:
    """What tasks found and did in one layer, by the clips' paths."""

    steps: dict[str, int] = field(default_factory=dict)  # frames expected of each clip to encode
    skipped: dict[str, str] = field(default_factory=dict)  # why each cannot be encoded
    unchecked: dict[str, str] = field(default_factory=dict)  # stored, but the file is unreadable
    changed: set[str] = field(default_factory=set)  # stored, but from other content
    damaged: set[str] = field(default_factory=set)
    notes: dict[str, str] = field(default_factory=dict)
    fingerprints: dict[str, str] = field(default_factory=dict)  # of the kept and committed clips

    def add(self, other: "Report") -> None:
        for name, entries in vars(other).items():
            getattr(self, name).update(entries)


def scan(
    read: Callable[[Item], R], items: Sequence[Item], advance: Advance = lambda steps: None
) -> dict[str, R | ClipError]:
    """``read(item)`` or its error, by path. On threads, unless the first items prove too quick."""

    def attempt(item: Item) -> tuple[str, R | ClipError]:
        try:
            return item.path, read(item)
        except ClipError as error:
            return item.path, ClipError(str(error))  # without the frames of its traceback

    def read_batch(start: int) -> list[tuple[str, R | ClipError]]:
        results = list(map(attempt, items[start : start + _BATCH]))
        advance(len(results))
        return results

    started, first = time.perf_counter(), read_batch(0)
    run = map if time.perf_counter() - started < _BATCH * _WORTH_A_THREAD else thread_map
    return dict(chain(first, *run(read_batch, range(_BATCH, len(items), _BATCH))))


def survey(
    source: Source,
    writers: Writers,
    items: Sequence[Item],
    advance: Advance,
    *,
    chosen: Sequence[Layer],
    verify: bool,
) -> dict[Layer, Report]:
    """Find the new, changed and damaged items. No audio is decoded and nothing is written.

    Of a layer that is not `chosen`, only the changed items are found, and no frames are read.
    """
    reports = {layer: Report() for layer in (*writers, *chosen)}
    held = {*chain.from_iterable(writer.stored for writer in writers.values())}
    present = scan(source.fingerprint, [item for item in items if item.path in held], advance)
    for layer, writer in writers.items():
        report, stored = reports[layer], writer.stored
        damaged = writer.damaged(present) if verify and layer in chosen else ()
        for path, fingerprint in present.items():
            if (clip := stored.get(path)) is None:
                continue
            if isinstance(fingerprint, ClipError):  # its disk may be unmounted
                report.unchecked[path] = f"{fingerprint}; its cached frames are kept and count"
                report.fingerprints[path] = clip.fingerprint
            elif fingerprint != clip.fingerprint:
                report.changed.add(path)
            elif path in damaged:
                report.damaged.add(path)
            else:
                report.fingerprints[path] = fingerprint
    kept = set.intersection(*({*reports[layer].fingerprints} for layer in chosen))
    due = [item for item in items if item.path not in kept]
    headers = scan(source.expected_steps, [item for item in due if item.path not in held], advance)
    headers |= scan(source.expected_steps, [item for item in due if item.path in held])
    for report in map(reports.__getitem__, chosen):
        for path in filterfalse(report.fingerprints.__contains__, headers):
            if isinstance(steps := headers[path], ClipError):
                report.skipped[path] = str(steps)
            else:
                report.steps[path] = steps
    return reports


def fill(
    source: Source, writers: Writers, items: Sequence[Item], advance: Advance
) -> dict[Layer, Report]:
    """Encode the items for all the writers in one pass. Parts are written while more is encoded."""
    reports = {layer: Report() for layer in writers}
    part_bytes = PART_BYTES * min(len(writers), _FULL_PARTS)

    def parts() -> Iterator[dict[Layer, list[Encoded]]]:
        part: dict[Layer, list[Encoded]] = defaultdict(list)
        size, started = 0, time.monotonic()
        for path, layers, note in source.encode(items, list(writers)):
            advance(1)
            for position, (layer, report) in enumerate(reports.items()):
                try:
                    if not layers:
                        raise ClipError(note)
                    check_storable(layers[position].frames, writers[layer].provenance)
                except ClipError as error:
                    report.skipped[path] = str(error)
                    continue
                report.notes |= {path: note} if note else {}
                report.fingerprints[path] = layers[position].fingerprint
                part[layer].append(layers[position])
                size += layers[position].frames.nbytes
            if size >= part_bytes or (part and time.monotonic() - started > _PART_SECONDS):
                yield part
                part, size, started = defaultdict(list), 0, time.monotonic()
        yield part

    def commit(part: Mapping[Layer, list[Encoded]]) -> None:
        for layer, clips in part.items():
            writers[layer].commit(clips)

    for _ in map_ahead(commit, parts(), ahead=1, threads=1):
        pass
    for layer, writer in writers.items():
        writer.drop(reports[layer].skipped)
    return reports
