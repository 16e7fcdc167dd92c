"""Running the user's command on each event, on a thread of its own and without a shell."""

import json
import math
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from io import FileIO
from typing import Any, cast

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.watch.events import VITAL, WatchEvent
from asdpool.watch.outputs.dispatch import REMIND_SECONDS, Throttle, WatchOutput

TYPES = (
    *VITAL,
    *("window", "open", "gap", "unfinished", "kept", "problem"),
    *("started", "reloaded", "stopped"),
)
GRACE_SECONDS = 5.0  # for the waiting events, after a signal or a command that hangs at the end
MOST_WAITING, HOLD_UP_SECONDS = 1000, 30.0
PATIENCE_SECONDS, _FEW_TRIES = 3600.0, 3
FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_POLL_SECONDS, _TAIL_BYTES = 0.05, 300
_OPERATORS = ("|", ">", "<", "&", ";", "2>")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def split_command(text: str) -> list[str]:
    """The words of a command, quoted as for a shell. What only a shell could do is refused."""
    if os.path.isfile(text):  # a path with spaces needs no second pair of quotes
        return [os.path.join(os.curdir, text)]
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise AsdpoolError(f"--on-event {text!r}: {str(error).lower()}") from None
    if not words:
        raise AsdpoolError("--on-event is empty; give a program and its arguments")
    for word in _QUOTED.sub("_", text).split():
        if word.startswith(_OPERATORS) or word.endswith(";"):
            raise AsdpoolError(f"--on-event runs no shell; quote {word!r}, or use a script")
    return [os.path.expanduser(words[0]), *words[1:]]


def parse_types(text: str | None) -> set[str]:
    """The types of event in a list with commas. Without a list, all but ``window``."""
    if text is None:
        return set(TYPES) - {"window"}
    chosen = set(text.lower().replace(",", " ").split())
    if not chosen or chosen - {"all", *TYPES}:
        raise AsdpoolError(f"--events is all, or some of {','.join(TYPES)}; not {text!r}")
    return set(TYPES) if "all" in chosen else chosen


@dataclass(eq=False)
class PendingEvent:
    """An event's JSON line. A `vital` one opens, changes or ends an alarm or an outage."""

    line: dict[str, Any]
    failing_since: float | None = None  # in seconds since 1970, as it outlives the process
    tries: int = 0

    def __post_init__(self) -> None:
        self.type, self.queued = self.line["type"], time.monotonic()
        self.vital = self.type in VITAL

    def __str__(self) -> str:
        return f"'{self.type}' of {self.line['time']}"


class Outbox:
    """A queue for two threads. `lost` gathers the vital events given up, and `missed` the rest."""

    def __init__(self, events: list[PendingEvent]) -> None:
        self.events, self.lost, self.missed = events, list[PendingEvent](), 0
        self._lock = threading.RLock()

    def put(self, event: PendingEvent) -> None:
        """Add an event unless its ``id`` waits already. Windows make room first, alarms last."""
        with self._lock:
            if not event.vital or event.line["id"] not in (e.line.get("id") for e in self.events):
                self.events.append(event)
            if len(self.events) > MOST_WAITING:
                idle = self.events[1:]  # the first may be under way
                self.drop(
                    min(idle, key=lambda e: (e.type == "raised", e.vital, e.type != "window"))
                )

    def first(self, hold_up: float) -> PendingEvent | None:
        """The next to deliver. Lesser events keep a vital one waiting for `hold_up` seconds."""
        with self._lock:
            vital = next((event for event in self.events if event.vital), None)
            if vital and time.monotonic() - vital.queued >= hold_up:
                while self.events[0] is not vital:
                    self.drop(self.events[0])
            return self.events[0] if self.events else None

    def drop(self, event: PendingEvent, *, delivered: bool = False) -> None:
        with self._lock:
            self.events.remove(event)
            if event.vital and not delivered:
                self.lost.append(event)
            self.missed += not (event.vital or delivered)

    def must_give_way(self, failed: PendingEvent) -> bool:
        """Whether to give up a failing event, as others wait. An open alarm is never given up."""
        behind = {event.type for event in self.events[1:] if event.vital}
        overdue = time.time() - (failed.failing_since or time.time()) >= PATIENCE_SECONDS
        if failed.type == "raised":
            return overdue and bool(behind & {"raised", "cleared"})
        return (overdue and bool(behind)) or (failed.tries >= _FEW_TRIES and "raised" in behind)


class EventCommand(WatchOutput):
    """Gives each event of a `wanted` type to one run of the command, one run at a time."""

    name = "--on-event"
    goes_first = True

    def __init__(self, words: Sequence[str], wanted: Container[str], timeout: float) -> None:
        self._words, self._wanted, self._timeout = words, wanted, timeout
        self._worker = threading.Thread(target=self._work, name="asdpool-command", daemon=True)
        self._wake, self._closing, self._deadline = threading.Event(), False, math.inf
        self._reminders, self._reported = Throttle(REMIND_SECONDS), 0  # of the missed events

    def open(self) -> None:
        state = self.watch.state
        self._outbox = Outbox(state.get("outbox", list[PendingEvent], []) if state else [])
        if not shutil.which(self._words[0]):
            self._report(f"{self._words[0]} is not found, or may not be run")
        self._worker.start()

    def take(self, event: WatchEvent) -> None:
        # The command is not told of its own failures, as each could cause the next.
        if event.type in self._wanted and event.fields.get("output") != self.name:
            self._outbox.put(PendingEvent(event.to_json()))
            self._wake.set()

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        new = [PendingEvent(event.to_json()) for event in coming if event.type in self._wanted]
        return {"outbox": [asdict(event) for event in (*self._outbox.events, *new) if event.vital]}

    def tick(self) -> None:
        while self._outbox.lost:
            self._report(f"{self._outbox.lost.pop(0)} is given up, and was never delivered")
        missed = self._outbox.missed - self._reported
        if missed and (self._closing or self._reminders.is_due("missed")):
            self._reported += missed
            self._report(f"the command missed {missed} of the lesser events")

    def close(self) -> None:
        self._closing = True
        self._wake.set()
        while self._worker.is_alive():
            if self.watch.stopping():
                self._hurry()
            self._worker.join(_POLL_SECONDS)
        for pending in list(self._outbox.events):
            if not (pending.vital and self.watch.state):
                self._outbox.drop(pending)
        self.tick()
        if left := list(map(str, self._outbox.events)):
            self._report(f"waiting in the state for the next start: {some_of(left)}")

    def _hurry(self) -> None:
        self._deadline = min(self._deadline, time.monotonic() + GRACE_SECONDS)

    def _work(self) -> None:
        while time.monotonic() < self._deadline:
            self._wake.clear()
            closing, hold_up = self._closing, HOLD_UP_SECONDS * math.isinf(self._deadline)
            if not (pending := self._outbox.first(hold_up)):
                if closing:
                    return
                self._wake.wait()
            elif not (cause := self._run(pending)):
                self._outbox.drop(pending, delivered=True)
            else:
                closing, pending.tries = self._closing, pending.tries + 1
                if self._reminders.is_due(pending.type) or (pending.vital and pending.tries == 1):
                    self._report(f"the command failed on {pending}: {cause}")
                is_last = not pending.vital or (closing and not self.watch.state)
                if is_last or not self._wait_to_retry(pending):
                    self._outbox.drop(pending)
                elif closing:  # it stays first, for the next start
                    return

    def _wait_to_retry(self, pending: PendingEvent) -> bool:
        """Pause, for twice as long after each failure. False as soon as it must give way."""
        pending.failing_since = pending.failing_since or time.time()
        end = time.monotonic() + min(FIRST_PAUSE * 2 ** min(pending.tries - 1, 20), _LONGEST_PAUSE)
        while not self._outbox.must_give_way(pending):
            if self._closing or not self._wake.wait(end - time.monotonic()):
                return True
            self._wake.clear()
        return False

    def _run(self, pending: PendingEvent) -> str | None:
        """Run the command once, and return the cause if it fails."""
        try:
            child = subprocess.Popen(
                self._words,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that its children can be ended with it
            )
        except OSError as error:
            return f"{self._words[0]} cannot be run: {error.strerror}"
        line, tail, began = json.dumps(pending.line).encode() + b"\n", bytearray(), time.monotonic()
        reader = threading.Thread(target=_feed_and_drain, args=(child, line, tail), daemon=True)
        reader.start()
        while child.poll() is None:
            if time.monotonic() > min(began + self._timeout, self._deadline):
                _kill(child)
                if self._closing:
                    self._hurry()
                return f"it was killed after {time.monotonic() - began:.0f} s"
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        if not child.returncode:
            return None
        reader.join(1.0)  # with a limit, as a child of the command may hold the pipe open
        printed = " ".join(tail.decode(errors="replace").split())
        return f"exit status {child.returncode}{': ' * bool(printed)}{printed}"

    def _report(self, text: str) -> None:
        self.watch.emit("problem", output=self.name, text=f"{self.name}: {text}")


def _feed_and_drain(child: "subprocess.Popen[bytes]", line: bytes, tail: bytearray) -> None:
    """Give the command its line, and keep the end of what it prints."""
    with suppress(OSError), cast(FileIO, child.stdin) as stdin:  # it need not read
        stdin.write(line)
    with cast(FileIO, child.stdout) as stdout:
        while block := stdout.read(65536):
            tail[:] = (tail + block)[-_TAIL_BYTES:]


def _kill(child: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError, subprocess.TimeoutExpired):  # it may be gone, or another user's
        if sys.platform == "win32":
            child.kill()
        else:
            os.killpg(child.pid, signal.SIGKILL)
        child.wait(1.0)
