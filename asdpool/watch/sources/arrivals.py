"""The files of a folder that are still to be heard, each handed out once it is finished."""

import math
import time
from collections import deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from asdpool.watch.sources.finished import FOLLOWED, SURE, is_finished
from asdpool.watch.sources.order import in_order
from asdpool.watch.sources.pieces import POLL_SECONDS, InputLostError
from asdpool.watch.sources.survey import FolderSurvey, Sighting

LOST_SECONDS = 5.0
_HOLDING_SECONDS = FOLLOWED + 1  # for which an unfinished file keeps the later ones waiting
_MOST_SORTED = 2000  # behind a longer backlog, new files just queue up
_LOOKS_APART = 3  # times what a look took
_BUSY_LOOKS_APART = 50  # while there is a backlog anyway


@dataclass(slots=True)
class Arrival:
    """A file that waits. The times are those of `time.monotonic`."""

    file: Sighting
    came: float
    changed: float
    age: float = 0.0  # for which it had been unchanged when the watch began
    followed: float | None = None  # when a later file came


class Arrivals:
    """The files below `root` whose keys are not in `done`. With `once`, no later ones."""

    def __init__(
        self, root: Path, ignored: Sequence[Path], done: Container[int], once: bool
    ) -> None:
        self._root, self._done, self._once = root, done, once
        self.survey = FolderSurvey(root, ignored)
        self._queue: deque[Arrival] = deque()
        self._names: set[str] = set()
        self._looked: float | None = None
        self._cost, self._asked, self._unlisted = 0.0, 0.0, math.inf
        self.growing: Arrival | None = None  # the file that was last seen to change

    def __iter__(self) -> Iterator[Sighting]:
        return (one.file for one in self._queue)

    def is_settled(self) -> bool:
        """With `once`, whether `next` has had the time to find all that is finished."""
        if self._looked is None:
            return False
        return not self._queue or self._asked - self._looked > _HOLDING_SECONDS

    def next(self) -> Sighting | None:
        """The next finished file, if there is one."""
        self._look()
        place, self._asked = 0, time.monotonic()
        while place < len(self._queue):
            one, now = self._queue[place], time.monotonic()
            seen = self.survey.sight(one.file.name)
            if seen and seen != one.file:
                one.file, one.changed, one.age, self.growing = seen, now, 0.0, one
            wanted = seen is not None and seen.key not in self._done
            unchanged = now - one.changed + (one.age if now - one.changed >= SURE else 0)
            if one.followed is None and place + 1 < len(self._queue):
                one.followed = self._queue[place + 1].came
            # One that goes on growing beside later files was not ended by them.
            followed = one.followed is not None and one.changed < one.followed + _HOLDING_SECONDS
            if not wanted or is_finished(self._root / one.file.name, unchanged, followed):
                del self._queue[place]
                self._names.remove(one.file.name)
                if wanted:
                    return seen
                continue
            if now - max(one.came, one.followed or 0.0) <= _HOLDING_SECONDS:
                break
            place += 1
        return None

    def _look(self) -> None:
        now, first = time.monotonic(), self._looked is None
        apart = self._cost * (_BUSY_LOOKS_APART if len(self._queue) > 2 else _LOOKS_APART)
        if self._looked is not None and (
            self._once or now - self._looked < max(POLL_SECONDS / 2, apart)
        ):
            return
        found: dict[str, Sighting] = {}
        try:
            for file in self.survey.look():
                if file.name not in self._names and file.key not in self._done:
                    found[file.name] = file
            self._unlisted = math.inf
        except OSError as error:
            self._unlisted = min(self._unlisted, now)
            if first or now - self._unlisted > LOST_SECONDS:
                raise InputLostError(f"{self._root}: cannot be listed: {error.strerror}") from error
        self._looked = time.monotonic()
        self._cost = 0.0 if first else self._looked - now
        if files := [file for file in found.values() if self.survey.counts(file.name)]:
            self._add(files, self._looked, time.time() if first else -math.inf)

    def _add(self, files: list[Sighting], now: float, clock: float) -> None:
        known: dict[str, Arrival] = {}
        if len(self._queue) <= _MOST_SORTED:
            known = {one.file.name: one for one in self._queue}
            self._queue.clear()
        self._names.update(file.name for file in files)
        for file in in_order([*files, *(one.file for one in known.values())]):
            new = Arrival(file, now, now, max(0.0, clock - file.modified))
            self._queue.append(known.get(file.name, new))
