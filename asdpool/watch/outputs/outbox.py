"""The events that wait for a command: in order, bounded, and the vital ones also on disk."""

import json
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import write_file
from asdpool.watch.events import ENDED_BY

MOST_WAITING = 1000
#: How long lesser events may keep a vital one waiting, before they are skipped.
HOLD_UP_SECONDS = 30.0
PATIENCE_SECONDS, _FEW_TRIES = 3600.0, 3
_VITAL = {*ENDED_BY, *ENDED_BY.values()}


@dataclass(eq=False)
class Letter:
    """An event's JSON line, and how its delivery has gone."""

    line: dict[str, Any]
    failing_since: float | None = None  # by the calendar, as it outlives the process
    tries: int = 0
    queued: float = field(default_factory=time.monotonic)

    @property
    def type(self) -> str:
        return str(self.line["type"])

    @property
    def vital(self) -> bool:
        """Whether it opens or ends trouble, and so is tried until it arrives."""
        return self.type in _VITAL

    def __str__(self) -> str:
        return f"'{self.type}' of {self.line['time']}"


class Outbox:
    """A queue for two threads. A letter stays in it until it is removed."""

    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.skipped = 0
        self._letters = _read(file) if file else []
        self._lock, self._saving = threading.Lock(), threading.Lock()
        self._current: Letter | None = None

    def waiting(self) -> list[Letter]:
        with self._lock:
            return list(self._letters)

    def put(self, letter: Letter) -> Letter | None:
        """Add a letter unless its ``id`` waits already. Returns a vital one that had to go."""
        with self._lock:
            own = letter.line.get("id")
            if own is None or all(one.line.get("id") != own for one in self._letters):
                self._letters.append(letter)
            if len(self._letters) <= MOST_WAITING:
                return None
            others = (one for one in self._letters if one is not self._current)
            least = min(
                others, key=lambda one: (one.type == "raised", one.vital, one.type != "window")
            )
            self._letters.remove(least)
            self.skipped += not least.vital
            return least if least.vital else None

    def first(self, hold_up: float) -> Letter | None:
        """The next to deliver. A vital one that has waited `hold_up` seconds goes first."""
        with self._lock:
            at = next((n for n, one in enumerate(self._letters) if one.vital), 0)
            if at and time.monotonic() - self._letters[at].queued >= hold_up:
                del self._letters[:at]
                self.skipped += at
            self._current = self._letters[0] if self._letters else None
            return self._current

    def remove(self, letter: Letter) -> None:
        with self._lock:
            self._letters.remove(letter)

    def take_skipped(self) -> int:
        """How many lesser letters were skipped since the last call."""
        with self._lock:
            count, self.skipped = self.skipped, 0
        return count

    def must_give_way(self, failed: Letter) -> bool:
        """A command may fail on one kind of event for good, which must not hold back the others.

        An alarm that is still open never gives way.
        """
        behind = {one.type for one in self.waiting() if one.vital and one is not failed}
        long = time.time() - (failed.failing_since or time.time()) >= PATIENCE_SECONDS
        if failed.type == "raised":
            return long and bool(behind & {"raised", "cleared"})
        return (long and bool(behind)) or (failed.tries >= _FEW_TRIES and "raised" in behind)

    def save(self) -> None:
        if not self.file:
            return
        with self._saving:
            vital = [one for one in self.waiting() if one.vital]
            if vital:
                rows = [[one.line, one.failing_since, one.tries] for one in vital]
                write_file(self.file, json.dumps(rows))
            else:
                self.file.unlink(missing_ok=True)


def _read(file: Path) -> list[Letter]:
    try:
        letters = [Letter(*row) for row in json.loads(file.read_bytes())]
        return [one for one in letters if one.vital]
    except FileNotFoundError:
        return []
    except (ValueError, TypeError, KeyError):
        raise AsdpoolError(f"{file} is not a list of waiting events; move it away") from None
