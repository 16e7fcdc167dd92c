"""The two tasks of filling a cache, which run unchanged here or on a Dask worker.

Both take a writer for each layer, and report on each. An encoder without layers has one, None.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from typing import TypeVar

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import thread_map
from asdpool.extract.sources import Item, Layer, Source, Stopwatch
from asdpool.storage import PART_BYTES, CacheWriter, Encoded

WRITERS = 4  # parts that are written at once, so that the disk works while another is synced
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
    busy: Counter[str] = field(default_factory=Counter)  # seconds, by stage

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
    reports, watch = {layer: Report() for layer in writers}, Stopwatch()
    part_bytes = PART_BYTES * min(len(writers), _FULL_PARTS)

    def parts() -> Iterator[tuple[Layer, Sequence[Encoded]]]:
        clips, size, started = [], 0, time.monotonic()
        for path, layers, note in source.encode(items, list(writers), watch):
            advance(1)
            for report in reports.values():
                (report.notes if layers else report.skipped).update({path: note} if note else {})
            clips += [layers] if layers else []
            size += sum(layer.frames.nbytes for layer in layers)
            if size >= part_bytes or (clips and time.monotonic() - started > _PART_SECONDS):
                yield from zip(writers, zip(*clips, strict=True), strict=True)
                clips, size, started = [], 0, time.monotonic()
        yield from zip(writers, zip(*clips, strict=True), strict=True) if clips else ()

    @watch.stage("the disk")
    def commit(layer: Layer, clips: Sequence[Encoded]) -> None:
        skipped, fingerprints = reports[layer].skipped, reports[layer].fingerprints
        writers[layer].commit(clips, skipped=skipped)
        fingerprints |= {clip.path: clip.fingerprint for clip in clips if clip.path not in skipped}

    most_at_once, writing = 1, set[Future[None]]()
    with ThreadPoolExecutor(WRITERS, "asdpool-writer") as threads:
        for part in parts():
            done, writing = wait(writing, None if len(writing) == WRITERS else 0, FIRST_COMPLETED)
            for write in done:
                write.result()
            writing.add(threads.submit(commit, *part))
            most_at_once = max(most_at_once, len(writing))
        for write in writing:
            write.result()
    watch.seconds["the disk"] /= most_at_once
    for layer, report in reports.items():
        report.busy.update(watch.seconds)
        writers[layer].drop(report.skipped)
    return reports
