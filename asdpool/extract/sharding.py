"""Let a job with one shard notice changed files in the others, whose jobs may never run.

Hashing every file in every job would multiply the reading by the number of jobs. So the listing
keeps a stamp of each shard's file sizes and dates, and only shards with a new stamp are hashed.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress

from asdpool.extract.sources import Item
from asdpool.extract.tasks import scan
from asdpool.storage import CacheWriter
from asdpool.storage.shards import shard_index


def stamp_shards(items: Sequence[Item], count: int) -> list[str]:
    """For each shard, a hash that changes when any of its files is written or replaced."""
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
