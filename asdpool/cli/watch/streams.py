"""Standard output and error that hold nothing up when their reader takes no lines."""

import os
import select
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from typing import Any, TextIO

MOST_WAITING = 5000  # lines
_PATIENCE_SECONDS = 0.25


class Unblocked:
    """A stream whose text is `waiting` in memory for as long as writing it would block."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._is_stalled = stream, False
        self.waiting = deque[str](maxlen=2 * MOST_WAITING)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        self.waiting.append(text)

    def flush(self, seconds: float | None = None) -> None:
        """Write what the reader takes in that time. By default a stalled one is given none."""
        end = time.monotonic() + (seconds or (0 if self._is_stalled else _PATIENCE_SECONDS))
        self._is_stalled = bool(self.waiting)
        while self.waiting and self._is_ready(max(0.0, end - time.monotonic())):
            self._is_stalled = False
            self._stream.write(self.waiting.popleft())
            self._stream.flush()

    def finish(self) -> None:
        """Drop what cannot be written, or Python would hang on it or change the exit status."""
        with suppress(OSError):
            self.flush(4 * _PATIENCE_SECONDS)
            self._stream.flush()
            if self._is_ready(_PATIENCE_SECONDS):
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
