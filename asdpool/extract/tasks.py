"""The two tasks of filling a cache, which run unchanged here or on a Dask worker."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import map_ahead, thread_map
from asdpool.extract.sources import Item, Outcome, Source
from asdpool.storage import PART_BYTES, CacheWriter, Encoded, check_storable
from asdpool.storage.rounding import RoundingCheck

_PART_SECONDS = 30.0  # a slow encoder commits at least this often, so that a kill loses little
_SURVEY_BATCH = 64


@dataclass
class Survey:
    """What the cache lacks of some items."""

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
    """What became of the items that were to be encoded."""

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
    writer: CacheWriter | None,
    items: Sequence[Item],
    advance: Advance,
    *,
    verify: bool,
) -> Survey:
    """Find the new, changed and damaged items. No audio is decoded and nothing is written."""
    stored = writer.stored if writer else {}
    paths = [item.path for item in items if item.path in stored]
    damaged = writer.damaged(paths) if writer and verify else set()

    def survey_batch(start: int) -> Survey:
        found = Survey()
        batch = items[start : start + _SURVEY_BATCH]
        for item in batch:
            try:
                if item.path in stored:
                    found.fingerprints[item.path] = source.fingerprint(item)
                    if found.fingerprints[item.path] != stored[item.path].fingerprint:
                        found.changed.append(item.path)
                    elif item.path in damaged:
                        found.damaged.append(item.path)
                    else:
                        continue
                found.steps[item.path] = source.expected_steps(item)
            except ClipError as error:
                # Its disk may only be away, which is no reason to lose its frames.
                intact = item.path in stored and item.path not in (*found.changed, *found.damaged)
                (found.unchecked if intact else found.unusable)[item.path] = str(error)
        advance(len(batch))
        return found

    whole = Survey()
    for found in thread_map(survey_batch, range(0, len(items), _SURVEY_BATCH)):
        whole.add(found)
    return whole


def fill(source: Source, writer: CacheWriter, items: Sequence[Item], advance: Advance) -> Filled:
    """Encode and commit the items. One part is written while the next is encoded."""
    filled = Filled()
    provenance = source.provenance()
    rounding = RoundingCheck(provenance)

    def usable(outcome: Outcome) -> Encoded | None:
        if outcome.encoded is None:
            filled.skipped[outcome.path] = str(outcome.note)
            return None
        try:
            check_storable(outcome.encoded.frames, provenance)
        except ClipError as error:
            filled.skipped[outcome.path] = str(error)
            return None
        rounding.add(outcome.encoded)
        if outcome.note:
            filled.notes[outcome.path] = outcome.note
        filled.fingerprints[outcome.path] = outcome.encoded.fingerprint
        return outcome.encoded

    def parts() -> Iterator[list[Encoded]]:
        part: list[Encoded] = []
        size, started = 0, time.monotonic()
        for outcome in source.encode(items):
            advance(1)
            if (encoded := usable(outcome)) is None:
                continue
            part.append(encoded)
            size += encoded.frames.nbytes
            if size >= PART_BYTES or time.monotonic() - started > _PART_SECONDS:
                yield part
                part, size, started = [], 0, time.monotonic()
        if part:
            yield part

    for _ in map_ahead(writer.commit, parts(), ahead=1, threads=1):
        pass
    if filled.skipped:
        writer.drop(filled.skipped)
    filled.flushed = rounding.flushed()
    return filled
