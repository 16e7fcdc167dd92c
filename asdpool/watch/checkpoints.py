"""When to save the state, so that a kill loses and repeats as little as it can."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import sync_folder
from asdpool.watch.events import WatchEvent
from asdpool.watch.outputs.dispatch import Outputs
from asdpool.watch.state import StateFile, is_forbidden

_RESTS, _LONGEST_REST = 9, 1.0  # between two saves: times what the first took, and seconds


class Checkpoints:
    """Saves the parts that `snapshot` gives, together with those of the outputs."""

    def __init__(
        self, outputs: Outputs, state: StateFile | None, snapshot: Callable[[], dict[str, Any]]
    ) -> None:
        self._outputs, self._state, self._snapshot = outputs, state, snapshot
        self._due = 0.0

    def begin(self) -> None:
        """Refuse a state that may not be written. On a full disk the watch still starts."""
        try:
            self._write(())
        except AsdpoolError as error:
            if is_forbidden(error):
                raise

    def commit(self, events: Sequence[WatchEvent]) -> None:
        """Save before sending events that open or end an alarm, so that none is sent twice.

        The command's outbox gets them in the same transaction, so that it misses none.
        """
        if events:
            self.save(events)
            self._outputs.send(events)
            if self._state:  # makes the commit safe from a power cut, without delaying the events
                sync_folder(self._state.path.resolve().parent)

    def save_if_due(self) -> None:
        """During a backlog, saving takes no more than a tenth of the time."""
        if time.monotonic() >= self._due:
            self.save()

    def save(self, events: Sequence[WatchEvent] = ()) -> None:
        began, rest = time.monotonic(), _LONGEST_REST
        try:
            self._write(events)
            rest = min(_RESTS * (time.monotonic() - began), rest)
        except AsdpoolError as error:
            text = f"{error}; the watch goes on, but after a restart it would repeat itself"
            self._outputs.problem("state", text)
        self._due = time.monotonic() + rest

    def _write(self, events: Sequence[WatchEvent]) -> None:
        if self._state:
            self._state.save(self._snapshot() | self._outputs.state_parts(events))
