"""Hash files or read their headers in parallel."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import thread_map
from asdpool.extract.sources import Item

_BATCH, _TIMED_ITEMS, _STRETCH = 64, 8, 4096
_WORTH_A_THREAD = 100e-6  # seconds for an item; below it, threads mostly wait for the GIL

R = TypeVar("R")


def scan(
    read: Callable[[Item], R], items: Sequence[Item], advance: Advance
) -> Iterator[R | ClipError]:
    """Yield ``read(item)`` for each item in order, or the error that it raised.

    Each stretch of items goes to the threads, unless its first few prove too quick for them.
    """

    def read_batch(batch: Sequence[Item]) -> list[R | ClipError]:
        results: list[R | ClipError] = []
        for item in batch:
            try:
                results.append(read(item))
            except ClipError as error:
                results.append(ClipError(str(error)))  # without the frames of its traceback
        advance(len(results))
        return results

    for start in range(0, len(items), _STRETCH):
        stretch, seconds = items[start : start + _STRETCH], []
        for item in stretch[:_TIMED_ITEMS]:
            started = time.perf_counter()
            results = read_batch([item])
            seconds.append(time.perf_counter() - started)
            yield from results
        batches = (stretch[at : at + _BATCH] for at in range(_TIMED_ITEMS, len(stretch), _BATCH))
        run = map if statistics.median(seconds) < _WORTH_A_THREAD else thread_map
        yield from chain.from_iterable(run(read_batch, batches))
