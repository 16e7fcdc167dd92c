"""The bounded queue of the events that wait for the command of ``--on-event``."""

import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from asdpool.watch.events import ENDED_BY

MOST_WAITING = 1000
#: How long lesser events may keep a vital one waiting, before they are skipped.
HOLD_UP_SECONDS = 30.0
PATIENCE_SECONDS, _FEW_TRIES = 3600.0, 3
_VITAL = {*ENDED_BY, *ENDED_BY.values()}


@dataclass(eq=False)
class PendingEvent:
    """An event's JSON line, and how its delivery has gone."""

    line: dict[str, Any]
    failing_since: float | None = None  # in seconds since 1970, as it outlives the process
    tries: int = 0
    queued: float = field(default_factory=time.monotonic)

    @property
    def type(self) -> str:
        return str(self.line["type"])

    @property
    def vital(self) -> bool:
        """Whether it opens or ends an alarm or an outage, and so is tried until it arrives."""
        return self.type in _VITAL

    def to_json(self) -> dict[str, Any]:
        return {"line": self.line, "failing_since": self.failing_since, "tries": self.tries}

    def __str__(self) -> str:
        return f"'{self.type}' of {self.line['time']}"


class Outbox:
    """A queue for two threads. An event stays in it until it is removed."""

    def __init__(self, events: Iterable[PendingEvent]) -> None:
        self.skipped = 0
        self._events, self._lock = list[PendingEvent](), threading.Lock()
        self._current: PendingEvent | None = None
        for event in events:
            self.put(event)

    def waiting(self) -> list[PendingEvent]:
        with self._lock:
            return list(self._events)

    def put(self, event: PendingEvent) -> PendingEvent | None:
        """Add an event unless its ``id`` waits already. Returns a vital one that had to go."""
        with self._lock:
            event_id = event.line.get("id")
            if event_id is None or all(other.line.get("id") != event_id for other in self._events):
                self._events.append(event)
            if len(self._events) <= MOST_WAITING:
                return None
            least = min((other for other in self._events if other is not self._current), key=_rank)
            self._events.remove(least)
            self.skipped += not least.vital
            return least if least.vital else None

    def first(self, hold_up: float) -> PendingEvent | None:
        """The next to deliver. A vital one that has waited `hold_up` seconds goes first."""
        with self._lock:
            at = next((at for at, event in enumerate(self._events) if event.vital), 0)
            if at and time.monotonic() - self._events[at].queued >= hold_up:
                del self._events[:at]
                self.skipped += at
            self._current = self._events[0] if self._events else None
            return self._current

    def remove(self, event: PendingEvent) -> None:
        with self._lock:
            self._events.remove(event)

    def take_skipped(self) -> int:
        """How many lesser events were skipped since the last call."""
        with self._lock:
            count, self.skipped = self.skipped, 0
        return count

    def must_give_way(self, failed: PendingEvent) -> bool:
        """Whether to give up an event on which the command keeps failing, as others wait.

        An alarm that is still open is never given up.
        """
        behind = {event.type for event in self.waiting() if event.vital and event is not failed}
        overdue = time.time() - (failed.failing_since or time.time()) >= PATIENCE_SECONDS
        if failed.type == "raised":
            return overdue and bool(behind & {"raised", "cleared"})
        return (overdue and bool(behind)) or (failed.tries >= _FEW_TRIES and "raised" in behind)


def _rank(event: PendingEvent) -> tuple[bool, ...]:
    """Windows are dropped first, and alarms last."""
    return event.type == "raised", event.vital, event.type != "window"
