"""Running the user's command on each event, on a thread of its own and without a shell."""

import json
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
from io import FileIO
from typing import Any, NamedTuple, cast

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.watch.events import ENDED_BY, WatchEvent
from asdpool.watch.outputs.dispatch import Reminders, WatchContext, WatchOutput
from asdpool.watch.outputs.outbox import HOLD_UP_SECONDS, MOST_WAITING, Outbox, PendingEvent

TYPES = (
    *(kind for pair in ENDED_BY.items() for kind in pair),
    *("window", "open", "gap", "unfinished", "kept", "problem"),
    *("started", "reloaded", "stopped"),
)
GRACE_SECONDS = 5.0  # for the waiting events, after a signal
FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_POLL_SECONDS, _TAIL_BYTES = 0.05, 300
_OPERATORS = ("|", ">", "<", "&", ";", "2>")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)


def split_command(text: str) -> list[str]:
    """The words of a command, quoted as for a shell. What only a shell could do is refused."""
    if os.path.isfile(text):  # a path with spaces needs no second pair of quotes
        return [os.path.abspath(text)]
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise AsdpoolError(f"--on-event {text!r}: {str(error).lower()}") from None
    if not words:
        raise AsdpoolError("--on-event is empty; give a program and its arguments")
    for word in _QUOTED.sub("_", text).split():
        if word.startswith(_OPERATORS) or word.endswith(";"):
            raise AsdpoolError(
                f"--on-event runs no shell, so {word!r} would only be an argument; put the "
                "commands in a script, or quote that word"
            )
    return [os.path.expanduser(words[0]), *words[1:]]


def parse_types(text: str | None) -> set[str]:
    """The types of event in a list with commas. Without a list, all but ``window``."""
    if text is None:
        return set(TYPES) - {"window"}
    chosen = set(text.lower().replace(",", " ").split())
    if not chosen or chosen - {"all", *TYPES}:
        raise AsdpoolError(f"--events is all, or some of {','.join(TYPES)}; not {text!r}")
    return set(TYPES) if "all" in chosen else chosen


class _Failure(NamedTuple):
    cause: str
    hung: bool = False


class EventCommand(WatchOutput):
    """Gives each event of a `wanted` type to one run of the command, one run at a time."""

    name = "--on-event"
    goes_first = True

    def __init__(self, words: Sequence[str], wanted: Container[str], timeout: float) -> None:
        self._words, self._wanted, self._timeout = words, wanted, timeout
        self._worker = threading.Thread(target=self._work, name="asdpool-command", daemon=True)
        self._wake, self._closing, self._abort = (threading.Event() for _ in range(3))
        self._hold_up = HOLD_UP_SECONDS
        self._reminders = Reminders()
        self._failures = 0  # of lesser events, since the last report

    def open(self, context: WatchContext) -> None:
        self._context = context
        stored = context.state.get("outbox", list[PendingEvent], []) if context.state else []
        self._outbox = Outbox(stored)
        if not shutil.which(self._words[0]):
            self._report(f"{self._words[0]} is not found, or may not be run")
        self._worker.start()

    def take(self, event: WatchEvent) -> None:
        # The command is not told of its own failures, as each could cause the next.
        if event.type not in self._wanted or event.fields.get("output") == self.name:
            return
        pending = PendingEvent(event.to_json())
        if pushed_out := self._outbox.put(pending):
            self._report(f"{pushed_out} is given up, as {MOST_WAITING} events wait")
        self._wake.set()

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        new = [PendingEvent(event.to_json()) for event in coming if event.type in self._wanted]
        events = [*self._outbox.waiting(), *new]
        return {"outbox": [pending.to_json() for pending in events if pending.vital]}

    def tick(self) -> None:
        if self._outbox.skipped and self._reminders.is_due("skipped"):
            self._report_skipped()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        deadline = float("inf")
        while self._worker.is_alive():
            if self._context.stopping():
                self._hold_up, deadline = 0.0, min(deadline, time.monotonic() + GRACE_SECONDS)
            if time.monotonic() > deadline:
                self._abort.set()
            self._worker.join(_POLL_SECONDS)
            self._save()
        left, state, saved = self._outbox.waiting(), self._context.state, self._save()
        vital = [str(pending) for pending in left if pending.vital]
        self._outbox.skipped += len(left) - len(vital)
        self._report_skipped()
        if self._failures:
            self._report(f"the command failed on {self._failures} more events")
        if vital and state and saved:
            self._report(f"waiting in {state.path} for the next start: {some_of(vital)}")
        elif vital:
            remedy = "" if state else "; with --state they wait for the next start"
            self._report(f"never delivered: {some_of(vital, 10)}{remedy}")

    def _work(self) -> None:
        while not self._abort.is_set():
            self._wake.clear()
            closing = self._closing.is_set()
            if pending := self._outbox.first(self._hold_up):
                if not self._deliver(pending):
                    return
            elif closing:
                return
            else:
                self._wake.wait()

    def _deliver(self, pending: PendingEvent) -> bool:
        """Run the command once, and return whether the worker goes on."""
        failure = self._run(json.dumps(pending.line).encode() + b"\n")
        if not failure:
            self._reminders.forget("failed")
        elif self._abort.is_set():
            return False
        elif not pending.vital:
            self._failures += 1
            if self._reminders.is_due("failed"):
                more, self._failures = self._failures - 1, 0
                before = f", as on {more} before" * bool(more)
                self._report(f"the command failed on {pending}{before}: {failure.cause}")
            if failure.hung and self._closing.is_set():
                self._hold_up = 0.0
                self._outbox.remove(pending)
                return any(other.vital for other in self._outbox.waiting())
        elif (go_on := self._retry_later(pending, failure)) is not None:
            return go_on
        self._outbox.remove(pending)
        return True

    def _retry_later(self, pending: PendingEvent, failure: _Failure) -> bool | None:
        """After a vital event failed: None to give it up, or else whether to go on working."""
        pending.tries += 1
        closing, failed = self._closing.is_set(), f"the command failed on {pending}"
        if self._outbox.must_give_way(pending) or (
            closing and not (self._context.state or failure.hung)
        ):
            self._report(f"{failed}, which is given up: {failure.cause}")
            return None
        if self._reminders.is_due("failed") or not pending.failing_since or closing:
            self._report(f"{failed}{', and will be tried again' * (not closing)}: {failure.cause}")
        pending.failing_since = pending.failing_since or time.time()
        self._wait_after(pending)
        return not closing

    def _wait_after(self, pending: PendingEvent) -> None:
        """Pause, for twice as long after each failure, but keep no alarm waiting meanwhile."""
        end = time.monotonic() + min(FIRST_PAUSE * 2 ** min(pending.tries - 1, 20), _LONGEST_PAUSE)
        while time.monotonic() < end and not self._closing.is_set():
            self._wake.wait(end - time.monotonic())
            self._wake.clear()
            if self._outbox.must_give_way(pending):
                return

    def _run(self, line: bytes) -> _Failure | None:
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
            return _Failure(f"{self._words[0]} cannot be run: {error.strerror}")
        tail = bytearray()
        reader = threading.Thread(target=_feed_and_drain, args=(child, line, tail), daemon=True)
        reader.start()
        end = time.monotonic() + self._timeout
        while child.poll() is None:
            if time.monotonic() > end or self._abort.is_set():
                _kill(child)
                return _Failure(f"it was killed after {self._timeout:g} s", hung=True)
            with suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        if not (status := child.returncode):
            return None
        reader.join(1.0)  # with a limit, as a child of the command may hold the pipe open
        printed = " ".join(tail.decode(errors="replace").split())
        how = f"exit status {status}" if status > 0 else f"it died of signal {-status}"
        return _Failure(f"{how}: {printed}" if printed else how)

    def _save(self) -> bool:
        """While closing, when the watch itself no longer saves. Returns whether it worked."""
        try:
            if state := self._context.state:
                state.save(self.state_parts(()))
        except AsdpoolError as error:
            if self._reminders.is_due("saving"):
                self._report(str(error))
            return False
        return True

    def _report_skipped(self) -> None:
        if count := self._outbox.take_skipped():
            self._report(f"the command fell behind, and missed {count} of the lesser events")

    def _report(self, text: str) -> None:
        self._context.emit("problem", output=self.name, text=f"{self.name}: {text}")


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
