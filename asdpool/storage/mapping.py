"""Lending out a file's cached pages in place of copying them, where that is quicker.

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
MIN_BYTES = 256 << 10  # less than this is as quick to copy
MAX_WINDOWS = 64  # each holds a file open for as long as the caller keeps any array in it

_HUGE_PAGE = 2 << 20
_FAULT_AROUND = 64 << 10  # how much one fault maps of a file in small pages
_ONLY_IF_CACHED = getattr(os, "RWF_NOWAIT", 0)
_windows: WeakSet[mmap.mmap] = WeakSet()


class MappedRange(threading.local):
    """The stretch of a file in which this thread read last."""

    def __init__(self) -> None:
        self._place: tuple[object, int] | None = None
        self._pages: NDArray[np.uint8] | None = None
        self._declined = False
        self._probe = (bytearray(1),)

    def lend(self, file: object, fd: int, offset: int, size: int) -> NDArray[np.uint8] | None:
        """A read-only range of the open `file`, or None if it had better be read."""
        if not (_ONLY_IF_CACHED and MIN_BYTES <= size <= WINDOW_BYTES):
            return None
        number, first = divmod(offset, WINDOW_BYTES)
        if self._place != (file, number):  # a map pays off only for a reader that stays
            self._place, self._pages, self._declined = (file, number), None, False
            return None
        if self._declined or not self._is_cached(fd, offset + size - 1):
            return None
        if self._pages is None:
            pages = _map(fd, offset - first)
            if pages is None or not _is_in_huge_pages(pages[first : first + size]):
                self._declined = True
                return None
            self._pages = pages
        return self._pages[first : first + size]

    def _is_cached(self, fd: int, position: int) -> bool:
        try:
            return os.preadv(fd, self._probe, position, _ONLY_IF_CACHED) == 1
        except (OSError, NotImplementedError):
            return False


def _map(fd: int, start: int) -> NDArray[np.uint8] | None:
    if len(_windows) >= MAX_WINDOWS:
        return None
    try:
        # Twice as long, for a range that starts in the window and ends beyond it.
        length = min(2 * WINDOW_BYTES, os.fstat(fd).st_size - start)
        pages = mmap.mmap(fd, max(length, 1), access=mmap.ACCESS_READ, offset=start)
    except (OSError, ValueError):
        return None
    _windows.add(pages)
    return np.frombuffer(pages, np.uint8)


def _is_in_huge_pages(pages: NDArray[np.uint8]) -> bool:
    """Whether these fresh pages take few faults. In small pages, faults cost more than a copy."""
    import resource

    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    pages[::_FAULT_AROUND].tobytes()
    faults = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
    return faults <= len(pages) // _HUGE_PAGE + 2
