"""Running the user's command on each event, in the background and without a shell."""

import json
import math
import os
import re
import shlex
import shutil
import threading
import time
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from subprocess import PIPE, STDOUT, Popen, TimeoutExpired
from typing import Any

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
_POLL_SECONDS, _TAIL_BYTES, _SIGKILL = 0.002, 300, 9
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
        self.type, self.due = self.line["type"], time.monotonic() + HOLD_UP_SECONDS
        self.vital = self.type in VITAL

    def __str__(self) -> str:
        return f"'{self.type}' of {self.line['time'] or self.line['path']}"


class _Run(threading.Thread):
    """One run of the command. The thread gives it its line, and keeps the end of what it prints."""

    def __init__(self, words: Sequence[str], line: dict[str, Any]) -> None:
        super().__init__(daemon=True)
        # In a new session, so that its children can be ended with it.
        self._child: Any = Popen(
            words, bufsize=0, stdin=PIPE, stdout=PIPE, stderr=STDOUT, start_new_session=True
        )
        self._line, self._tail, self._began = json.dumps(line) + "\n", b"", time.monotonic()
        self.start()

    def run(self) -> None:
        with suppress(OSError), self._child.stdin as stdin:  # it need not read
            stdin.write(self._line.encode())
        with self._child.stdout as stdout:
            while block := stdout.read(65536):
                self._tail = (self._tail + block)[-_TAIL_BYTES:]

    def outcome(self, timeout: float) -> str | None:
        """None while it runs, and then the cause of its failure, which is empty on success."""
        if (status := self._child.poll()) == 0:
            return ""
        if status and not self.is_alive():
            printed = " ".join(self._tail.decode(errors="replace").split())
            return f"exit status {status}{': ' * bool(printed)}{printed}"
        if (seconds := time.monotonic() - self._began) < timeout:
            return None
        with suppress(OSError, TimeoutExpired):  # it may be gone, or another user's
            getattr(os, "killpg", os.kill)(self._child.pid, _SIGKILL)
            self._child.wait(1.0)
        return f"it was killed after {seconds:.0f} s"


class EventCommand(WatchOutput):
    """Gives each event of a `wanted` type to one run of the command, one run at a time."""

    name = "--on-event"
    goes_first = True

    def __init__(self, words: Sequence[str], wanted: Container[str], timeout: float) -> None:
        self._words, self._wanted, self._timeout = words, wanted, timeout
        self._run: _Run | None = None  # of the first event that waits
        self._retry_at, self._closing, self._deadline = 0.0, False, math.inf
        self._reminders, self._missed = Throttle(REMIND_SECONDS), 0

    def open(self) -> None:
        state = self.watch.state
        self._waiting = state.get("outbox", list[PendingEvent], []) if state else []
        if not shutil.which(self._words[0]):
            self._report(f"{self._words[0]} is not found, or may not be run")

    def take(self, event: WatchEvent) -> None:
        # The command is not told of its own failures, as each could cause the next.
        if event.type not in self._wanted or event.fields.get("output") == self.name:
            return
        new, waiting = PendingEvent(event.to_json()), self._waiting
        if not new.vital or all(other.line.get("id") != new.line["id"] for other in waiting):
            waiting.append(new)
        if len(waiting) > MOST_WAITING:  # windows make room first, and alarms last
            self._give_up(
                min(waiting[1:], key=lambda e: (e.type == "raised", e.vital, e.type != "window"))
            )
        self._advance()

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        new = [PendingEvent(event.to_json()) for event in coming if event.type in self._wanted]
        return {"outbox": [asdict(event) for event in (*self._waiting, *new) if event.vital]}

    def tick(self) -> None:
        self._advance()
        if self._missed and (not self._deadline or self._reminders.is_due("missed")):
            self._report(f"the command missed {self._missed} of the lesser events")
            self._missed = 0

    def close(self) -> None:
        """Try what waits once more."""
        self._closing, self._retry_at = True, 0.0
        while self._waiting and time.monotonic() < self._deadline:
            if self.watch.stopping():
                self._end_within(GRACE_SECONDS)
            self._advance()
            time.sleep(_POLL_SECONDS)
        if self._run:
            self._conclude(self._run.outcome(timeout=0) or "")
        for pending in [event for event in self._waiting if not (event.vital and self.watch.state)]:
            self._give_up(pending)
        self._deadline = 0.0
        self.tick()
        if left := list(map(str, self._waiting)):
            self._report(f"waiting in the state for the next start: {some_of(left)}")

    def _advance(self) -> None:
        if self._run and (cause := self._run.outcome(self._timeout)) is not None:
            self._conclude(cause)
        if self._retry_at and self._must_give_way():
            self._retry_at = 0.0
            self._give_up(self._waiting[0])
        if self._run or not (self._waiting and self._retry_at <= time.monotonic() < self._deadline):
            return
        # Lesser events are skipped once they have held a vital one up, or if time is short.
        vital, self._retry_at = next((event for event in self._waiting if event.vital), None), 0.0
        if vital and (self._deadline < math.inf or time.monotonic() >= vital.due):
            for lesser in self._waiting[: self._waiting.index(vital)]:
                self._give_up(lesser)
        try:
            self._run = _Run(self._words, self._waiting[0].line)
        except OSError as error:
            self._conclude(f"{self._words[0]} cannot be run: {error.strerror}")

    def _conclude(self, cause: str) -> None:
        """The first event was delivered, or else failed by that `cause`."""
        first, self._run = self._waiting[0], None
        if not cause:
            del self._waiting[0]
            return
        first.tries, first.failing_since = first.tries + 1, first.failing_since or time.time()
        if self._reminders.is_due(first.type) or (first.vital and first.tries == 1):
            self._report(f"the command failed on {first}: {cause}")
        if self._closing and cause.startswith("it was killed"):
            self._end_within(GRACE_SECONDS)
        if not first.vital or (self._closing and not self.watch.state):
            self._give_up(first)
        elif self._closing:  # it stays first, for the next start
            self._end_within(0)
        else:
            pause = min(FIRST_PAUSE * 2 ** min(first.tries - 1, 20), _LONGEST_PAUSE)
            self._retry_at = time.monotonic() + pause

    def _must_give_way(self) -> bool:
        """Whether to give up the failing event, as others wait. An open alarm is never given up."""
        first, behind = self._waiting[0], {event.type for event in self._waiting[1:] if event.vital}
        overdue = time.time() - (first.failing_since or 0) >= PATIENCE_SECONDS
        if first.type == "raised":
            return overdue and bool(behind & {"raised", "cleared"})
        return (overdue and bool(behind)) or (first.tries >= _FEW_TRIES and "raised" in behind)

    def _end_within(self, seconds: float) -> None:
        self._deadline = min(self._deadline, time.monotonic() + seconds)

    def _give_up(self, pending: PendingEvent) -> None:
        self._waiting.remove(pending)
        self._missed += not pending.vital
        if pending.vital:
            self._report(f"{pending} is given up, and was never delivered")

    def _report(self, text: str) -> None:
        self.watch.emit("problem", output=self.name, text=f"{self.name}: {text}")
