"""Bringing a cache up to date with a data set, doing only what is missing."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from asdpool.common.clips import Entry
from asdpool.common.cluster import run_tasks, worker_count
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.progress import progress
from asdpool.extract.rivals import content_digest, refuse_mixture, same_data
from asdpool.extract.sharding import find_outdated, stamp_shards
from asdpool.extract.sources import Item, Source
from asdpool.extract.tasks import Filled, Survey, fill, survey
from asdpool.storage import CacheWriter, Provenance, cache_exists, open_writer
from asdpool.storage.location import Address
from asdpool.storage.rounding import rounding_notes
from asdpool.storage.shards import Shard

if TYPE_CHECKING:
    from distributed import Client

R = TypeVar("R")

_TASKS_PER_WORKER = 4
_MOST_CLIPS_PER_FILL, _MOST_CLIPS_PER_SURVEY = 256, 16_384


@dataclass(frozen=True)
class Extraction:
    """What one run did to a cache, in clips. `skipped` gives the reason for each bad one.

    `digest` identifies the clips, labels and recordings that the run left. A shard has none.
    """

    extracted: int
    unchanged: int
    repaired: int
    removed: int
    skipped: Mapping[str, str]
    digest: str = field(default="", repr=False, compare=False)


@dataclass(frozen=True)
class Inventory:
    """A whole data set: what it says of each clip, and where each is."""

    entries: Sequence[Entry]
    items: Sequence[Item]
    edition: int | None


@dataclass(frozen=True)
class Destination:
    """The cache to fill, in a form that can be sent to workers."""

    address: Address
    provenance: Provenance

    @property
    def location(self) -> str:
        return self.address.location

    def open(self, *, shared: bool) -> CacheWriter:
        options = self.address.options
        return open_writer(self.location, self.provenance, shared=shared, storage_options=options)

    def exists(self) -> bool:
        return cache_exists(self.location, storage_options=self.address.options)


def update_cache(
    source: Source,
    target: Destination,
    listing: Inventory,
    *,
    relist: Callable[[int], Inventory] | None,
    verify: bool = True,
    shard: Shard | None = None,
    client: "Client | None" = None,
) -> Extraction:
    """Make the cache hold the listed clips. Under `shard`, list all but encode only its share.

    `relist` lists the data again under the edition that the cache records.
    """
    shared = shard is not None or client is not None
    mine = [item for item in listing.items if shard is None or item.path in shard]
    # Stamped before any is hashed: a file that changes meanwhile looks changed to the next job.
    stamps = stamp_shards(listing.items, shard.count) if shard else []
    with ExitStack() as stack:
        # A new cache is made only once there is something to put in it. Else a refused run
        # would leave an empty cache that insists on the refused settings.
        writer = stack.enter_context(target.open(shared=shared)) if target.exists() else None
        if writer:
            stack.enter_context(same_data(source, writer, listing.items))
            if relist and writer.edition and writer.edition != listing.edition:
                listing = relist(writer.edition)
        spread = partial(_spread, source=source, target=target, client=client)
        found = Survey()
        look = partial(survey, verify=verify)
        for piece in spread(look, writer, mine, "Checking clips", _MOST_CLIPS_PER_SURVEY):
            found.add(piece)
        _check_space(target, sum(found.steps.values()))
        if not writer:
            if mine and not found.steps and shard is None:
                path, reason = next(iter(found.unusable.items()))
                raise AsdpoolError(f"no clip can be used, out of {len(mine)}; {path}: {reason}")
            writer = stack.enter_context(target.open(shared=shared))
            stack.enter_context(same_data(source, writer, listing.items))

        entries = listing.entries
        removed = {entry.path for entry in writer.listed} - {entry.path for entry in entries}
        # Outdated frames stop counting first, so that an interrupted run never leaves them in use.
        if outdated := {**dict.fromkeys(found.changed), **found.unusable}:
            writer.drop(outdated)
        _set_listing(source, writer, listing, stamps, found.fingerprints)
        filled = Filled(skipped=dict(found.unusable))
        for path, reason in found.unchecked.items():
            filled.skipped[path] = f"{reason}; its cached frames are kept, and still count"
        due = [item for item in mine if item.path in found.steps]
        for done in spread(fill, writer, due, "Extracting", _MOST_CLIPS_PER_FILL):
            filled.add(done)

        # Other runs may have written meanwhile.
        kept = {item.path for item in mine} - found.steps.keys() - found.unusable.keys()
        seen = {
            path: found.fingerprints.get(path) or writer.stored[path].fingerprint for path in kept
        } | filled.fingerprints
        writer.refresh()
        if shard and writer.listing:  # a job that started later knows the data set better
            listing = replace(listing, entries=writer.listed, edition=writer.edition)
        _set_listing(source, writer, listing, stamps, {})
        refuse_mixture(writer, seen)

    for path, note in sorted(filled.notes.items()):
        warn(f"{path}: {note}")
    warn(*rounding_notes(filled.flushed, target.provenance))
    extracted = found.steps.keys() - filled.skipped.keys()
    return Extraction(
        extracted=len(extracted),
        unchanged=len(mine) - len(extracted) - len(filled.skipped),
        repaired=len(extracted.intersection(found.damaged)),
        removed=len(removed),
        skipped=dict(sorted(filled.skipped.items())),
        digest="" if shard else content_digest(entries, listing.edition, seen),
    )


def _set_listing(
    source: Source,
    writer: CacheWriter,
    listing: Inventory,
    stamps: Sequence[str],
    known: Mapping[str, str],
) -> None:
    """List the data set. A job of an array, which has `stamps`, also names the outdated clips."""
    expected = (
        find_outdated(writer, listing.items, stamps, source.fingerprint, known) if stamps else {}
    )
    writer.set_listing(
        listing.entries,
        edition=listing.edition,
        shards=len(stamps) or None,
        stamps=stamps,
        expected=expected,
    )


def _spread(
    task: Callable[..., R],
    writer: CacheWriter | None,
    items: Sequence[Item],
    description: str,
    most: int,
    *,
    source: Source,
    target: Destination,
    client: "Client | None",
) -> Iterator[R]:
    """Run `task` on all items here, or on batches of at most `most` on the workers."""
    if not items:
        return
    with progress(description, len(items)) as advance:
        if client is None:
            yield task(source, writer, items, advance)
            return
        size = min(most, -(-len(items) // (_TASKS_PER_WORKER * max(1, worker_count(client)))))
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        remote = partial(_on_worker, task, source, target if writer else None)
        for batch, result in run_tasks(client, remote, batches):
            advance(len(batch))
            yield result


def _on_worker(
    task: Callable[..., R], source: Source, target: Destination | None, items: Sequence[Item]
) -> R:
    if target is None:
        return task(source, None, items, lambda steps: None)
    if not target.exists():
        raise AsdpoolError(
            f"a Dask worker cannot see the cache {target.location}; put it on storage that all "
            "machines share, under the same name"
        )
    # Its own provenance, so that a worker with other weights is refused.
    own = replace(target, provenance=source.provenance())
    with own.open(shared=True) as writer:
        return task(source, writer, items, lambda steps: None)


def _check_space(target: Destination, steps: int) -> None:
    if "://" in target.location:
        return
    frame = target.provenance
    needed = steps * frame.frame_bytes
    path = Path(target.location)
    free = shutil.disk_usage(next(filter(os.path.exists, (path, *path.parents)))).free
    if needed > free:
        smaller = ", or use --dtype float16 for half the size" if frame.dtype == "float32" else ""
        raise AsdpoolError(
            f"{target.location}: the frames need about {needed / 1e9:.3g} GB, but only "
            f"{free / 1e9:.3g} GB are free; make room, choose another disk{smaller}"
        )
