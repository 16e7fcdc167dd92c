"""The files of a folder that are still to be heard, each handed out once it is finished."""

import math
import time
from collections import deque
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from asdpool.watch.sources.finished import FOLLOWED, SURE, is_finished
from asdpool.watch.sources.order import in_order
from asdpool.watch.sources.pieces import POLL_SECONDS, InputLostError
from asdpool.watch.sources.scanner import FileStat, FolderScanner

LOST_SECONDS = 5.0
_HOLDING_SECONDS = FOLLOWED + 1  # for which an unfinished file keeps the later ones waiting
_MOST_SORTED = 2000  # a longer queue is not sorted again when files are added
_SCANS_APART = 3  # times what a scan took
_BUSY_SCANS_APART = 50  # while there is a backlog anyway


@dataclass(slots=True)
class QueuedFile:
    """A file that waits. The times are those of `time.monotonic`."""

    file: FileStat
    arrived: float
    changed: float
    age: float = 0.0  # seconds for which it had been unchanged when the watch began
    followed: float = -math.inf  # when a later file arrived


class FileQueue:
    """The files below `root` whose keys are not in `heard`. With `once`, it scans only once."""

    def __init__(
        self, root: Path, ignored: Sequence[Path], heard: Container[int], once: bool
    ) -> None:
        self._root, self._heard, self._once = root, heard, once
        self.scanner = FolderScanner(root, ignored)
        self._queue: deque[QueuedFile] = deque()
        self._names: set[str] = set()
        self._scanned: float | None = None
        self._scan_seconds, self._asked, self._unlistable_since = 0.0, 0.0, math.inf
        self.growing: QueuedFile | None = None  # the file that was last seen to change

    def __iter__(self) -> Iterator[FileStat]:
        return (queued.file for queued in self._queue)

    def is_settled(self) -> bool:
        """With `once`, whether `next` has had the time to find all that is finished."""
        if self._scanned is None:
            return False
        return not self._queue or self._asked - self._scanned > _HOLDING_SECONDS

    def next(self) -> FileStat | None:
        """The next finished file, if there is one."""
        self._scan()
        place, self._asked = 0, time.monotonic()
        while place < len(self._queue):
            queued, now = self._queue[place], time.monotonic()
            current = self.scanner.stat(queued.file.name)
            if current and current != queued.file:
                queued.file, queued.changed, queued.age, self.growing = current, now, 0.0, queued
            wanted = current is not None and current.key not in self._heard
            unchanged = now - queued.changed + (queued.age if now - queued.changed >= SURE else 0)
            if math.isinf(queued.followed) and place + 1 < len(self._queue):
                queued.followed = self._queue[place + 1].arrived
            # A later file does not show that this one has ended, if this one kept growing.
            followed = queued.changed < queued.followed + _HOLDING_SECONDS
            if not wanted or is_finished(self._root / queued.file.name, unchanged, followed):
                del self._queue[place]
                self._names.remove(queued.file.name)
                if wanted:
                    return current
                continue
            if now - max(queued.arrived, queued.followed) <= _HOLDING_SECONDS:
                break
            place += 1
        return None

    def _scan(self) -> None:
        now, first = time.monotonic(), self._scanned is None
        apart = self._scan_seconds * (_BUSY_SCANS_APART if len(self._queue) > 2 else _SCANS_APART)
        if self._scanned is not None and (
            self._once or now - self._scanned < max(POLL_SECONDS / 2, apart)
        ):
            return
        found: dict[str, FileStat] = {}
        try:
            for file in self.scanner.scan():
                if file.name not in self._names and file.key not in self._heard:
                    found[file.name] = file
            self._unlistable_since = math.inf
        except OSError as error:
            self._unlistable_since = min(self._unlistable_since, now)
            if first or now - self._unlistable_since > LOST_SECONDS:
                raise InputLostError(f"{self._root}: cannot be listed: {error.strerror}") from error
        self._scanned = time.monotonic()
        self._scan_seconds = 0.0 if first else self._scanned - now
        if files := [file for file in found.values() if self.scanner.is_recording(file.name)]:
            self._add(files, self._scanned, time.time() if first else -math.inf)

    def _add(self, files: list[FileStat], now: float, clock: float) -> None:
        known: dict[str, QueuedFile] = {}
        if len(self._queue) <= _MOST_SORTED:
            known = {queued.file.name: queued for queued in self._queue}
            self._queue.clear()
        self._names.update(file.name for file in files)
        for file in in_order([*files, *(queued.file for queued in known.values())]):
            new = QueuedFile(file, now, now, max(0.0, clock - file.modified))
            self._queue.append(known.get(file.name, new))
