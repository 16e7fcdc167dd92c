"""In which order a folder's files were recorded, when each began, and where sound is missing."""

import heapq
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from itertools import pairwise
from os.path import splitext
from statistics import median, median_low
from typing import Any, NamedTuple

from asdpool.audio.timestamps import DATED, DOUBTFUL, named_time, nearest, patterns, read_stamp
from asdpool.common.clips import group_by
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.units import duration
from asdpool.detector.sampling import PAUSE_SECONDS, Rhythm, Turn, is_within
from asdpool.watch.sources.pieces import Notice
from asdpool.watch.sources.scanner import FileStat

_COPIED_SECONDS = 0.9  # files that follow each other faster than this were copied, not recorded
_AGREEING_SECONDS, _MOST_LEAD, _PAUSES = 600.0, 900.0, 5
_SET_BACK_SECONDS = 900.0  # if only older files come for this long, a clock was set back
_REMEDY = "give --time-format, as in %d-%m-%Y_%H%M%S, or none to go by the files' own times"
_NUMBER = re.compile(r"(\d+)")


def in_order(files: Iterable[FileStat], form: str | None = None) -> list[FileStat]:
    """By the times in their names, else by their numbers, else by when they were written."""
    keys, named, moment, latest = dict[FileStat, Any](), set[FileStat](), 0.0, 0.0
    for file in sorted(files, key=lambda file: file.nanoseconds):
        moment = moment if file.modified - latest <= _COPIED_SECONDS else file.modified
        latest, natural = file.modified, _NUMBER.sub(lambda n: n[0].zfill(20), file.name.casefold())
        keys[file] = moment, natural
        if stamp := read_stamp(file.name, form):
            # By the hour first, so that a clock that knows no summer time stays in order.
            hour = stamp if stamp.tzinfo else nearest(stamp, latest).replace(minute=0, second=0)
            keys[file] = hour.timestamp(), f"{stamp:%H%M%S%f}{natural}"
            named.add(file)
    others = sorted((file for file in keys if file not in named), key=lambda file: keys[file][1])
    series = group_by(others, _series).values()
    ordered = sorted(named, key=keys.__getitem__), *map(_unrolled, series)
    return list(heapq.merge(*ordered, key=keys.__getitem__))


def _series(file: FileStat) -> str:
    """What names share that differ only in their numbers. Those of an unread date do not count."""
    return file.name if DATED.search(file.name) else splitext(_NUMBER.sub("", file.name))[0]


def _unrolled(series: list[FileStat]) -> list[FileStat]:
    """In a ring of names, the oldest file comes after the newest."""
    oldest = series.index(min(series, key=lambda file: file.nanoseconds))
    ring = series[oldest:] + series[:oldest]
    steps = [then.modified - file.modified for file, then in pairwise(ring)] or [0.0]
    return ring if min(steps) > -_COPIED_SECONDS and median(steps) > _COPIED_SECONDS else series


class FilePlace(NamedTuple):
    """Where a file lies in time. None of its windows ends before `floor`."""

    begin: float
    floor: float = 0.0
    follows: bool = False  # whether it continues the previous file's sound
    pause: float = 0.0  # or else the seconds without sound before it
    gap: Notice | None = None


class Arrival(NamedTuple):
    """A file of that many `seconds`, then those that wait behind it, and the form of the names."""

    files: Sequence[FileStat]
    seconds: float
    path: str
    form: str | None = None

    def is_unsure(self, stamp: float | None, is_copied: bool) -> bool:
        """Whether its name may state another time than the `stamp`, or else than the file's own."""
        names, begin = [file.name for file in self.files[:8]], self.files[0].modified - self.seconds
        if stamp:
            agrees = abs(stamp - begin) <= PAUSE_SECONDS or any(z in names[0] for z in time.tzname)
            return not (agrees or self.form) and all(map(DOUBTFUL.search, names))
        times = [at(begin + off) for at in (time.localtime, time.gmtime) for off in (-5, 5)]
        agrees = any(re.search(time.strftime("%d.*%H", at), names[0]) for at in times)
        return bool(self.form) or ((is_copied or not agrees) and any(map(DATED.search, names)))

    def coming(self) -> Iterator[Turn]:
        """The next turns of the recorder, as far as the waiting files show them."""
        begins = (named_time(f.name, f.modified, self.form) or f.modified for f in self.files)
        ended = 0
        for number, (first, then) in enumerate(pairwise(begins), 1):
            if (pause := then - first - self.seconds) > PAUSE_SECONDS:
                yield number - ended, pause
                ended = number


@dataclass
class FileTiming:
    """Places each file in time, and finds the gaps. A pause that comes regularly is no gap."""

    name: str = ""  # of the last file
    seconds: float = 0.0
    stamp: float | None = None
    modified: float = 0.0
    end: float = 0.0
    newest: float = 0.0  # the latest end of any file; after a late file, `end` is earlier
    late_since: float = 0.0  # since when, by this computer's clock, only late files have come
    is_utc: bool = False  # whether the files' own times last showed that their names are in UTC
    lead: float = 0.0  # seconds of sound ahead of the files' times, as when they are copied
    dated: bool = True  # False if the last file's name and time do not say when it was recorded
    in_row: int = 0  # how many of the latest files had consecutive numbers
    pauses: list[float] = field(default_factory=lambda: [0.0])  # before each of the latest files
    rhythm: Rhythm = field(default_factory=Rhythm)

    def place(self, new: Arrival) -> FilePlace:
        """Take the next file."""
        file, seconds, begin = new.files[0], new.seconds, self._date(new)
        step = 0 if self.stamp else _step(self.name, file.name)
        placed = self._after(new, begin, step) if self.name else FilePlace(begin)
        self.name, self.modified, self.seconds = file.name, file.modified, seconds
        self.in_row = self.in_row + 1 if step == 1 else 1
        self.end, now = max(begin + seconds, placed.floor), time.time()
        self.rhythm.taken += 1
        self.late_since = self.late_since or now
        if self.end >= self.newest - PAUSE_SECONDS or now - self.late_since > _SET_BACK_SECONDS:
            self.newest, self.late_since = self.end, 0.0
        return placed

    def resume(self, name: str, seconds: float) -> bool:
        """Whether the file of that `name` was the last one. It may have grown since."""
        if name == self.name:
            self.end, self.seconds = self.end + seconds - self.seconds, seconds
            self.newest = max(self.newest, self.end)
        return name == self.name

    def _date(self, new: Arrival) -> float:
        """When the file began. `stamp` becomes the time in its name."""
        files, seconds, path, form = new
        file, begin, stamp = files[0], files[0].modified - seconds, None
        # A smaller file may just have been begun.
        beside = [then.modified for then in files[1:] if then.size >= 0.75 * file.size]
        apart = min(abs(file.modified - other) for other in (self.modified, *beside))
        is_copied = apart < (seconds + median_low(self.pauses)) / 2
        if named := read_stamp(file.name, form):
            local = nearest(named, self.end if is_copied else begin).timestamp()
            universal = named.replace(tzinfo=named.tzinfo or UTC).timestamp()
            by_local, by_utc = abs(local - begin), abs(universal - begin)
            if not is_copied and min(by_local, by_utc) < _AGREEING_SECONDS:
                self.is_utc = by_utc < by_local
            stamp = universal if self.is_utc else local
        # Only at the start, since a watch that runs must not end over a name.
        if patterns(form) and not self.name and new.is_unsure(stamp, is_copied):
            raise AsdpoolError(f"{path}: the time in its name is unclear; {_REMEDY}")
        self.dated = bool(stamp) or not (patterns(form) and (is_copied or form))
        if not self.dated:
            text = "files that were copied, or do not match --time-format, get no time of recording"
            warn(f"{text}, and show no pauses; copy them with cp -p, or {_REMEDY}")
        before, self.stamp = self.stamp or 0, stamp
        if stamp and 0 <= stamp - before < self.seconds / 2:  # the time of a whole session
            return self.end if is_copied else begin
        is_shared = any(read_stamp(then.name, form) == named for then in files[1:2])
        return stamp if stamp and (is_copied or not is_shared) else begin

    def _after(self, new: Arrival, begin: float, step: int) -> FilePlace:
        seconds, path = new.seconds, new.path
        end = min(self.end, self.newest, key=lambda moment: abs(begin - moment))
        # A folder is copied in any order, so the next number may well be a little older.
        if begin + seconds < end - (_MOST_LEAD if step == 1 else PAUSE_SECONDS):
            text = f"{path} came {duration(end - begin)} late, or a clock was set back"
            self.lead = 0.0
            return FilePlace(begin, gap=Notice("gap", text, path, begin - end, breaks=True))
        on_time = abs(begin - end) < seconds / 4
        pause, usual = begin - end - (0 if on_time else self.lead), median_low(self.pauses)
        self.lead = min(max(0.0, -pause), _MOST_LEAD)
        self.pauses = [*self.pauses, max(0.0, pause)][-_PAUSES:]
        least = 2 if self.rhythm.taken == 1 else 3  # two losses after as many files may be chance
        is_regular = pause > PAUSE_SECONDS and self.rhythm.end_turn(pause, least, new.coming())
        if is_regular or is_within(pause, usual):
            # A skipped number means a lost file only in a counter, not in names such as 1, 2, 10.
            if on_time or self.in_row < 2 or not 0 < step - 1 <= self.in_row:
                pause = pause if pause > PAUSE_SECONDS else 0.0
                return FilePlace(begin, end, follows=not pause and end == self.end, pause=pause)
            pause = (step - 1) * (seconds + usual)
        text = f"{duration(pause)} of sound is missing before {path}"
        return FilePlace(begin, end, pause=pause, gap=Notice("gap", text, path, pause, breaks=True))


def _step(name: str, then: str) -> int:
    """By how much the number in a name has grown, if that is all that changed. Otherwise 0."""
    pairs = zip(_NUMBER.split(name), _NUMBER.split(then), strict=False)
    match [pair for pair in pairs if pair[0] != pair[1]]:
        case [(old, new)] if old.isdecimal() and new.isdecimal():
            return 1 if (old[-2:], new[-2:]) == ("59", "00") else int(new) - int(old)  # 1459, 1500
    return 0
