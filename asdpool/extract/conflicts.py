"""Refuse to write a second data set into a cache."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from asdpool.common.clips import Columns, columns_of
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.extract.sources import Item, Source
from asdpool.storage import Cache, CacheWriter

_CLAIMED_CLIPS = 16
_CLAIMED_BYTES = 1 << 28  # a larger file takes seconds to hash, and may then be refused


@contextmanager
def same_data(source: Source, writer: CacheWriter, items: Sequence[Item]) -> Iterator[None]:
    """Refuse data that shares no clip with the cache, or with a run that has just begun it.

    Data sets often share their file names, so a clip counts as shared by its content.
    """
    if writer.stored:
        _refuse_other_data(source, writer, items)
        writer.withdraw_claim()  # of a killed run
        yield
        return
    claim = {}
    for item in _claimed(items):
        with suppress(ClipError):
            claim[item.path] = source.fingerprint(item)
    first = writer.claim(claim)
    claimed = ((item, first[item.path]) for item in items if item.path in first)
    if first and first != claim and not _shares_a_clip(source, claimed):
        raise AsdpoolError(
            f"{writer.location}: another run has begun to fill this cache from other data; give "
            "each data set its own cache, or delete this one if that run was killed"
        )
    try:
        writer.refresh()  # a run that has ended left its frames, and no claim
        _refuse_other_data(source, writer, items)
        yield
    finally:
        writer.withdraw_claim()


def _claimed(items: Sequence[Item]) -> list[Item]:
    """A few evenly spaced items to identify the data by: small ones, or else the smallest."""

    def size(item: Item) -> int:
        with suppress(OSError):  # an array in memory has no file
            return item.file.stat().st_size
        return 0

    sample = items[:: max(1, -(-len(items) // _CLAIMED_CLIPS))]
    return [item for item in sample if size(item) <= _CLAIMED_BYTES] or sorted(sample, key=size)[:1]


def _refuse_other_data(source: Source, writer: CacheWriter, items: Sequence[Item]) -> None:
    held = writer.stored
    known = ((item, held[item.path].fingerprint) for item in items if item.path in held)
    if held and not _shares_a_clip(source, known):
        raise AsdpoolError(
            f"the data shares no clip with the cache {writer.location}, which holds "
            f"{next(iter(held))} among {len(held)}; give the folder that the cache was made from, "
            "or a new cache"
        )


def _shares_a_clip(source: Source, known: Iterable[tuple[Item, str]]) -> bool:
    for item, fingerprint in known:
        with suppress(ClipError):
            if source.fingerprint(item) == fingerprint:
                return True
    return False


def refuse_mixture(layers: Iterable[tuple[CacheWriter, Mapping[str, str]]]) -> None:
    """Fail if another run stored clips with other fingerprints, and void them so none is scored."""
    mixed = []
    for writer, fingerprints in layers:
        stored = writer.stored
        foreign = [
            path
            for path, fingerprint in fingerprints.items()
            if (clip := stored.get(path)) and clip.fingerprint != fingerprint
        ]
        writer.drop(dict.fromkeys(foreign))
        mixed += [writer.location] if foreign else []
    if mixed:
        raise _changed_meanwhile(mixed[0])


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
