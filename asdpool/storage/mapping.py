"""Lending out cached pages of a file in place of copying them, which doubles the reading rate.

Touching a mapped page that the system cannot supply kills the process (SIGBUS). So a range is
mapped only just after its last byte was found in memory. That rules out a file that was cut short,
leaves cold and network files to ordinary reads with their ordinary errors, and needs Linux.
"""

import mmap
import os
import threading
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

WINDOW_BYTES = 32 << 20  # a thread keeps one window, so resident memory does not grow
MIN_BYTES = 32 << 10  # less than this is quicker to copy
MAX_WINDOWS = 64  # each holds a file open for as long as the caller keeps any array in it

_ONLY_IF_CACHED = getattr(os, "RWF_NOWAIT", 0)
_windows: WeakSet[mmap.mmap] = WeakSet()


class Window(threading.local):
    """The stretch of a file in which this thread read last."""

    def __init__(self) -> None:
        self._place: tuple[object, int] | None = None
        self._pages: NDArray[np.uint8] | None = None
        self._probe = (bytearray(1),)

    def lend(
        self, file: object, descriptor: int, offset: int, size: int
    ) -> NDArray[np.uint8] | None:
        """A read-only range of the open `file`, or None if it had better be read."""
        if not (_ONLY_IF_CACHED and MIN_BYTES <= size <= WINDOW_BYTES):
            return None
        number, first = divmod(offset, WINDOW_BYTES)
        if self._place != (file, number):  # a map pays off only for a reader that stays
            self._place, self._pages = (file, number), None
            return None
        try:
            if not os.preadv(descriptor, self._probe, offset + size - 1, _ONLY_IF_CACHED):
                return None
            if self._pages is None:
                if len(_windows) >= MAX_WINDOWS:
                    return None
                self._pages = _map(descriptor, offset - first)
        except (OSError, ValueError, NotImplementedError):
            return None
        return self._pages[first : first + size]


def _map(descriptor: int, start: int) -> NDArray[np.uint8]:
    # Twice as long, for a range that starts in the window and ends beyond it.
    length = min(2 * WINDOW_BYTES, os.fstat(descriptor).st_size - start)
    pages = mmap.mmap(descriptor, max(length, 1), access=mmap.ACCESS_READ, offset=start)
    _windows.add(pages)
    return np.frombuffer(pages, np.uint8)
