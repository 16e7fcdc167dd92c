"""Whether a cache holds its whole data set."""

from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.storage.reader import Cache
from asdpool.storage.shards import shards_of


def check_complete(cache: Cache) -> list[Note]:
    """Refuse a cache whose extraction is unfinished, and name the clips that it skipped."""
    due = [absent.entry.path for absent in cache.absent if absent.reason is None]
    if due and cache.shards:
        shards = [str(shard) for shard in shards_of(due, cache.shards)]
        raise AsdpoolError(
            f"{cache.name} lacks {len(due)} clips, of shard {some_of(shards, 8)}, which are "
            "new or have changed; let those jobs finish or run them again"
        )
    if due:
        raise AsdpoolError(
            f"{cache.name} lacks {len(due)} clips ({some_of(due, 1)}): its extraction is "
            "unfinished; run extract or import again, which does only what is missing"
        )
    if not (skipped := [absent.entry.path for absent in cache.absent]):
        return []
    text = (
        f"the results leave out {len(skipped)} of the data set's {len(cache) + len(skipped)} "
        f"clips, which extraction skipped: {some_of(skipped)} (`asdpool info` gives the reasons)"
    )
    return [Note(text, "data")]
