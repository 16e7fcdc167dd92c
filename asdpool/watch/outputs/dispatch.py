"""Where events go. No output's failure stops the watch, or the other outputs."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.watch.events import WatchEvent

_REMIND_SECONDS = 3600.0


class OutputLostError(AsdpoolError):
    """Nobody hears the events any more, so the watch must end rather than seem to work."""


@dataclass(frozen=True)
class Surroundings:
    """What an output knows of the watch."""

    machine: str | None
    folder: Path | None  # None on a pipe
    state: Path | None
    #: ``emit(type, **fields)`` gives all outputs an event. Any thread may call it.
    emit: Callable[..., None]
    #: Whether a signal has asked the watch to end.
    stopping: Callable[[], bool] = bool

    def beside_state(self, suffix: str) -> Path | None:
        """A place for an output's own file or folder, if the watch keeps a state."""
        return self.state and self.state.with_name(self.state.name + suffix)


class WatchOutput:
    """Takes the events of a watch. All methods are called on one thread, and must not wait."""

    #: What to call it in a ``problem``.
    name = "an output"
    #: The files and folders that it fills, which are never listened to.
    writes: Sequence[Path] = ()
    #: A durable output gets an event before the watch counts it as told. So a kill loses it none,
    #: but it may get one again, with the same ``id``. The others never get an ``id`` twice.
    durable = False

    def open(self, around: Surroundings) -> None:
        """Get ready. An error here is the user's to mend, and the watch does not start."""

    def take(self, event: WatchEvent) -> None:
        """Handle one event."""

    def tick(self) -> None:
        """Called several times a second, also while no sound arrives."""

    def close(self) -> None:
        """Finish, however the watch ends. What it emits meanwhile goes to those still open."""


class Reminders:
    """Lets a failure that lasts be reported once an hour."""

    def __init__(self) -> None:
        self._said: dict[str, float] = {}

    def is_due(self, subject: str) -> bool:
        """Whether to report it now, which the caller then does."""
        now = time.monotonic()
        if due := now - self._said.get(subject, -math.inf) >= _REMIND_SECONDS:
            self._said[subject] = now
        return due

    def forget(self, subject: str) -> None:
        """It works again, so its next failure is news."""
        self._said.pop(subject, None)


class Outputs:
    """Hands events to each output, and turns their failures into ``problem`` events."""

    def __init__(self, outputs: Iterable[WatchOutput], machine: str | None) -> None:
        self._given, self._open = list(outputs), list[WatchOutput]()
        self.machine = machine
        self._emitted: deque[WatchEvent] = deque()
        self._reminders = Reminders()

    def open(
        self, folder: Path | None, state: Path | None, stopping: Callable[[], bool] = bool
    ) -> None:
        for output in self._given:
            output.open(Surroundings(self.machine, folder, state, self.emit, stopping))
            self._open.append(output)

    def emit(self, kind: str, **fields: Any) -> None:
        """Queue an event of this moment. ``path`` and ``start`` may be among its fields."""
        path, start = fields.pop("path", None), fields.pop("start", None)
        self._emitted.append(WatchEvent(kind, time.time(), self.machine, path, start, fields))

    def problem(self, subject: str, text: str) -> None:
        """Report a failure that may last, at most once an hour for each `subject`."""
        if self._reminders.is_due(subject):
            self.emit("problem", text=text)

    def send(self, events: Sequence[WatchEvent], told: Callable[[], None] = lambda: None) -> None:
        """`told` is called after the durable outputs have the events, and before the others."""
        for durable in (True, False):
            chosen = [output for output in self._open if output.durable == durable]
            if not durable:
                told()
            for output in chosen:
                for event in events:
                    self._guarded(output, output.take, event)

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
            self._open = [one for one in self._open if one is not output]
            raise
        except Exception as error:
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            self.problem(output.name, f"{output.name} failed: {cause}")
