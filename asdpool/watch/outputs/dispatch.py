"""Handing events to the outputs. The failure of one stops neither the watch nor the others."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.watch.events import WatchEvent
from asdpool.watch.state import StateFile

_REMIND_SECONDS = 3600.0


class OutputLostError(AsdpoolError):
    """Nobody reads the events any more, so the watch must end rather than seem to work."""


@dataclass(frozen=True)
class WatchContext:
    """What an output knows of the watch."""

    machine: str | None
    folder: Path | None  # None on a pipe
    state: StateFile | None
    #: ``emit(type, **fields)`` gives all outputs an event. Any thread may call it.
    emit: Callable[..., None]
    #: Whether a signal has asked the watch to end.
    stopping: Callable[[], bool]


class WatchOutput:
    """Takes the events of a watch. All methods are called on one thread, and must not wait."""

    #: What to call it in a ``problem``.
    name = "an output"
    #: The files and folders that it fills, which are never listened to.
    writes: Sequence[Path] = ()
    #: Whether it gets each event before the others, such as a standard output that may be gone.
    goes_first = False

    def open(self, context: WatchContext) -> None:
        """Get ready. After an error here, the watch does not start."""

    def take(self, event: WatchEvent) -> None:
        """Handle one event."""

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        """Its parts of the state, which is saved just before it takes the `coming` events."""
        return {}

    def tick(self) -> None:
        """Called several times a second, also while no sound arrives."""

    def close(self) -> None:
        """Finish and save its parts, however the watch ends. It may still emit events."""


class Reminders:
    """Lets a failure that lasts be reported once an hour."""

    def __init__(self) -> None:
        self._reported: dict[str, float] = {}

    def is_due(self, subject: str) -> bool:
        """Whether to report it now, which the caller then does."""
        now = time.monotonic()
        if due := now - self._reported.get(subject, -math.inf) >= _REMIND_SECONDS:
            self._reported[subject] = now
        return due

    def forget(self, subject: str) -> None:
        """It works again, so report its next failure at once."""
        self._reported.pop(subject, None)


class Outputs:
    """Hands events to each output, and turns their failures into ``problem`` events."""

    def __init__(self, outputs: Iterable[WatchOutput], machine: str | None) -> None:
        self._given, self._open = list(outputs), list[WatchOutput]()
        self.machine = machine
        self._emitted: deque[WatchEvent] = deque()
        self._reminders = Reminders()

    def open(
        self, folder: Path | None, state: StateFile | None, stopping: Callable[[], bool]
    ) -> None:
        for output in self._given:
            output.open(WatchContext(self.machine, folder, state, self.emit, stopping))
            self._open.append(output)

    def emit(self, kind: str, **fields: Any) -> None:
        """Queue an event of this moment. ``path`` and ``start`` may be among its fields."""
        path, start = fields.pop("path", None), fields.pop("start", None)
        self._emitted.append(WatchEvent(kind, time.time(), self.machine, path, start, fields))

    def problem(self, subject: str, text: str) -> None:
        """Report a failure that may last, at most once an hour for each `subject`."""
        if self._reminders.is_due(subject):
            self.emit("problem", text=text)

    def send(self, events: Sequence[WatchEvent]) -> None:
        for output in sorted(self._open, key=lambda output: not output.goes_first):
            for event in events:
                self._guarded(output, output.take, event)

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        return dict(part for output in self._open for part in output.state_parts(coming).items())

    def tick(self) -> None:
        for output in list(self._open):
            self._guarded(output, output.tick)
        self.flush()

    def flush(self) -> None:
        """Send what has been emitted."""
        for _ in range(len(self._emitted)):
            self.send([self._emitted.popleft()])

    def close(self) -> None:
        """Close the outputs from the last to the first."""
        while self._open:
            try:
                self.flush()
            except OutputLostError:
                continue
            output = self._open.pop()
            self._guarded(output, output.close)

    def _guarded(
        self, output: WatchOutput, method: Callable[..., None], *arguments: object
    ) -> None:
        try:
            method(*arguments)
        except OutputLostError:
            self._open = [other for other in self._open if other is not output]
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            self.problem(output.name, f"{output.name} failed: {cause}")
