"""Which files of a folder have been heard, in eight bytes for each."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from asdpool.watch.state import StateFile

_MOST_RECENT = 256


class HeardFiles:
    """A set of `FileStat.key`. The latest are kept apart, so that most saves write little."""

    def __init__(self) -> None:
        self._sorted, self._recent = b"", set[int]()

    def __contains__(self, key: object) -> bool:
        keys = np.frombuffer(self._sorted, "<u8")
        at = keys.searchsorted(np.uint64(key))  # type: ignore[arg-type]
        return key in self._recent or keys[at : at + 1].tolist() == [key]

    def add(self, key: int, present: Callable[[], Iterable[int]]) -> None:
        """Now and then, forget the files that are no longer `present`."""
        self._recent.add(key)
        if len(self._recent) >= _MOST_RECENT:
            keys = np.union1d(np.frombuffer(self._sorted, "<u8"), np.fromiter(self._recent, "<u8"))
            self._sorted = keys[np.isin(keys, np.fromiter(present(), "<u8"))].tobytes()
            self._recent = set()

    def state_parts(self) -> dict[str, Any]:
        return {"heard": self._sorted, "recently heard": sorted(self._recent)}

    def restore(self, state: StateFile) -> None:
        self._sorted = state.get("heard", bytes, b"")
        self._recent = state.get("recently heard", set[int], set())
