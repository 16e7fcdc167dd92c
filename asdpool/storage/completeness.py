"""Whether a cache holds its whole data set."""

from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.storage.reader import Cache
from asdpool.storage.shards import shard_index


def check_complete(cache: Cache) -> list[Note]:
    """Refuse a cache whose extraction is unfinished, and name the clips that it skipped."""
    if due := [absent.entry.path for absent in cache.absent if absent.reason is None]:
        which, remedy = f"such as {due[0]}", "its extraction is unfinished, so run it again"
        if count := cache.shards:
            indices = sorted({shard_index(path, count) for path in due})
            shards = [f"{i}/{count}" if i else f"0/{count} (or {count}/{count})" for i in indices]
            which, remedy = f"of shard {some_of(shards, 8)}", "let those jobs finish or run again"
        raise AsdpoolError(f"{cache.name} lacks {len(due)} clips, {which}; {remedy}")
    if not (skipped := [absent.entry.path for absent in cache.absent]):
        return []
    text = (
        f"the results leave out {len(skipped)} of the data set's {len(cache) + len(skipped)} "
        f"clips, which extraction skipped: {some_of(skipped)} (`asdpool info` gives the reasons)"
    )
    return [Note(text, "data")]
