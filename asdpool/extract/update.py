"""Bringing a cache up to date with a data set, doing only what is missing."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING

from asdpool.common.clips import Columns
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.layers import name_layers
from asdpool.extract.conflicts import content_digest, refuse_mixture, same_data
from asdpool.extract.destination import Destination, distribute
from asdpool.extract.sharding import find_outdated, stamp_shards
from asdpool.extract.sources import Item, Layer, Source
from asdpool.extract.tasks import Filled, Survey, Writers, fill, survey
from asdpool.storage import CacheWriter
from asdpool.storage.opening import LayerWriters
from asdpool.storage.records import Listing
from asdpool.storage.rounding import rounding_notes
from asdpool.storage.shards import Shard

if TYPE_CHECKING:
    from distributed import Client

_MOST_CLIPS_PER_FILL, _MOST_CLIPS_PER_SURVEY = 256, 16_384


@dataclass(frozen=True)
class Extraction:
    """What one run did to a cache, in clips. `skipped` gives the reason for each bad one.

    `digests` identifies, by layer, the clips, labels and recordings that the run left. For a
    shard they are empty texts.
    """

    extracted: int
    unchanged: int
    repaired: int
    removed: int
    skipped: Mapping[str, str]
    digests: Mapping[Layer, str] = field(default_factory=dict, repr=False, compare=False)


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
    run = partial(distribute, source=source, target=target, client=client)
    with ExitStack() as stack:

        def open_target() -> tuple[LayerWriters, CacheWriter]:
            layers = stack.enter_context(target.open(shared=shared))
            fullest = max(map(layers.__getitem__, layers.held()), key=lambda w: len(w.stored))
            stack.enter_context(same_data(source, fullest, listing.items))
            return layers, fullest

        # A new cache or layer is made only once there is something to put in it. Else a refused
        # run would leave an empty one, which insists on the refused settings.
        layers, fullest = open_target() if target.exists() else (None, None)
        if fullest and relist and fullest.edition and fullest.edition != listing.edition:
            listing = relist(fullest.edition)
        writers = {layer: layers[layer] for layer in layers.held()} if layers else {}
        found: dict[Layer, Survey] = defaultdict(Survey)
        check = partial(survey, chosen=chosen, verify=verify)
        for surveys in run(check, writers, share, "Checking clips", _MOST_CLIPS_PER_SURVEY):
            for layer, piece in surveys.items():
                found[layer].add(piece)
        target.check_space({layer: sum(found[layer].steps.values()) for layer in chosen})
        if layers is None:
            if share and not found[chosen[0]].steps and shard is None:
                path, reason = next(iter(found[chosen[0]].unusable.items()))
                raise AsdpoolError(f"no clip can be used, out of {len(share)}; {path}: {reason}")
            layers, _ = open_target()
        writers = {layer: layers[layer] for layer in (*chosen, *writers)}

        paths = listing.columns["path"]
        before = {layer: writer.listed_paths for layer, writer in writers.items()}
        differing = {layer: set(listed) for layer, listed in before.items() if listed != paths}
        _drop_outdated(source, writers, listing, stamps, found)
        filled: dict[Layer, Filled] = defaultdict(Filled)
        for lacking, due in _by_lacking_layers(share, chosen, found).items():
            due_writers = {layer: writers[layer] for layer in lacking}
            for done in run(fill, due_writers, due, "Extracting", _MOST_CLIPS_PER_FILL):
                for layer, part in done.items():
                    filled[layer].add(part)
        seen = {
            layer: _fingerprints(writers[layer], found[layer], filled[layer]) for layer in writers
        }
        _check_other_runs(source, writers, listing, stamps, seen)

    flushed = {folder for layer in chosen for folder in filled[layer].flushed}
    warn(*rounding_notes(flushed, target.provenance))
    others = [layer for layer in writers if layer not in chosen]
    grown = {layer for layer, listed in differing.items() if not listed.issuperset(paths)}
    if behind := [layer for layer in others if found[layer].changed or layer in grown]:
        text = (
            f"clips are now missing from {name_layers(behind)}; extract without --layer adds them"
        )
        warn(Note(text, "data").about(target.location))
    return replace(
        _summary(len(share), [(found[layer], filled[layer]) for layer in chosen]),
        removed=len(set().union(*differing.values()).difference(paths)),
        digests={
            layer: "" if shard else content_digest(listing.columns, listing.edition, seen[layer])
            for layer in chosen
        },
    )


def _drop_outdated(
    source: Source,
    writers: Writers,
    listing: Inventory,
    stamps: Sequence[str],
    found: Mapping[Layer, Survey],
) -> None:
    """Drop changed clips before any encoding, so that a killed run leaves no old frames in use."""
    for layer, writer in writers.items():
        writer.drop({**dict.fromkeys(found[layer].changed), **found[layer].unusable})
    fingerprint = cache(source.fingerprint)
    for layer, writer in writers.items():
        _set_listing(writer, listing, stamps, fingerprint, found[layer].fingerprints)


def _by_lacking_layers(
    items: Sequence[Item], chosen: Sequence[Layer], found: Mapping[Layer, Survey]
) -> dict[tuple[Layer, ...], list[Item]]:
    groups = defaultdict(list)
    for item in items if any(found[layer].steps for layer in chosen) else ():
        if lacking := tuple(layer for layer in chosen if item.path in found[layer].steps):
            groups[lacking].append(item)
    return groups


def _fingerprints(writer: CacheWriter, found: Survey, filled: Filled) -> dict[str, str]:
    """The fingerprints of the clips that this run kept or stored."""
    kept, stored = found.fingerprints.copy(), writer.stored
    for path in (*found.changed, *found.damaged):
        kept.pop(path, None)
    unread = {path: stored[path].fingerprint for path in found.unchecked if path in stored}
    return kept | unread | filled.fingerprints


def _check_other_runs(
    source: Source,
    writers: Writers,
    listing: Inventory,
    stamps: Sequence[str],
    seen: Mapping[Layer, Mapping[str, str]],
) -> None:
    """Check what other runs wrote meanwhile against what this one has `seen`."""
    fingerprint = cache(source.fingerprint)
    earlier = {layer: writer.stored for layer, writer in writers.items()}
    for writer in writers.values():
        writer.refresh()
        if stamps and writer.listing:  # a job that started later knows the data set better
            listing = replace(listing, columns=writer.listing.columns, edition=writer.edition)
        _set_listing(writer, listing, stamps, fingerprint, {})
    refuse_mixture(
        (writer, seen[layer])
        for layer, writer in writers.items()
        if writer.stored is not earlier[layer]  # it is the same object unless a record was added
    )


def _set_listing(
    writer: CacheWriter,
    listing: Inventory,
    stamps: Sequence[str],
    fingerprint: Callable[[Item], str],
    known: Mapping[str, str],
) -> None:
    """Store the list of clips. A job with a shard, which has `stamps`, names the outdated ones."""
    expected = find_outdated(writer, listing.items, stamps, fingerprint, known) if stamps else {}
    shards = len(stamps) or None
    writer.store_listing(
        Listing(listing.columns, listing.edition, shards, False, [*stamps], expected)
    )


def _summary(clips: int, layers: Sequence[tuple[Survey, Filled]]) -> Extraction:
    """Warn of the clips' notes, and count each clip once over all the layers."""
    found, filled = Survey(), Filled()
    for layer_found, layer_filled in layers:
        found.add(layer_found)
        filled.add(layer_filled)
    skipped = found.unusable | filled.skipped
    for path, reason in found.unchecked.items():
        skipped[path] = f"{reason}; its cached frames are kept, and still count"
    for path, note in sorted(filled.notes.items()):
        warn(f"{path}: {note}")
    extracted = found.steps.keys() - skipped.keys()
    return Extraction(
        extracted=len(extracted),
        unchanged=clips - len(extracted) - len(skipped),
        repaired=len(extracted.intersection(found.damaged)),
        removed=0,
        skipped=dict(sorted(skipped.items())),
    )
