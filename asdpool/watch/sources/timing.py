"""When each file of a folder began, and whether sound is missing before it."""

import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC
from itertools import pairwise, zip_longest
from statistics import median_low
from typing import NamedTuple

from asdpool.audio.timestamps import DATED, DOUBTFUL, named_time, nearest, patterns, read_stamp
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.units import duration
from asdpool.watch.sources.pieces import Notice
from asdpool.watch.sources.rhythm import GAP_SECONDS, Rhythm, Turn, is_within
from asdpool.watch.sources.scanner import FileStat

_AGREEING_SECONDS = 600.0
_MOST_LEAD = 900.0
_SET_BACK_SECONDS = 900.0  # if only older files come for this long, a clock was set back
_PAUSES = 5
_REMEDY = "give --time-format, as in %d-%m-%Y_%H%M%S, or none to go by the files' own times"


class FilePlace(NamedTuple):
    """Where a file lies in time. None of its windows ends before `floor`."""

    begin: float
    floor: float = 0.0
    follows: bool = False  # whether it continues the previous file's sound
    pause: float = 0.0  # or else the seconds without sound before it
    gap: Notice | None = None


class Arrival(NamedTuple):
    """A file of that many `seconds`, those that wait behind it, and the form of their names."""

    file: FileStat
    seconds: float
    path: str
    later: Sequence[FileStat] = ()
    form: str | None = None

    @property
    def written(self) -> float:
        """When it began, if its own time is that of the recording."""
        return self.file.modified - self.seconds

    def is_unsure(self, begin: float, is_named: bool, is_copied: bool) -> bool:
        """Whether its name may state another time than `begin`."""
        names = [file.name for file in (self.file, *self.later[:7])]
        if self.form:
            return not is_named
        if is_named:
            agrees = abs(begin - self.written) <= GAP_SECONDS
            agrees |= any(zone in self.file.name for zone in time.tzname)
            return not agrees and all(map(DOUBTFUL.search, names))
        times = [at(begin + off) for at in (time.localtime, time.gmtime) for off in (-5, 5)]
        agrees = any(re.search(time.strftime("%d.*%H", at), self.file.name) for at in times)
        return (is_copied or not agrees) and any(map(DATED.search, names))

    def coming(self) -> Iterator[Turn]:
        """The next turns of the recorder, as far as the waiting files show them."""
        files, ended = (self.file, *self.later), 0
        begins = (named_time(f.name, f.modified, self.form) or f.modified for f in files)
        for number, (first, then) in enumerate(pairwise(begins), 1):
            if (pause := then - first - self.seconds) > GAP_SECONDS:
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
    in_row: int = 0  # how many of the latest files had consecutive numbers
    pauses: list[float] = field(default_factory=lambda: [0.0])  # before each of the latest files
    rhythm: Rhythm = field(default_factory=Rhythm)

    @property
    def period(self) -> float:
        """The seconds from the last file to the next."""
        return self.seconds + max(median_low(self.pauses), self.rhythm.usual())

    def place(self, new: Arrival) -> FilePlace:
        """Take the next file."""
        begin, stamp = self._date(new)
        step = 0 if stamp else _step(self.name, new.file.name)
        placed = self._after(new, begin, step) if self.name else FilePlace(begin)
        self.name, self.modified, self.stamp = new.file.name, new.file.modified, stamp
        self.seconds, self.in_row = new.seconds, self.in_row + 1 if step == 1 else 1
        self.end, now = max(begin + new.seconds, placed.floor), time.time()
        self.rhythm.taken += 1
        self.late_since = self.late_since or now
        if self.end >= self.newest - GAP_SECONDS or now - self.late_since > _SET_BACK_SECONDS:
            self.newest, self.late_since = self.end, 0.0
        return placed

    def extend(self, seconds: float) -> None:
        """The last file has grown to this length."""
        self.end, self.seconds = self.end + seconds - self.seconds, seconds
        self.newest = max(self.newest, self.end)

    def _date(self, new: Arrival) -> tuple[float, float | None]:
        """When the file began, and the time in its name."""
        file, begin, stamp = new.file, new.written, None
        # A smaller file may just have been begun.
        beside = [then.modified for then in new.later[:1] if then.size >= 0.75 * file.size]
        apart = min(abs(file.modified - other) for other in (self.modified, *beside))
        is_copied = apart < (new.seconds + median_low(self.pauses)) / 2
        if named := read_stamp(file.name, new.form):
            local = nearest(named, self.end if is_copied else begin).timestamp()
            universal = named.replace(tzinfo=named.tzinfo or UTC).timestamp()
            by_local, by_utc = abs(local - begin), abs(universal - begin)
            if not is_copied and min(by_local, by_utc) < _AGREEING_SECONDS:
                self.is_utc = by_utc < by_local
            stamp = universal if self.is_utc else local
            is_shared = any(read_stamp(then.name, new.form) == named for then in new.later[:1])
            if 0 <= stamp - (self.stamp or 0) < self.seconds / 2:  # the time of a whole session
                begin = self.end if is_copied else begin
            elif is_copied or not is_shared:
                begin = stamp
        if patterns(new.form):
            # Only at the start, since a watch that runs must not end over a name.
            if not self.name and new.is_unsure(begin, bool(named), is_copied):
                raise AsdpoolError(f"{new.path}: the time in its name is unclear; {_REMEDY}")
            if not named and (is_copied or new.form):
                text = "files without a time in their names are dated by when they were copied here"
                warn(f"{text}; copy them with cp -p, or {_REMEDY}")
        return begin, stamp

    def _after(self, new: Arrival, begin: float, step: int) -> FilePlace:
        seconds, path = new.seconds, new.path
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
        # Two losses after the same number of files may be chance.
        least = 2 if self.rhythm.taken == 1 else 3
        is_regular = pause > GAP_SECONDS and self.rhythm.is_regular(pause, least, new.coming())
        if is_regular or is_within(pause, usual):
            # A skipped number means a lost file only in a counter, not in names such as 1, 2, 10.
            if on_time or self.in_row < 2 or not 0 < step - 1 <= self.in_row:
                pause = pause if pause > GAP_SECONDS else 0.0
                return FilePlace(begin, end, follows=not pause and end == self.end, pause=pause)
            pause = (step - 1) * (seconds + usual)
        text = f"{duration(pause)} of sound is missing before {path}"
        return FilePlace(begin, end, pause=pause, gap=Notice("gap", text, path, pause, breaks=True))


def _step(name: str, then: str) -> int:
    """By how much the number in a name has grown, if that is all that changed. Otherwise 0."""
    before, after = re.split(r"(\d+)", name), re.split(r"(\d+)", then)
    changed = [pair for pair in zip_longest(before, after, fillvalue="") if pair[0] != pair[1]]
    if len(changed) != 1 or not all(map(str.isdecimal, changed[0])):
        return 0
    [(first, second)] = changed
    full_hour = first.endswith("59") and second.endswith("00")  # as from 1459 to 1500
    return 1 if full_hour else int(second) - int(first)
