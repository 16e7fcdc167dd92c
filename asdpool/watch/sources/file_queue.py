"""The files of a folder that are still to be heard, each handed out once it is finished."""

import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.audio.timestamps import patterns
from asdpool.data.recordings import is_recording
from asdpool.watch.sources.finished import FOLLOWED, SURE, is_finished
from asdpool.watch.sources.order import in_order
from asdpool.watch.sources.pieces import POLL_SECONDS, InputLostError
from asdpool.watch.sources.scanner import FileStat, FolderScanner
from asdpool.watch.state import StateFile

LOST_SECONDS = 5.0
_HOLDING_SECONDS = FOLLOWED + 1  # for which an unfinished file keeps the later ones waiting
_MOST_RECENT, _MOST_GONE = 512, 1 << 16  # keys
_KEYS = 3  # for each file: that of its `FileStat`, and its `fingerprints`
_SCANS_APART, _BUSY_SCANS_APART = 3, 50  # times what a scan took, without and with a backlog


@dataclass(slots=True)
class QueuedFile:
    """A file that waits. The times are those of `time.monotonic`."""

    file: FileStat
    arrived: float
    changed: float
    age: float = 0.0  # seconds for which it had been unchanged when the watch began
    followed: float = -math.inf  # when a later file arrived


class FileQueue:
    """The files below `root` that were not heard yet. With `once`, it scans only once."""

    def __init__(self, root: Path, ignored: Sequence[Path], once: bool, form: str | None) -> None:
        patterns(form)  # refuses a wrong --time-format before any file has come
        self.root, self.once, self.form = root, once, form
        self.scanner = FolderScanner(root, ignored)
        self.queue: deque[QueuedFile] = deque()
        self.waiting: dict[str, QueuedFile] = {}  # the same, by name
        # The keys of the heard files, oldest first. The latest stay apart, so saves write little.
        self._heard, self._sorted, self._recent = b"", np.zeros(0, "<u8"), set[int]()
        self._scanned = -math.inf
        self._scan_seconds, self._asked, self._unlistable_since = 0.0, 0.0, math.inf
        self.growing: QueuedFile | None = None  # the file that was last seen to change

    def state_parts(self) -> dict[str, Any]:
        return {"heard": self._heard, "recently heard": sorted(self._recent)}

    def restore(self, state: StateFile) -> None:
        self._heard = state.get("heard", bytes, b"")
        self._recent = state.get("recently heard", set[int], set())
        self._sorted = np.sort(np.frombuffer(self._heard, "<u8"))

    def is_heard(self, key: int) -> bool:
        place = self._sorted.searchsorted(np.uint64(key))
        return key in self._recent or self._sorted[place : place + 1].tolist() == [key]

    def mark_heard(self, *keys: int) -> None:
        """Now and then, also forget the files that are long gone."""
        self._recent.update(keys)
        if len(self._recent) >= _MOST_RECENT:
            known = np.r_[np.frombuffer(self._heard, "<u8"), np.fromiter(self._recent, "<u8")]
            present = np.fromiter((key for _, key in self.scanner.known()), "<u8")
            kept = np.isin(known, present)
            kept[-_KEYS * len(present) - _MOST_GONE :] = True
            self._heard, self._sorted = known[kept].tobytes(), np.sort(known[kept])
            self._recent = set()

    def is_settled(self) -> bool:
        """With `once`, whether `next` has had the time to find all that is finished."""
        return not self.queue or self._asked - self._scanned > _HOLDING_SECONDS

    def next(self) -> FileStat | None:
        """The next finished file, if there is one."""
        self._scan()
        place, self._asked = 0, time.monotonic()
        while place < len(self.queue):
            queued, now = self.queue[place], time.monotonic()
            current = self.scanner.stat(queued.file.name)
            if current and current != queued.file:
                queued.file, queued.changed, queued.age, self.growing = current, now, 0.0, queued
            wanted = current is not None and not self.is_heard(current.key)
            unchanged = now - queued.changed + (queued.age if now - queued.changed >= SURE else 0)
            if math.isinf(queued.followed) and place + 1 < len(self.queue):
                queued.followed = self.queue[place + 1].arrived
            # A later file does not show that this one has ended, if this one kept growing.
            followed = queued.changed < queued.followed + _HOLDING_SECONDS
            if not wanted or is_finished(self.root / queued.file.name, unchanged, followed):
                del self.queue[place], self.waiting[queued.file.name]
                if wanted:
                    return current
                continue
            if now - max(queued.arrived, queued.followed) <= _HOLDING_SECONDS:
                break
            place += 1
        return None

    def _scan(self) -> None:
        now, first = time.monotonic(), math.isinf(self._scanned)
        apart = self._scan_seconds * (_BUSY_SCANS_APART if len(self.queue) > 2 else _SCANS_APART)
        if not first and (self.once or now - self._scanned < max(POLL_SECONDS / 2, apart)):
            return
        count, clock = len(self.waiting), time.time() if first else -math.inf
        try:
            for file in self.scanner.scan():
                if self.is_heard(file.key):
                    continue
                # Reading a long backlog of tables here would hold up the watch.
                if file.name.endswith(".csv") or is_recording(self.root / file.name):
                    seen = time.monotonic()
                    new = QueuedFile(file, seen, seen, max(0.0, clock - file.modified))
                    self.waiting.setdefault(file.name, new)
            self._unlistable_since = math.inf
        except OSError as error:
            self._unlistable_since = min(self._unlistable_since, now)
            if first or now - self._unlistable_since > LOST_SECONDS:
                raise InputLostError(f"{self.root}: cannot be listed: {error.strerror}") from error
        if len(self.waiting) > count:
            files = in_order((queued.file for queued in self.waiting.values()), self.form)
            self.queue = deque(self.waiting[file.name] for file in files)
        self._scanned = time.monotonic()
        self._scan_seconds = 0.0 if first else self._scanned - now
