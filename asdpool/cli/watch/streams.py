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
STALLED_SECONDS = 2.0  # for which a reader is waited for, as it may only be slow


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
