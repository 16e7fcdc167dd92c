"""Asking one question of each of many files, on whatever is quickest for files of their size."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import numpy as np

from asdpool.common.errors import ClipError
from asdpool.common.progress import Advance
from asdpool.common.threads import thread_map
from asdpool.extract.sources import Item

_BATCH, _TRIAL_ITEMS, _STRETCH = 64, 8, 4096
_WORTH_A_THREAD = 100e-6  # seconds for an item; below it, threads mostly wait for the GIL

R = TypeVar("R")


class Glance(Generic[R]):
    """The answer for each item, or the error that it raised.

    Threads take the items, but for stretches whose first files prove to be tiny and at hand.
    """

    def __init__(self, ask: Callable[[Item], R], items: Sequence[Item]) -> None:
        self._ask = ask
        self._stretches = [items[at : at + _STRETCH] for at in range(0, len(items), _STRETCH)]
        self._first_trial = self._trial(0) if items else ([], False)

    def answers(self, advance: Advance) -> Iterator[R | ClipError]:
        def look(batch: Sequence[Item]) -> list[R | ClipError]:
            found = _ask_each(self._ask, batch)
            advance(len(found))
            return found

        for number, stretch in enumerate(self._stretches):
            found, is_quick = self._trial(number) if number else self._first_trial
            advance(len(found))
            batches = (stretch[at : at + _BATCH] for at in range(len(found), len(stretch), _BATCH))
            for more in map(look, batches) if is_quick else thread_map(look, batches):
                found += more
            yield from found

    def _trial(self, number: int) -> tuple[list[R | ClipError], bool]:
        """A stretch's first answers, and whether most were quick. A busy machine holds up some."""
        found, times = [], [time.perf_counter()]
        for item in self._stretches[number][:_TRIAL_ITEMS]:
            found += _ask_each(self._ask, [item])
            times.append(time.perf_counter())
        is_quick = bool(2 * sum(np.diff(times) < _WORTH_A_THREAD) > len(found))
        return found, is_quick


def _ask_each(ask: Callable[[Item], R], items: Iterable[Item]) -> list[R | ClipError]:
    found: list[R | ClipError] = []
    for item in items:
        try:
            found.append(ask(item))
        except ClipError as error:
            found.append(ClipError(str(error)))  # without the frames of its traceback
    return found
