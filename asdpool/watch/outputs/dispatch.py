"""Handing events to the outputs, in step with the state. One that fails stops nothing else."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import sync_folder
from asdpool.detector.engine import AlarmEngine
from asdpool.watch.events import WatchEvent, still_open
from asdpool.watch.state import StateFile

REMIND_SECONDS = 3600.0  # between two reports of a failure that lasts


class OutputLostError(AsdpoolError):
    """Nobody reads the events any more, so the watch must end rather than seem to work."""


class Throttle:
    """Lets something happen at most once in `seconds` for each subject."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._latest = seconds, dict[str, float]()

    def is_due(self, subject: str = "") -> bool:
        now = time.monotonic()
        if due := now - self._latest.get(subject, -math.inf) >= self._seconds:
            self._latest[subject] = now
        return due


class WatchOutput:
    """Takes the events of a `watch`. All methods are called on one thread."""

    watch: "Dispatcher"
    name = "an output"  # in a ``problem``
    writes: Sequence[Path] = ()  # files and folders, which are never listened to
    goes_first = False  # before the others, such as a standard output that may be gone

    def open(self) -> None:
        """Get ready. After an error here, the watch does not start."""

    def take(self, event: WatchEvent) -> None:
        """Handle one event."""

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        """Its parts of the state, which is saved just before it takes the `coming` events."""
        return {}

    def tick(self) -> None:
        """Called several times a second, also while no sound arrives."""

    def close(self) -> None:
        """Finish, however the watch ends. It may still emit events."""


@dataclass
class Dispatcher:
    """What the outputs know of the watch, and their way to each other."""

    machine: str | None
    folder: Path | None  # None on a pipe
    state: StateFile | None
    snapshot: Callable[[], dict[str, Any]]  # the parts of the state that are not the outputs'
    stopping: Callable[[], bool]  # whether a signal has asked the watch to end
    engine: AlarmEngine | None = None  # which has the detector and the policy in use

    def __post_init__(self) -> None:
        self.window: WatchEvent | None = None  # the latest
        self.troubles: dict[str, WatchEvent] = {}  # the alarms and outages that have not ended
        self._outputs, self._emitted = list[WatchOutput](), deque[WatchEvent]()
        self._reminders, self._save_due = Throttle(REMIND_SECONDS), 0.0

    def add(self, output: WatchOutput) -> None:
        output.watch = self
        output.open()
        self._outputs.append(output)

    def emit(self, kind: str, **fields: Any) -> None:
        """Queue an event of this moment. It may have a ``path`` and ``start``."""
        path, start = fields.pop("path", None), fields.pop("start", None)
        self._emitted.append(WatchEvent(kind, time.time(), self.machine, path, start, fields))

    def flush(self) -> None:
        for _ in range(len(self._emitted)):
            self.send([self._emitted.popleft()])

    def send(self, events: Sequence[WatchEvent]) -> None:
        for event in events:
            self.window = event if event.type == "window" else self.window
            self.troubles = still_open(self.troubles, event)
        for output in sorted(self._outputs, key=lambda output: not output.goes_first):
            for event in events:
                with self._guarding(output):
                    output.take(event)

    def commit(self, events: Sequence[WatchEvent]) -> None:
        """Save before sending what opens or ends an alarm, so that none is sent twice."""
        if events:
            self.save(events)
            self.send(events)
            if self.state:  # makes the commit safe from a power cut, without delaying the events
                sync_folder(self.state.path.resolve().parent)

    def save(self, coming: Sequence[WatchEvent] = ()) -> None:
        if not self.state:
            return
        began, parts, rest = time.monotonic(), self.snapshot(), 1.0
        for output in self._outputs:
            parts |= output.state_parts(coming)
        try:
            self.state.save(parts)
            rest = min(9 * (time.monotonic() - began), rest)  # a tenth of a backlog's time
        except AsdpoolError as error:
            if self._reminders.is_due("state"):
                self.emit("problem", text=f"{error}; after a restart, the watch may repeat itself")
        self._save_due = time.monotonic() + rest

    def tick_first(self) -> None:
        """Keep the outputs that go first at work, while another waits."""
        for output in self._outputs:
            if output.goes_first:
                output.tick()

    def tick(self) -> None:
        for output in list(self._outputs):
            with self._guarding(output):
                output.tick()
        self.flush()
        if time.monotonic() >= self._save_due:
            self.save()

    def close(self) -> None:
        """Close the outputs from the last to the first, and save their parts."""
        while self._outputs:
            with suppress(OutputLostError):
                self.flush()
                with self._guarding(output := self._outputs.pop()):
                    output.close()
                with self._guarding(output):
                    if self.state and (parts := output.state_parts(())):
                        self.state.save(parts)

    @contextmanager
    def _guarding(self, output: WatchOutput) -> Iterator[None]:
        try:
            yield
        except OutputLostError:
            self._outputs = [other for other in self._outputs if other is not output]
            raise
        except Exception as error:
            if self._reminders.is_due(output.name):
                cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
                self.emit("problem", text=f"{output.name} failed: {cause}")
