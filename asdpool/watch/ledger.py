"""Telling events and saving the state, in the order that lets a kill lose and repeat the least."""

import errno
import time
from collections.abc import Callable, Sequence
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.watch.events import WatchEvent
from asdpool.watch.outputs.dispatch import Outputs
from asdpool.watch.state import StateFile

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_RESTS, _LONGEST_REST = 3, 1.0  # times what saving took, and seconds


class Ledger:
    """A window is told and then saved, so it may repeat. An alarm is saved and then told."""

    def __init__(
        self, outputs: Outputs, state: StateFile | None, snapshot: Callable[[], dict[str, Any]]
    ) -> None:
        self._outputs, self._state, self._snapshot = outputs, state, snapshot
        self._saved: object = None
        self._due = 0.0

    def begin(self, untold: Sequence[WatchEvent]) -> None:
        """A state that cannot be written is the user's to mend, unless the disk is full."""
        try:
            self._write(untold)
        except AsdpoolError as error:
            if getattr(error.__cause__, "errno", None) not in _NO_ROOM:
                raise

    def tell(self, events: Sequence[WatchEvent]) -> None:
        """Events that must be neither lost nor repeated."""
        if events and self._state and self.save(events):
            with self._state.telling() as told:
                self._outputs.send(events, told)
            self.save()
        else:
            self._outputs.send(events)

    def save_if_due(self) -> None:
        """On a slow disk, saving takes no more than a quarter of the time."""
        if time.monotonic() >= self._due:
            self.save()

    def save(self, untold: Sequence[WatchEvent] = ()) -> bool:
        """Whether it worked."""
        began = time.monotonic()
        try:
            self._write(untold)
        except AsdpoolError as error:
            text = f"{error}; the watch goes on, but after a restart it would repeat itself"
            self._outputs.problem("state", text)
            self._due = began + _LONGEST_REST
            return False
        ended = time.monotonic()
        self._due = ended + min(_RESTS * (ended - began), _LONGEST_REST)
        return True

    def _write(self, untold: Sequence[WatchEvent]) -> None:
        if self._state:
            parts = self._snapshot() | {"untold": [one.to_json() for one in untold]}
            if (current := (parts, self._state.done.count)) != self._saved:
                self._state.save(parts)
                self._saved = current
