"""Copying a cache to another kind, place or type."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.progress import progress
from asdpool.common.threads import map_ahead
from asdpool.storage.location import StorageOptions, locate
from asdpool.storage.model import PART_BYTES, Encoded
from asdpool.storage.reader import Cache, open_cache
from asdpool.storage.records import Listing
from asdpool.storage.rounding import RoundingCheck, rounding_notes
from asdpool.storage.writer import CacheWriter, open_writer


def convert_cache(
    source: StrPath,
    target: StrPath,
    *,
    dtype: Literal["float32", "float16"] | None = None,
    storage_options: StorageOptions = None,
) -> None:
    """Copy `source` to the new cache `target`, without the frames of changed or removed clips.

    Readers refuse `target` until the copy is whole. After an interruption the same call goes on
    where it stopped. `dtype` is the type to store, by default the source's.
    """
    with open_cache(source, storage_options=storage_options) as cache:
        place = locate(target, storage_options).location
        if os.path.realpath(place) == os.path.realpath(cache.location):
            raise AsdpoolError(f"{place}: a cache cannot be converted into itself; name a new one")
        provenance = replace(cache.provenance, dtype=dtype or cache.provenance.dtype)
        with open_writer(target, provenance, storage_options=storage_options) as writer:
            _copy(cache, writer)


def _copy(cache: Cache, writer: CacheWriter) -> None:
    entries = [*cache.clips, *(absent.entry for absent in cache.absent)]
    finished = Listing(Listing.columns_of(entries), cache.edition, cache.shards, False)
    stored, found = writer.stored, writer.listing
    copies = {(copy.path, copy.fingerprint, copy.n_frames) for copy in stored.values()}
    kept = {one.path for one in cache.clips if (one.path, one.fingerprint, one.n_frames) in copies}
    outdated = [entry.path for entry in entries if entry.path in stored and entry.path not in kept]
    if found and not found.converting and (found != finished or outdated):
        raise AsdpoolError(
            f"{writer.location} is another cache, with other clips than {cache.location}; "
            "name a new one"
        )
    kept -= writer.damaged(kept)
    to_copy = [index for index, clip in enumerate(cache.clips) if clip.path not in kept]
    if found == finished and not to_copy:
        return
    writer.set_listing(entries, edition=cache.edition, shards=cache.shards, converting=True)
    rounding = RoundingCheck(writer.provenance)
    with progress("Converting", len(to_copy)) as advance:
        parts = _parts(cache, to_copy, writer.provenance.frame_bytes)
        for clips in map_ahead(lambda part: _read(cache, part), parts, ahead=1, threads=1):
            writer.commit(clips)
            rounding.add(*clips)
            advance(len(clips))
    writer.drop({absent.entry.path: absent.reason for absent in cache.absent})
    writer.set_listing(entries, edition=cache.edition, shards=cache.shards)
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
