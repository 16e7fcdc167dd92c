"""Keeping the memory of a process that runs for months from growing."""

import ctypes
import sys
import time

_REST_SECONDS = 0.5


class HeapTrimmer:
    """Hands freed memory back to the system.

    glibc keeps the pages of a window's large arrays for later ones. Whenever something small has
    settled among them, the next window takes new pages, and the old ones stay counted.
    """

    def __init__(self) -> None:
        library = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._trim, self._due = getattr(library, "malloc_trim", None), 0.0

    def trim_if_due(self) -> None:
        """Trim at most twice a second, as getting the pages back slows a backlog."""
        if self._trim and (now := time.monotonic()) >= self._due:
            self._trim(0)
            self._due = now + _REST_SECONDS
