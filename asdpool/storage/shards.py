"""Dividing a data set among independent jobs."""

import re
import zlib
from dataclasses import dataclass

from asdpool.common.errors import AsdpoolError

MAX_SHARDS = 100_000


@dataclass(frozen=True)
class Shard:
    """One of `count` shares. A clip's share follows from its path alone."""

    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        """Read ``I/N``. N/N is 0/N, so job arrays may count from 0 or from 1."""
        match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
        if not match or not 1 <= int(match[2]) <= MAX_SHARDS or int(match[1]) > int(match[2]):
            raise AsdpoolError(
                f"a shard is I/N, with I from 0 to N - 1 (or from 1 to N) and N at most "
                f"{MAX_SHARDS}, not {text!r}"
            )
        return cls(int(match[1]) % int(match[2]), int(match[2]))

    def __contains__(self, path: str) -> bool:
        return shard_index(path, self.count) == self.index


def shard_index(path: str, count: int) -> int:
    """Which of `count` shards holds this path."""
    return zlib.crc32(path.encode(errors="surrogatepass")) % count
