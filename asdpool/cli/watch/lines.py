"""The events of ``watch`` as lines of JSON or words, on streams that no reader can block."""

import json
import math
import os
import select
import sys
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO, cast

from rich.console import Console
from rich.text import Text

from asdpool.cli.console import print_note
from asdpool.common.errors import AsdpoolError
from asdpool.common.escapes import printable
from asdpool.watch.events import ENDED_BY, START_AND_STOP, WatchEvent, clock
from asdpool.watch.outputs.dispatch import OutputLostError, WatchOutput

MOST_WAITING = 5000  # lines
STALLED_SECONDS = 2.0  # for which a reader is waited for, as it may only be slow
_LOSING_SECONDS = 60.0  # a reader that takes nothing for so long loses lines
_STYLES = dict.fromkeys(("alarm", *ENDED_BY, "open", "worsened"), "bold red")
_STYLES |= dict.fromkeys(("normal", *ENDED_BY.values()), "green")


class Unblocked:
    """A stream whose text is `waiting` in memory for as long as writing it would block.

    `moved` is when the reader last took some, or had none to take.
    """

    def __init__(self, stream: TextIO) -> None:
        self._stream, self.moved = stream, time.monotonic()
        self.waiting = deque[str](maxlen=2 * MOST_WAITING)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        self.moved = self.moved if self.waiting else time.monotonic()
        self.waiting.append(text)

    def flush(self, seconds: float = 0.0) -> None:
        """Write what the reader takes within that time."""
        end = time.monotonic() + seconds
        while self.waiting and self._is_ready(max(0.0, end - time.monotonic())):
            self._stream.write(self.waiting.popleft())
            self._stream.flush()
            self.moved = time.monotonic()

    def finish(self) -> None:
        """Drop what cannot be written, or Python would hang on it or change the exit status."""
        with suppress(OSError):
            self.flush(STALLED_SECONDS)
            self._stream.flush()
            if self._is_ready(STALLED_SECONDS / 10):
                return
        os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())

    def _is_ready(self, seconds: float) -> bool:
        try:
            return bool(select.select([], [self._stream], [], seconds)[1])
        except OSError:  # Windows cannot tell, and text in memory need not
            return True


@contextmanager
def unblocked() -> Iterator[None]:
    """Inside the block, `sys.stdout` and `sys.stderr` are `Unblocked`."""
    streams: list[Any] = [stream and Unblocked(stream) for stream in (sys.stdout, sys.stderr)]
    try:
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):
            yield
    finally:
        for stream in filter(None, streams):
            stream.finish()


class TerminalLines(WatchOutput):
    """Each event in words. A window has its score, and its alarm's reason or else its bands."""

    name = "the display"

    def __init__(self, console: Console | None = None) -> None:
        self._console = console or Console(highlight=False)

    def take(self, event: WatchEvent) -> None:
        kind, text = event.type, event.fields.get("text", "")
        if kind == "problem" and not sys.stderr.isatty():
            print_note(f"warning: {text}")
        if kind == "window":
            kind, text = event["status"], self._describe(event)
        when = clock(event.time) if event.dated else printable(f"{event.path} at {event.start:g} s")
        head = Text.assemble((when, "dim"), " ", (kind, _STYLES.get(kind, "bold")))
        try:
            self._console.print(head.append(f" {printable(text)}"))
        except OSError as error:
            raise OutputLostError(f"the terminal is gone: {error.strerror}") from error

    def tick(self) -> None:
        self._console.file.flush()

    def _describe(self, window: WatchEvent) -> str:
        score = "no score" if window["score"] is None else f"{window['score']:.2f}"
        moved = sorted((window["bands"] or {}).items(), key=lambda band: -abs(band[1]))[:1]
        details = [f"{band} Hz {db:+.1f} dB" for band, db in moved]
        if raised := self.watch.troubles.get("raised"):
            details = [window.current or raised["text"]]
        return ", ".join([score, f"threshold {window['threshold']:.2f}", *details])


class JsonLines(WatchOutput):
    """Lines that a full disk or a stalled reader cannot take are lost, unless it runs `once`."""

    name = "standard output"

    def __init__(self, once: bool) -> None:
        if sys.stdout is None:
            raise OutputLostError("standard output is closed; send it to a file or to /dev/null")
        self._once, self._out, self._unprinted = once, cast(Unblocked, sys.stdout), list[str]()

    def open(self) -> None:
        if self.watch.state:
            self._out.waiting += self.watch.state.get("unprinted", list[str], [])

    def take(self, event: WatchEvent) -> None:
        if event.type in ("problem", "unfinished"):
            with suppress(OSError):
                print_note(f"warning: {event['text']}")
        if event.type == "window" and len(self._out.waiting) > MOST_WAITING:
            raise AsdpoolError("its reader takes no lines, so those of windows are left out")
        if not (self._once and event.type in START_AND_STOP):
            # One write, so that a kill leaves no half line.
            self._out.write(json.dumps(event.to_json(), allow_nan=False) + "\n")
        self._flush(MOST_WAITING)

    def close(self) -> None:
        self._flush(0, STALLED_SECONDS)
        if self._out.waiting and not self.watch.state:
            print_note(f"warning: the last {len(self._out.waiting)} lines were never read")
        self._unprinted = list(self._out.waiting)
        self._out.waiting.clear()

    def tick(self) -> None:
        self._flush(MOST_WAITING)

    def state_parts(self, coming: Sequence[WatchEvent]) -> dict[str, Any]:
        return {"unprinted": self._unprinted}

    def _flush(self, most: int, seconds: float = 0.0) -> None:
        """Wait for a slow reader. A stalled one is waited for only while over `most` lines wait."""
        out, longest = self._out, math.inf if self._once else _LOSING_SECONDS
        try:
            out.flush(seconds)
            while out.waiting and not self.watch.stopping():
                patience = longest if len(out.waiting) > most else STALLED_SECONDS
                if time.monotonic() - out.moved > patience:
                    break
                self.watch.tick_first()
                out.flush(0.1)
        except OSError as error:
            if self._once or isinstance(error, ConnectionError):
                cause = f"standard output cannot be written, so the watch ends: {error.strerror}"
                raise OutputLostError(cause) from error
            raise
