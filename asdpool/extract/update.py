"""Bringing a cache up to date with a data set, doing only what is missing."""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial

from asdpool.common.clips import Columns
from asdpool.common.cluster import Client, run_tasks, worker_count
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.progress import progress
from asdpool.extract.conflicts import (
    claim,
    content_digest,
    find_outdated,
    refuse_mixture,
    refuse_other_data,
    stamp_shards,
)
from asdpool.extract.destination import Destination
from asdpool.extract.sources import Item, Layer, Source
from asdpool.extract.tasks import Report, Writers, fill, survey
from asdpool.storage.location import Shard
from asdpool.storage.records import Listing

_MOST_CLIPS_PER_FILL, _MOST_CLIPS_PER_SURVEY = 256, 16_384
_TASKS_PER_WORKER = 4

Task = Callable[..., dict[Layer, Report]]


@dataclass(frozen=True)
class Extraction:
    """What one run did to a cache, in clips. `skipped` gives the reason for each bad one.

    `digests` identifies, by layer, the clips, labels and recordings that the run left. For a
    shard they are empty texts. `channel` says what was heard, if recordings have several.
    `seconds` is the time in which clips were extracted, and `bottleneck` the stage that held the
    others back: ``decoding``, ``the model`` or ``the disk``.
    """

    extracted: int
    unchanged: int
    repaired: int
    removed: int
    skipped: Mapping[str, str]
    digests: Mapping[Layer, str] = field(default_factory=dict, repr=False, compare=False)
    channel: str = ""
    seconds: float = field(default=0.0, compare=False)
    bottleneck: str = field(default="", compare=False)


@dataclass(frozen=True)
class Inventory:
    """A whole data set: the labels of its clips, and their files."""

    columns: Columns
    items: Sequence[Item]
    edition: int | None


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
    """Make the chosen layers hold the listed clips. Under `shard`, encode only its share.

    The cache's other layers get the same listing, and lose their outdated frames. `relist` lists
    the data again under the edition that the cache records.
    """
    shared, chosen = shard is not None or client is not None, target.chosen
    share = [item for item in listing.items if shard is None or item.path in shard]
    # Stamped before any is hashed: a file that changes meanwhile looks changed to the next job.
    stamps = stamp_shards(listing.items, shard.count) if shard else []
    reports: dict[Layer, Report] = defaultdict(Report)

    def run(task: Task, writers: Writers, items: Sequence[Item], title: str, most: int) -> None:
        """Run `task` on all items here, or on batches of at most `most` on the workers."""
        with progress(title, len(items)) as advance:
            results = [] if client is not None else [task(source, writers, items, advance)]
            if client is not None:
                remote = partial(_on_worker, task, source, target, list(writers))
                for batch, result in run_tasks(client, remote, _batches(items, most, client)):
                    advance(len(batch))
                    results.append(result)
        for layer, report in (pair for result in results for pair in result.items()):
            reports[layer].add(report)

    with ExitStack() as stack:
        # A new cache or layer is made only once there is something to put in it. Else a refused
        # run would leave an empty one, which insists on the refused settings.
        layers = stack.enter_context(target.open(shared=shared)) if target.exists() else None
        writers = {layer: layers[layer] for layer in layers.held()} if layers else {}
        if fullest := max(writers.values(), key=lambda writer: len(writer.stored), default=None):
            refuse_other_data(source, fullest, listing.items)
            if relist and fullest.edition and fullest.edition != listing.edition:
                listing = relist(fullest.edition)
        check = partial(survey, chosen=chosen, verify=verify)
        run(check, writers, share, "Checking clips", _MOST_CLIPS_PER_SURVEY)
        target.check_space({layer: sum(reports[layer].steps.values()) for layer in chosen})
        due = _by_lacking_layers(share, chosen, reports)
        if not (layers or due or shard):
            path, reason = next(iter(reports[chosen[0]].skipped.items()))
            raise AsdpoolError(f"no clip can be used, out of {len(share)}; {path}: {reason}")
        layers = layers or stack.enter_context(target.open(shared=shared))
        usable = [item for items in due.values() for item in items]
        fullest = fullest or layers[layers.held()[0]]
        stack.enter_context(claim(source, fullest, listing.items, usable))
        writers = {layer: layers[layer] for layer in (*chosen, *writers)}

        paths = listing.columns["path"]
        before = [held for writer in writers.values() if (held := writer.listed_paths) != paths]
        # Changed clips are dropped before any encoding, so that a kill leaves no old frames in use.
        for layer, writer in writers.items():
            writer.drop({**dict.fromkeys(sorted(reports[layer].changed)), **reports[layer].skipped})
        _store_listing(source, writers, listing, stamps, is_first=True)
        started = time.perf_counter()
        for lacking, items in due.items():
            run(fill, {n: writers[n] for n in lacking}, items, "Extracting", _MOST_CLIPS_PER_FILL)
        seconds = time.perf_counter() - started
        _store_listing(source, writers, listing, stamps, is_first=False)
        refuse_mixture((writer, reports[layer].fingerprints) for layer, writer in writers.items())
        listed = filter(None, map(writers[chosen[0]].stored.get, paths))
        available = max((clip.audio_channels for clip in listed), default=0)

    total, digests = Report(), {}
    for layer in chosen:
        total.add(reports[layer])
        kept = reports[layer].fingerprints
        digests[layer] = "" if shard else content_digest(listing.columns, listing.edition, kept)
    warn(*(f"{path}: {note}" for path, note in sorted(total.notes.items())))
    skipped = dict(sorted((total.skipped | total.unchecked).items()))
    extracted = total.steps.keys() - skipped.keys()
    return Extraction(
        extracted=len(extracted),
        unchanged=len(share) - len(extracted) - len(skipped),
        repaired=len(extracted & total.damaged),
        removed=len(set().union(*before).difference(paths)),
        skipped=skipped,
        digests=digests,
        channel=target.provenance.channel_among(available),
        seconds=seconds,
        bottleneck=max(total.busy, key=total.busy.__getitem__, default=""),
    )


def _batches(items: Sequence[Item], most: int, client: "Client") -> list[Sequence[Item]]:
    size = min(most, -(-len(items) // (_TASKS_PER_WORKER * max(1, worker_count(client))))) or 1
    return [items[start : start + size] for start in range(0, len(items), size)]


def _on_worker(
    task: Task, source: Source, target: Destination, layers: list[Layer], items: Sequence[Item]
) -> dict[Layer, Report]:
    if not layers:
        return task(source, {}, items, lambda steps: None)
    if not target.exists():
        raise AsdpoolError(
            f"a Dask worker cannot see the cache {target.location}; put it on storage that all "
            "machines share, under the same name"
        )
    # The worker's provenance, so that one with other weights is refused.
    with replace(target, provenance=source.provenance()).open(shared=True) as cache:
        return task(source, {layer: cache[layer] for layer in layers}, items, lambda steps: None)


def _by_lacking_layers(
    items: Sequence[Item], chosen: Sequence[Layer], reports: Mapping[Layer, Report]
) -> dict[tuple[Layer, ...], list[Item]]:
    groups = defaultdict(list)
    for item in items if any(reports[layer].steps for layer in chosen) else ():
        if lacking := tuple(layer for layer in chosen if item.path in reports[layer].steps):
            groups[lacking].append(item)
    return groups


def _store_listing(
    source: Source, writers: Writers, listing: Inventory, stamps: list[str], *, is_first: bool
) -> None:
    """Store the list of clips. A job with a shard, which has `stamps`, names the outdated ones."""
    fingerprint = cache(source.fingerprint)
    for writer in writers.values():
        writer.refresh()
        # Once a shard is done, a job that started later knows the data set better.
        known = writer.listing if stamps and not is_first and writer.listing else listing
        expected = find_outdated(writer, listing.items, stamps, fingerprint) if stamps else {}
        shards = len(stamps) or None
        writer.store_listing(Listing(known.columns, known.edition, shards, False, stamps, expected))
