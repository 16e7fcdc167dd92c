"""Keep a second data set, and the frames of outdated files, out of a cache."""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from asdpool.common.clips import Columns, columns_of
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.extract.sources import Item, Source
from asdpool.extract.tasks import scan
from asdpool.storage import Cache, CacheWriter
from asdpool.storage.location import shard_index

_CLAIMED_CLIPS = 16


@contextmanager
def claim(
    source: Source, writer: CacheWriter, items: Sequence[Item], usable: Sequence[Item]
) -> Iterator[None]:
    """Keep other data out of an empty cache, by the fingerprints of a few of the `usable` items."""
    if not writer.stored:
        sample = scan(source.fingerprint, usable[:: len(usable) // _CLAIMED_CLIPS + 1])
        ours = {path: found for path, found in sample.items() if isinstance(found, str)}
        first = writer.claim(ours)
        if first and first != ours and not _shares_a_clip(source, items, first):
            raise AsdpoolError(
                f"{writer.location}: another run has begun to fill this cache from other data; "
                "give each data set its own cache, or delete this one if that run was killed"
            )
    try:
        writer.refresh()  # a run that has ended left its frames, and no claim
        refuse_other_data(source, writer, items)
        yield
    finally:
        writer.withdraw_claim()


def refuse_other_data(source: Source, writer: CacheWriter, items: Sequence[Item]) -> None:
    """Refuse data that shares no clip with the cache. Data sets often share their file names."""
    held = {path: clip.fingerprint for path, clip in writer.stored.items()}
    if held and not _shares_a_clip(source, items, held):
        raise AsdpoolError(
            f"the data shares no clip with the cache {writer.location}, which holds "
            f"{next(iter(held))} among {len(held)}; give the folder that the cache was made from, "
            "or a new cache"
        )


def _shares_a_clip(source: Source, items: Sequence[Item], known: Mapping[str, str]) -> bool:
    for item in (item for item in items if item.path in known):
        with suppress(ClipError):
            if source.fingerprint(item) == known[item.path]:
                return True
    return False


def refuse_mixture(layers: Iterable[tuple[CacheWriter, Mapping[str, str]]]) -> None:
    """Fail if another run stored clips with other fingerprints, and void them so none is scored."""
    mixed = None
    for writer, ours in layers:
        stored = writer.stored
        foreign = [p for p in ours if p in stored and stored[p].fingerprint != ours[p]]
        writer.drop(dict.fromkeys(foreign))
        mixed = mixed or (writer.location if foreign else None)
    if mixed:
        raise _changed_meanwhile(mixed)


def content_digest(columns: Columns, edition: int | None, fingerprints: Mapping[str, str]) -> str:
    """A hash of a data set: its clips, their labels, and the content of those that have frames."""
    paths, digest = sorted(fingerprints), hashlib.sha256(str(edition).encode())
    for column in (*columns.values(), paths, map(fingerprints.__getitem__, paths)):
        digest.update(hashlib.sha256("\0".join(column).encode(errors="surrogatepass")).digest())
    return digest.hexdigest()


def check_content(cache: Cache, digest: str) -> None:
    """Refuse a cache that no longer holds what an extraction left in it."""
    entries = [*cache.clips, *(absent.entry for absent in cache.absent)]
    fingerprints = {clip.path: clip.fingerprint for clip in cache.clips}
    if content_digest(columns_of(entries), cache.edition, fingerprints) != digest:
        raise _changed_meanwhile(cache.location)


def _changed_meanwhile(location: str) -> AsdpoolError:
    return AsdpoolError(
        f"{location}: another run changed this cache at the same time; run the command again, "
        "and give each data set its own cache"
    )


def stamp_shards(items: Sequence[Item], count: int) -> list[str]:
    """For each shard, a hash that changes when any of its files is written or replaced.

    A job with one shard must notice changed files in the others, whose jobs may never run. Hashing
    every file in every job would multiply the reading, so only shards with a new stamp are hashed.
    """
    facts: list[list[tuple[object, ...]]] = [[] for _ in range(count)]
    for item in items:
        with suppress(OSError):
            status = os.stat(item.file_name)
            # No program can set the time of the last change back, as it can the modification time.
            dates = (status.st_mtime_ns, status.st_ctime_ns)
            facts[shard_index(item.path, count)].append((item.path, status.st_size, *dates))
    return [hashlib.sha256(ascii(shard).encode()).hexdigest()[:16] for shard in facts]


def find_outdated(
    writer: CacheWriter, items: Sequence[Item], stamps: list[str], hash_of: Callable[[Item], str]
) -> dict[str, str]:
    """The present fingerprints of the clips whose stored frames came from other content.

    They go into the listing. A drop would also void what the clip's own job stores meanwhile.
    """
    listing, stored, count = writer.listing, writer.stored, len(stamps)
    before = listing.stamps if listing and len(listing.stamps) == count else [""] * count
    expected = dict(listing.expected) if listing else {}
    moved = {index for index in range(count) if before[index] != stamps[index]}
    known = (item for item in items if item.path in stored or item.path in expected)
    suspects = [item for item in known if shard_index(item.path, count) in moved]
    for path, now in scan(hash_of, suspects).items():
        if isinstance(now, str) and (path in expected or now != stored[path].fingerprint):
            expected[path] = now
    return expected
