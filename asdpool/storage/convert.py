"""Copying a cache to another kind, place or type."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Literal

from asdpool.common.clips import columns_of
from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, parse_layers
from asdpool.common.progress import Advance, progress
from asdpool.common.threads import map_ahead
from asdpool.storage.location import Address, StorageOptions, locate
from asdpool.storage.model import PART_BYTES, Encoded
from asdpool.storage.reader import Cache, cache_layers, open_cache
from asdpool.storage.records import Listing
from asdpool.storage.writer import CacheWriter, LayerWriters


def convert_cache(
    source: StrPath,
    target: StrPath,
    *,
    dtype: Literal["float32", "float16"] | None = None,
    layer: LayerChoice = None,
    storage_options: StorageOptions = None,
) -> None:
    """Copy `source` to the new cache `target`, without the frames of changed or removed clips.

    Readers refuse `target` until the copy is whole. After an interruption the same call goes on
    where it stopped. `dtype` is the type to store, by default the source's. `layer` chooses
    some of its layers, by default all.
    """
    chosen = parse_layers(layer)
    held = cache_layers(source, storage_options=storage_options)
    layers: Sequence[int | None] = (chosen if chosen != "all" else ()) or held or [None]
    place = locate(target, storage_options).location
    with ExitStack() as stack:
        open_layer = partial(open_cache, source, storage_options=storage_options)
        caches = {number: stack.enter_context(open_layer(layer=number)) for number in layers}
        first = caches[layers[0]]
        if os.path.realpath(place) == os.path.realpath(first.location):
            raise AsdpoolError(f"{place}: a cache cannot be converted into itself; name a new one")
        provenance = replace(first.provenance, dtype=dtype or first.provenance.dtype)
        address = Address(os.fspath(target), storage_options)
        writers = stack.enter_context(
            LayerWriters(address, provenance, shared=False, any_layer=len(layers) > 1)
        )
        # Check the existing layers before adding any, and add all before finishing any.
        for number in dict.fromkeys([*writers.held(), *layers]):
            if number not in caches or not _is_copy(writers[number], caches[number]):
                raise AsdpoolError(f"{place} is another cache, not a copy of this; name a new one")
        for number, cache in caches.items():
            _copy(cache, writers[number])


def _listing(cache: Cache) -> Listing:
    entries = [*cache.clips, *(absent.entry for absent in cache.absent)]
    return Listing(columns_of(entries), cache.edition, cache.shards)


def _copied(cache: Cache, writer: CacheWriter) -> set[str]:
    """The clips that the target has already."""
    copies = {(copy.path, copy.fingerprint, copy.n_frames) for copy in writer.stored.values()}
    return {c.path for c in cache.clips if (c.path, c.fingerprint, c.n_frames) in copies}


def _is_copy(writer: CacheWriter, cache: Cache) -> bool:
    """Whether the target is new, unfinished, or holds the same clips."""
    if not writer.listing or writer.listing.converting:
        return True
    held = writer.stored.keys() & writer.listed_paths
    return writer.listing == _listing(cache) and held <= _copied(cache, writer)


def _copy(cache: Cache, writer: CacheWriter) -> None:
    listing, kept = _listing(cache), _copied(cache, writer)
    kept -= writer.damaged(kept)
    due = [index for index, clip in enumerate(cache.clips) if clip.path not in kept]
    if due or writer.listing != listing:
        writer.store_listing(replace(listing, converting=True))
        with progress("Converting", len(due)) as advance:
            for _ in map_ahead(writer.commit, _parts(cache, due, advance), ahead=1, threads=1):
                pass
        writer.drop({absent.entry.path: absent.reason for absent in cache.absent})
    writer.store_listing(listing)


def _parts(cache: Cache, indices: list[int], advance: Advance) -> Iterator[list[Encoded]]:
    part, size = [], 0
    for index, frames in zip(indices, cache.view(indices), strict=True):
        clip, size = cache.clips[index], size + frames.nbytes
        source = clip.path, clip.fingerprint, clip.sample_rate, clip.audio_channels
        part.append(Encoded(*source, frames))
        if size >= PART_BYTES or index == indices[-1]:
            yield part
            advance(len(part))
            part, size = [], 0
