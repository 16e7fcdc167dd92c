"""In which order files were recorded, when each began, and whether sound is missing between."""

import heapq
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import pairwise, zip_longest
from operator import attrgetter
from os.path import splitext
from statistics import median, median_low
from typing import NamedTuple

from asdpool.common.units import duration
from asdpool.detector.signal.inputs import natural_key
from asdpool.watch.sources.pieces import Notice
from asdpool.watch.sources.scanner import FileStat

#: A shorter pause is no gap: file times are inexact, and a change of file takes a moment.
GAP_SECONDS = 5.0
_DIGITS = re.compile(r"\d+")
_STAMP = re.compile(
    r"(?<!\d)(19\d\d|20\d\d)[-_./]?(0[1-9]|1[0-2])[-_./]?([0-3]\d)[-_./T ]{0,3}"
    r"([01]\d|2[0-3])[-_./:h]?([0-5]\d)[-_./:m]?([0-5]\d)(?!\d)(Z|[-_ ]?UTC)?"
)
_COPIED_SECONDS = 0.9  # files that follow each other faster than this were copied, not recorded
_AGREEING_SECONDS = 600.0
_MOST_LEAD = 900.0
_PAUSES = 5


def in_order(files: Iterable[FileStat]) -> list[FileStat]:
    """By the times or numbers in their names, or else by when they were written."""
    ordered = sorted(files, key=_natural)
    if all(map(_stamp, (file.name for file in ordered))):
        return sorted(ordered, key=lambda file: _stamp(file.name))
    if len({_DIGITS.sub("", file.name).rpartition(".")[0] for file in ordered}) == 1:
        # In a ring of names, the oldest file comes after the newest.
        oldest = ordered.index(min(ordered, key=attrgetter("nanoseconds")))
        ring = ordered[oldest:] + ordered[:oldest]
        steps = [then.modified - file.modified for file, then in pairwise(ring)] or [0.0]
        is_ring = min(steps) > -_COPIED_SECONDS and median(steps) > _COPIED_SECONDS
        return ring if is_ring else ordered
    kinds: dict[str, list[FileStat]] = {}
    for file in ordered:
        kinds.setdefault(splitext(file.name)[1].lower(), []).append(file)
    if len(kinds) > 1:  # a file of another kind must not spoil the order of the names
        return list(heapq.merge(*map(in_order, kinds.values()), key=attrgetter("nanoseconds")))
    runs: list[list[FileStat]] = []
    for file in sorted(ordered, key=attrgetter("nanoseconds")):
        if not runs or file.modified - runs[-1][-1].modified > _COPIED_SECONDS:
            runs.append([])
        runs[-1].append(file)
    return [file for run in runs for file in sorted(run, key=_natural)]


def _natural(file: FileStat) -> str:
    """The order of ``detect`` as one text, which for a long backlog takes far less memory."""
    parts = natural_key(file.name)
    return "\0".join(f"{len(str(n)):03}{n}" if isinstance(n, int) else n for n in parts)


def _stamp(name: str) -> str:
    """The 14 digits of the date and time in a name, and what marks them as UTC."""
    return "".join(found.groups("")) if (found := _STAMP.search(name)) else ""


def named_time(name: str, written: float) -> float | None:
    """The time in a name. It is local time, unless the name or the file's own time says UTC."""
    with suppress(ValueError, OSError, OverflowError):
        naive = datetime.strptime((stamp := _stamp(name))[:14], "%Y%m%d%H%M%S")
        universal = naive.replace(tzinfo=UTC).timestamp()
        if stamp[14:] or abs(universal - written) < _AGREEING_SECONDS:
            return universal
        local = (naive.replace(fold=fold).timestamp() for fold in (0, 1))  # as summer time ends
        return min(local, key=lambda moment: abs(moment - written))
    return None


class FilePlace(NamedTuple):
    """Where a file lies in time. None of its windows ends before `floor`."""

    begin: float
    floor: float = 0.0
    follows: bool = False  # whether it continues the previous file's sound
    gap: Notice | None = None


@dataclass
class FileTiming:
    """Places each file in time, and finds the gaps. A pause that comes regularly is no gap."""

    name: str = ""  # of the last file
    seconds: float = 0.0
    stamp: float | None = None
    end: float = 0.0
    newest: float = 0.0  # the latest end of any file; after a late file, `end` is earlier
    lead: float = 0.0  # seconds of sound ahead of the files' times, as when they are copied
    in_row: int = 0  # how many of the latest files had consecutive numbers
    pauses: list[float] = field(default_factory=lambda: [0.0])

    @property
    def period(self) -> float:
        """The seconds from one file to the next."""
        return self.seconds + median_low(self.pauses)

    def place(self, file: FileStat, seconds: float, path: str) -> FilePlace:
        """Take the next file, which is that many `seconds` long."""
        written = file.modified - seconds
        begin = stamp = named_time(file.name, written)
        if stamp is not None and 0 <= stamp - (self.stamp or 0) < self.seconds / 2:
            begin = self.end  # the name has the time at which the whole session began
        begin = written if begin is None else begin
        step = 0 if stamp else _step(self.name, file.name)
        placed = self._after(begin, seconds, step, path) if self.name else FilePlace(begin)
        self.name, self.seconds, self.stamp = file.name, seconds, stamp
        self.in_row = self.in_row + 1 if step == 1 else 1
        self.end = max(begin + seconds, placed.floor)
        self.newest = max(self.newest, self.end)
        return placed

    def extend(self, seconds: float) -> None:
        """The last file has grown to this length."""
        self.end, self.seconds = self.end + seconds - self.seconds, seconds
        self.newest = max(self.newest, self.end)

    def _after(self, begin: float, seconds: float, step: int, path: str) -> FilePlace:
        end = min(self.end, self.newest, key=lambda moment: abs(begin - moment))
        # A folder is copied in any order, so the next number may well be a little older.
        if begin + seconds < end - (_MOST_LEAD if step == 1 else GAP_SECONDS):
            text = f"{path} came {duration(end - begin)} late, or a clock was set back"
            self.lead = 0.0
            return FilePlace(begin, gap=Notice("gap", text, path, begin - end, breaks=True))
        if on_time := abs(begin - end) < seconds / 4:
            self.lead = 0.0
        pause, usual = begin - end - self.lead, median_low(self.pauses)
        self.lead = min(max(0.0, -pause), _MOST_LEAD)
        self.pauses = [*self.pauses, max(0.0, pause)][-_PAUSES:]
        if pause <= 1.5 * usual + GAP_SECONDS:
            # A skipped number means a lost file only in a counter, not in names such as 1, 2, 10.
            if on_time or self.in_row < 2 or not 0 < step - 1 <= self.in_row:
                return FilePlace(begin, end, follows=pause <= GAP_SECONDS and end == self.end)
            pause = (step - 1) * (seconds + usual)
        text = f"{duration(pause)} of sound is missing before {path}"
        return FilePlace(begin, end, gap=Notice("gap", text, path, pause, breaks=True))


def _step(name: str, then: str) -> int:
    """By how much the number in a name has grown, if that is all that changed. Otherwise 0."""
    before, after = re.split(r"(\d+)", name), re.split(r"(\d+)", then)
    changed = [pair for pair in zip_longest(before, after, fillvalue="") if pair[0] != pair[1]]
    if len(changed) != 1 or not all(map(str.isdecimal, changed[0])):
        return 0
    [(first, second)] = changed
    full_hour = first.endswith("59") and second.endswith("00")  # as from 1459 to 1500
    return 1 if full_hour else int(second) - int(first)
