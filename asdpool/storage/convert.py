"""Copying a cache to another kind, place or type."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

from asdpool.common.clips import Entry, columns_of
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, name_layers, parse_layers
from asdpool.common.progress import progress
from asdpool.common.threads import map_ahead
from asdpool.storage.location import Address, StorageOptions, locate
from asdpool.storage.model import PART_BYTES, Encoded
from asdpool.storage.opening import LayerWriters
from asdpool.storage.reader import Cache, cache_layers, open_cache
from asdpool.storage.records import Listing
from asdpool.storage.rounding import RoundingCheck, rounding_notes
from asdpool.storage.writer import CacheWriter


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
        caches = {
            number: stack.enter_context(
                open_cache(source, layer=number, storage_options=storage_options)
            )
            for number in layers
        }
        first = caches[layers[0]]
        if os.path.realpath(place) == os.path.realpath(first.location):
            raise AsdpoolError(f"{place}: a cache cannot be converted into itself; name a new one")
        provenance = replace(first.provenance, dtype=dtype or first.provenance.dtype)
        address = Address(os.fspath(target), storage_options)
        writers = stack.enter_context(
            LayerWriters(address, provenance, shared=False, any_layer=len(layers) > 1)
        )
        if others := [number for number in writers.held() if number not in caches]:
            raise AsdpoolError(
                f"{place} is another cache, with {name_layers(others)}; name a new one"
            )
        # Check the existing layers before adding any, and add all before finishing any.
        order = dict.fromkeys([*writers.held(), *layers])
        copied = {number: _already_copied(caches[number], writers[number]) for number in order}
        for number, kept in copied.items():
            _copy(caches[number], writers[number], kept)


def _entries(cache: Cache) -> list[Entry]:
    return [*cache.clips, *(absent.entry for absent in cache.absent)]


def _listing(cache: Cache) -> Listing:
    return Listing(columns_of(_entries(cache)), cache.edition, cache.shards)


def _already_copied(cache: Cache, writer: CacheWriter) -> set[str]:
    """The clips that the target has already. A target that is another cache is refused."""
    stored, found = writer.stored, writer.listing
    copies = {(copy.path, copy.fingerprint, copy.n_frames) for copy in stored.values()}
    kept = {
        clip.path for clip in cache.clips if (clip.path, clip.fingerprint, clip.n_frames) in copies
    }
    outdated = any(clip.path in stored and clip.path not in kept for clip in _entries(cache))
    if found and not found.converting and (outdated or found != _listing(cache)):
        raise AsdpoolError(
            f"{writer.location} is another cache, with other clips than {cache.location}; "
            "name a new one"
        )
    return kept


def _copy(cache: Cache, writer: CacheWriter, kept: set[str]) -> None:
    listing = _listing(cache)
    kept -= writer.damaged(kept)
    to_copy = [index for index, clip in enumerate(cache.clips) if clip.path not in kept]
    if writer.listing == listing and not to_copy:
        return
    writer.store_listing(replace(listing, converting=True))
    rounding = RoundingCheck(writer.provenance)
    with progress("Converting", len(to_copy)) as advance:
        parts = _parts(cache, to_copy, writer.provenance.frame_bytes)
        for clips in map_ahead(lambda part: _read(cache, part), parts, ahead=1, threads=1):
            writer.commit(clips)
            rounding.add(*clips)
            advance(len(clips))
    writer.drop({absent.entry.path: absent.reason for absent in cache.absent})
    writer.store_listing(listing)
    warn(*rounding_notes(rounding.flushed(), writer.provenance))


def _parts(cache: Cache, indices: list[int], frame_bytes: int) -> Iterator[list[int]]:
    part: list[int] = []
    size = 0
    for index in indices:
        part.append(index)
        size += cache.clips[index].n_frames * frame_bytes
        if size >= PART_BYTES or index == indices[-1]:
            yield part
            part, size = [], 0


def _read(cache: Cache, indices: list[int]) -> list[Encoded]:
    clips = (cache.clips[index] for index in indices)
    return [
        Encoded(clip.path, clip.fingerprint, clip.sample_rate, clip.audio_channels, frames)
        for clip, frames in zip(clips, cache.view(indices), strict=True)
    ]
