"""The files of a folder that are still to be heard, each handed out once it is finished."""

import math
import re
import signal
import sys
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import soundfile

from asdpool.audio.headers import split_parts
from asdpool.audio.timestamps import patterns
from asdpool.common.errors import ClipError
from asdpool.data.walk import is_recording
from asdpool.watch.sources.pieces import POLL_SECONDS, InputLostError
from asdpool.watch.sources.scanner import FileStat, FolderScanner
from asdpool.watch.sources.timing import in_order
from asdpool.watch.state import StateFile

# For how many seconds a file must stay unchanged:
SURE = 0.2  # if it is closed, and its header agrees with its size
LIKELY = 2.0  # if only one of the two can be known
FOLLOWED = 5.0  # if a later file has begun
PATIENCE = 30.0  # in any other case
LONGEST_FILE = 3900.0  # if it has a temporary name; a recorder has started the next by then
TEMPORARY = re.compile(r"(?i)^[.~]|\.(tmp|temp|part|partial|filepart|crdownload)(\.\w+)?$")
_CHUNKED = (b"RIFF", b"RIFX", b"RF64", b"BW64", b"FORM", b"caff", b"riff")
_REMOTE = ("nfs", "cifs", "smb", "fuse.", "9p", "ceph", "virtiofs", "lustre")
LOST_SECONDS = 5.0
_HOLDING_SECONDS = FOLLOWED + 1  # for which an unfinished file keeps the later ones waiting
_MOST_RECENT, _MOST_GONE = 512, 1 << 16  # keys
_KEYS = 3  # for each file: that of its `FileStat`, and its fingerprints
_SCANS_APART, _BUSY_SCANS_APART = 3, 50  # times what a scan took, without and with a backlog


@dataclass(slots=True)
class QueuedFile:
    """A file that waits. The times are those of `time.monotonic`."""

    file: FileStat
    arrived: float
    changed: float  # by its own time, if it was there when the watch began
    followed: float = -math.inf  # when a later file arrived


class FileQueue:
    """The files below `root` that were not heard yet. With `once`, it scans only once."""

    def __init__(self, root: Path, ignored: Sequence[Path], once: bool, form: str | None) -> None:
        patterns(form)  # refuses a wrong --time-format before any file has come
        self.root, self.once, self.form = root, once, form
        self.scanner, self.waiting = FolderScanner(root, ignored), OrderedDict[str, QueuedFile]()
        self.growing: QueuedFile | None = None  # the file that was last seen to change
        self.is_settled = False  # whether `once` has had the time to find all that is finished
        # The keys of the heard files, oldest first. The latest stay apart, so saves write little.
        self._heard, self._sorted, self._recent = b"", np.zeros(0, "<u8"), set[int]()
        self._scanned, self._scan_seconds, self._unlistable_since = -math.inf, 0.0, math.inf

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

    def next(self) -> FileStat | None:
        """The next file that is finished or gone, if there is one."""
        self._scan()
        now = time.monotonic()
        for name, queued in self.waiting.items():
            if (file := self.scanner.stat(name)) and file != queued.file:
                queued.file, queued.changed, self.growing = file, now, queued
            unchanged = now - queued.changed if now - queued.arrived >= SURE else 0
            # A later file does not show that this one has ended, if this one kept growing.
            followed = queued.changed < queued.followed + _HOLDING_SECONDS
            if not file or is_finished(self.root / name, unchanged, followed):
                return self.waiting.pop(name).file
            if now - max(queued.arrived, queued.followed) <= _HOLDING_SECONDS:
                return None
        self.is_settled = self.once
        return None

    def _scan(self) -> None:
        now, first = time.monotonic(), math.isinf(self._scanned)
        apart = self._scan_seconds * (_BUSY_SCANS_APART if len(self.waiting) > 2 else _SCANS_APART)
        if not first and (self.once or now - self._scanned < max(POLL_SECONDS / 2, apart)):
            return
        count, clock = len(self.waiting), time.time() if first else -math.inf
        try:
            for file in self.scanner.scan():
                # Reading a long backlog of tables here would hold up the watch.
                is_new = file.name not in self.waiting and not self.is_heard(file.key)
                if is_new and (file.name.endswith(".csv") or is_recording(self.root / file.name)):
                    seen, age = time.monotonic(), max(0.0, clock - file.modified)
                    self.waiting[file.name] = QueuedFile(file, seen, seen - age)
            self._unlistable_since = math.inf
        except OSError as error:
            self._unlistable_since = min(self._unlistable_since, now)
            if first or now - self._unlistable_since > LOST_SECONDS:
                raise InputLostError(f"{self.root}: cannot be listed: {error.strerror}") from error
        if len(self.waiting) > count:
            files = in_order((queued.file for queued in self.waiting.values()), self.form)
            self.waiting = OrderedDict((file.name, self.waiting[file.name]) for file in files)
            for queued, later in pairwise(self.waiting.values()):
                queued.followed = later.arrived if math.isinf(queued.followed) else queued.followed
        self._scanned = time.monotonic()
        self._scan_seconds = 0.0 if first else self._scanned - now


def is_finished(path: Path, unchanged: float, followed: bool) -> bool:
    """Whether to take a file that has been `unchanged` for that many seconds."""
    if TEMPORARY.search(path.name):
        return unchanged >= LONGEST_FILE
    if unchanged >= (FOLLOWED if followed else PATIENCE):
        return True
    if unchanged < SURE or (closed := _is_closed(path)) is False:
        return False
    if unchanged < LIKELY:
        return bool(closed and _is_whole(path))
    return bool((whole := _is_whole(path)) or (closed and (followed or whole is None)))


def _is_closed(path: Path) -> bool | None:
    """None if unknown. Linux grants a read lease only while nobody has the file open to write."""
    if sys.platform != "linux" or _is_remote(path.parent):
        return None
    import fcntl

    try:
        with path.open("rb", buffering=0) as file:
            # A writer that comes just now would otherwise end this process with SIGIO.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return False if isinstance(error, BlockingIOError) else None
    return True


@lru_cache
def _is_remote(folder: Path) -> bool:
    """There a lease says nothing: NFS refuses it for any file, and FUSE grants it."""
    kinds = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    above = (kinds[parent] for parent in (folder.resolve() / "_").parents if parent in kinds)
    return next(above, "").startswith(_REMOTE)


def _is_whole(path: Path) -> bool | None:
    """Whether it has sound, and as much as its header states. None if its format does not say."""
    try:
        with path.open("rb", buffering=0) as file:
            head = file.read(26)
            if head.startswith(b"fLaC") and len(head) == 26:
                return None if any(head[22:]) else False  # the count of samples is written last
            if not head.startswith(_CHUNKED):
                return None if len(head) >= 4 else False
            if any(part.note for part in split_parts(file)):
                return False
            file.seek(0)
            return bool(soundfile.info(file).frames)
    except (soundfile.SoundFileError, ClipError):
        return False
    except OSError:
        return True  # waiting will not make it readable
