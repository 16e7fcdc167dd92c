"""Sound from a folder that a recorder fills."""

import hashlib
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from itertools import islice
from os.path import isfile, splitext
from pathlib import Path
from statistics import median_low
from typing import Any

import msgspec
import xxhash

from asdpool.audio.recording import Recording, open_recording
from asdpool.audio.timestamps import read_stamp
from asdpool.common.errors import ClipError
from asdpool.data.walk import is_recording
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.signal.windows import Cut, cut_windows
from asdpool.watch.sources.file_queue import LONGEST_FILE, TEMPORARY, FileQueue
from asdpool.watch.sources.pieces import POLL_SECONDS, Notice, Pieces, SoundPiece
from asdpool.watch.sources.scanner import FileStat
from asdpool.watch.sources.timing import Arrival, FileTiming
from asdpool.watch.state import StateFile

_SLACK_SECONDS, _BLOCK = 10.0, 1 << 16
_BOOKMARKS, _LOOK_AHEAD = 16, 64  # files


@dataclass
class _Bookmark:
    """How many samples of a file were heard, and their hash, which shows if it was replaced."""

    begin: float
    floor: float
    heard: int = 0
    digest: str = xxhash.xxh3_64().hexdigest()
    prints: tuple[int, ...] = ()
    dated: bool = True


class FolderSource:
    """Each file is cut as ``detect`` cuts it."""

    detector: FittedDetector  # the watch sets it, and may change it at any time

    def __init__(self, files: FileQueue, silence: float | None) -> None:
        self.root, self._files, self._limit = files.root, files, silence
        self._timing, self._bookmarks = FileTiming(), dict[str, _Bookmark]()
        self._last_sound, self._last_note = time.monotonic(), ""
        self._named: set[str] = set()  # bad files of another kind, which may change again and again

    def restore(self, state: StateFile) -> None:
        stored = state.get("source", dict[str, Any], {})
        self._timing = msgspec.convert(stored["rhythm"], FileTiming)
        self._bookmarks = msgspec.convert(stored["bookmarks"], dict[str, _Bookmark])
        self._files.restore(state)

    def state_parts(self) -> dict[str, Any]:
        bookmarks = {name: vars(mark) for name, mark in self._bookmarks.items()}
        stored = {"rhythm": asdict(self._timing), "bookmarks": bookmarks}
        return {"source": stored, **self._files.state_parts()}

    def recent(self) -> list[Cut]:
        """The latest short windows that were heard, in order, if they can be read again."""
        cuts, windowing = list[Cut](), self.detector.front_end.windowing
        with suppress(ClipError, MemoryError):
            for name, mark in reversed([item for item in self._bookmarks.items() if item[1].heard]):
                with self._open(self.root / name) as recording:
                    cut = next(cut_windows(recording, windowing), None)
                if not cut or xxhash.xxh3_64_hexdigest(cut.samples.data) != mark.digest:
                    break
                cuts.insert(0, cut)
                if sum(cut.end / cut.rate for cut in cuts) >= windowing.window:
                    break
        return cuts

    def silence(self) -> Notice | None:
        """By default after two files' time, unless a growing file shows that the recorder works."""
        now, growing, timing = time.monotonic(), self._files.growing, self._timing
        period = timing.seconds + max(median_low(timing.pauses), timing.rhythm.usual())
        window = self.detector.front_end.windowing.window
        limit = self._limit or 2 * max(period, window) + _SLACK_SECONDS
        if (seconds := now - self._last_sound) < limit or self._files.once:
            return None
        if not growing or growing.changed <= now - limit or self._is_stray(growing.file.name):
            return Notice.silence(self.root, seconds)
        notice = Notice.silence(self.root, seconds, f", as {growing.file.name} keeps growing")
        return notice if self._limit or seconds >= LONGEST_FILE else None

    def pieces(self) -> Pieces:
        while not self._files.is_settled:
            file = self._files.next()
            while self._files.scanner.problems:
                yield self._problem(*self._files.scanner.problems.popitem(), is_stray=True)
            if file and isfile(self.root / file.name):
                yield from self._hear(file, self.root / file.name)
            elif not (file or self._files.is_settled):
                time.sleep(POLL_SECONDS)
            yield self.silence()
        for path in (str(self.root / name) for name in self._files.waiting):
            yield Notice("unfinished", f"{path} is not finished, and is left for later", path)

    def _hear(self, file: FileStat, path: Path) -> Pieces:
        prints: tuple[int, ...] = ()
        try:
            if is_recording(path):
                if TEMPORARY.search(path.name):
                    raise ClipError("it has kept a hidden or temporary name; rename it to be heard")
                prints = self._fingerprints(file, path)
                if not any(map(self._files.is_heard, (*prints, *self._former_keys(file)))):
                    yield from self._read(file, path, prints)
        except (ClipError, MemoryError, OSError) as error:
            cause = getattr(error, "strerror", "") or str(error) or "it is too large for the memory"
            yield self._problem(file.name, cause, self._is_stray(file.name))
            if isinstance(error.__cause__ or error, OSError):
                return  # it may be readable at the next start
        self._files.mark_heard(file.key, *prints)

    def _problem(self, name: str, cause: str, is_stray: bool) -> Notice | None:
        """What is no part of the recorder's sound is named once, and restarts no rule."""
        is_new, path = name not in self._named, str(self.root / name)
        self._named.update([name] * is_stray)
        return Notice("problem", f"{path}: {cause}", path, breaks=not is_stray) if is_new else None

    def _fingerprints(self, file: FileStat, path: Path) -> tuple[int, ...]:
        """Keys that stay when a file is renamed, and when it is moved or copied in again.

        Its content alone would not do, since a dead sensor gives the same file again and again.
        """
        with path.open("rb") as opened:
            content = hashlib.file_digest(opened, xxhash.xxh3_64).hexdigest()
        found, stamp = path.lstat(), read_stamp(file.name, self._files.form)
        inode = (found.st_ino, file.nanoseconds) if found.st_nlink == 1 else file.name
        labels = inode, (path.name, stamp and stamp.isoformat())
        return tuple(xxhash.xxh3_64_intdigest(ascii([label, content]).encode()) for label in labels)

    def _former_keys(self, file: FileStat) -> list[int]:
        """Its keys before a move into a subfolder. State version 1 knows a file by no others."""
        names = [file.name.split("/", depth + 1)[-1] for depth in range(file.name.count("/"))]
        return [file._replace(name=name).key for name in names if not (self.root / name).exists()]

    def _is_stray(self, name: str) -> bool:
        """Whether it is of another kind than the last one heard, as a log beside the sound is."""
        return _suffix(self._timing.name) not in name.lower()

    def _read(self, file: FileStat, path: Path, prints: tuple[int, ...]) -> Pieces:
        """Go on from its bookmark, if it has only grown or been renamed since."""
        marks, timing, windowing = self._bookmarks, self._timing, self.detector.front_end.windowing
        known = next((name for name in marks if {*prints} & {*marks[name].prints}), file.name)
        with self._open(path) as recording:
            seconds = recording.seconds or self._measure(path)[0]
            if (mark := marks.get(known)) and self._measure(path, mark.heard)[1] == mark.digest:
                follows, pause, gap = timing.resume(known, seconds), 0.0, None
            else:
                waiting = (queued.file for queued in self._files.waiting.values())
                kind = _suffix(file.name)
                later = (then for then in islice(waiting, _LOOK_AHEAD) if kind in then.name.lower())
                new = Arrival([file, *later], seconds, str(path), self._files.form)
                begin, floor, follows, pause, gap = timing.place(new)
                mark = _Bookmark(begin, floor, dated=timing.dated)
            others = [item for item in marks.items() if item[0] not in (known, file.name)]
            self._bookmarks, mark.prints = dict([*others, (file.name, mark)][-_BOOKMARKS:]), prints
            yield gap
            digest, hashed = xxhash.xxh3_64(), 0
            for cut in cut_windows(recording, windowing):
                self.detector.front_end.check_channels(cut.samples)  # so that silence is reported
                digest.update(cut.samples[hashed - cut.start :].data)
                if (hashed := cut.end) <= mark.heard:
                    yield None
                    continue
                overlap = mark.heard - cut.start if follows else None
                mark.heard, mark.digest = cut.end, digest.hexdigest()
                ended = max(mark.begin + cut.end / cut.rate, mark.floor)
                is_late = timing.late_since > 0
                yield SoundPiece(cut, ended, overlap, str(path), pause, is_late, mark.dated)
                self._last_sound, follows, pause = time.monotonic(), True, 0.0
        wording = "".join(filter(str.isalpha, recording.note or ""))
        if wording and wording != self._last_note:  # a defect is reported once for files in a row
            yield Notice("problem", f"{path}: {recording.note}", str(path))
        self._last_note = wording

    def _open(self, path: Path) -> AbstractContextManager[Recording]:
        front = self.detector.front_end
        return open_recording(path, front.csv_rate, front.windowing.channel, front.columns)

    def _measure(self, path: Path, most: float = float("inf")) -> tuple[float, str]:
        """The seconds and the hash of the first `most` samples."""
        count, digest = 0, xxhash.xxh3_64()
        with self._open(path) as recording:
            while len(block := recording.read(int(min(_BLOCK, most - count)))):
                count += len(block)
                digest.update(block.tobytes())
        return count / recording.sample_rate, digest.hexdigest()


def _suffix(name: str) -> str:
    """Without digits, since a name may end in the seconds of its time."""
    return splitext(name)[1].rstrip("0123456789").lower()
