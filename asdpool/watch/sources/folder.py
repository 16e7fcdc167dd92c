"""Sound from a folder that a recorder fills."""

import hashlib
import time
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from itertools import islice
from os.path import splitext
from pathlib import Path
from typing import Any

import msgspec
import xxhash

from asdpool.audio.channels import check_channel
from asdpool.audio.recording import Recording, open_recording
from asdpool.audio.timestamps import read_stamp
from asdpool.common.errors import ClipError, warn
from asdpool.data.recordings import is_recording
from asdpool.detector import notes
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.signal.windows import Cut, Windowing, cut_windows
from asdpool.watch.sources.file_queue import FileQueue
from asdpool.watch.sources.finished import LONGEST_FILE, TEMPORARY
from asdpool.watch.sources.pieces import POLL_SECONDS, Notice, Pieces, SoundPiece
from asdpool.watch.sources.scanner import FileStat, identity
from asdpool.watch.sources.timing import Arrival, FileTiming
from asdpool.watch.state import StateFile

_SLACK_SECONDS = 10.0
_BOOKMARKS, _LOOK_AHEAD = 16, 64  # files
_BLOCK = 1 << 16


@dataclass
class _Bookmark:
    """How many samples of a file were heard, and their hash, which shows if it was replaced."""

    begin: float
    floor: float
    heard: int = 0
    digest: str = xxhash.xxh3_64().hexdigest()
    identity: str | None = None


class FolderSource:
    """Each file is cut as ``detect`` cuts it."""

    detector: FittedDetector  # the watch sets it, and may change it at any time

    def __init__(self, files: FileQueue, silence: float | None) -> None:
        self.root, self._once, self._form, self._files = files.root, files.once, files.form, files
        self._timing, self._bookmarks = FileTiming(), dict[str, _Bookmark]()
        self._last_sound, self._last_note, self._limit = time.monotonic(), "", silence
        self._named: set[str] = set()  # files of another kind, which may change again and again

    @property
    def _windowing(self) -> Windowing:
        return self.detector.front_end.windowing

    def restore(self, state: StateFile) -> None:
        stored = state.get("source", dict[str, Any], {})
        self._timing = msgspec.convert(stored["rhythm"], FileTiming)
        self._bookmarks = {name: _Bookmark(**mark) for name, mark in stored["bookmarks"].items()}
        self._files.restore(state)

    def state_parts(self) -> dict[str, Any]:
        bookmarks = {name: vars(mark) for name, mark in self._bookmarks.items()}
        stored = {"rhythm": asdict(self._timing), "bookmarks": bookmarks}
        return {"source": stored, **self._files.state_parts()}

    def recent(self) -> list[Cut]:
        """The latest short windows that were heard, in order, if they can be read again."""
        cuts: list[Cut] = []
        with suppress(ClipError, MemoryError):
            for name, mark in reversed([item for item in self._bookmarks.items() if item[1].heard]):
                with self._open(self.root / name) as recording:
                    cut = next(cut_windows(recording, self._windowing), None)
                if not cut or xxhash.xxh3_64_hexdigest(cut.samples.data) != mark.digest:
                    break
                cuts.insert(0, cut)
                if sum(cut.end / cut.rate for cut in cuts) >= self._windowing.window:
                    break
        return cuts

    def silence(self) -> Notice | None:
        """By default after two files' time, unless a growing file shows that the recorder works."""
        now, growing = time.monotonic(), self._files.growing
        limit = self._limit or 2 * max(self._timing.period, self._windowing.window) + _SLACK_SECONDS
        if (seconds := now - self._last_sound) < limit or self._once:
            return None
        since = max(self._last_sound, now - limit)
        if not growing or growing.changed <= since or self._is_stray(growing.file):
            return Notice.silence(self.root, seconds)
        notice = Notice.silence(self.root, seconds, f", as {growing.file.name} keeps growing")
        return notice if self._limit or seconds >= LONGEST_FILE else None

    def pieces(self) -> Pieces:
        while True:
            file = self._files.next()
            while self._files.scanner.problems:
                yield self._files.scanner.problems.pop(0)
            if file:
                yield from self._hear_file(file)
            elif self._once and self._files.is_settled():
                break
            else:
                time.sleep(POLL_SECONDS)
            yield self.silence()
        for path in (str(self.root / name) for name in self._files.waiting):
            yield Notice("unfinished", f"{path} is not finished, and is left for later", path)

    def _hear_file(self, file: FileStat) -> Pieces:
        path = self.root / file.name
        try:
            if is_recording(path):
                if TEMPORARY.search(path.name):
                    raise ClipError("it has kept a hidden or temporary name; rename it to be heard")
                if not any(map(self._files.is_heard, prints := self._fingerprints(file, path))):
                    yield from self._read(file, path)
                self._files.mark_heard(*prints)
        except (ClipError, MemoryError) as error:
            cause = str(error) if isinstance(error, ClipError) else "it is too large for the memory"
            is_stray = self._is_stray(file)
            if file.name not in self._named:
                self._named.update([file.name] * is_stray)
                yield Notice("problem", f"{path}: {cause}", str(path), breaks=not is_stray)
            if isinstance(error.__cause__, OSError):
                return  # it may be readable at the next start
        self._files.mark_heard(file.key)

    def _fingerprints(self, file: FileStat, path: Path) -> list[int]:
        """Keys that stay when a file is renamed, and when it is moved or copied in again.

        Its content alone would not do, since a dead sensor gives the same file again and again.
        """
        try:
            with path.open("rb") as opened:
                content = hashlib.file_digest(opened, xxhash.xxh3_64).hexdigest()
            found = path.lstat()
        except OSError as error:
            raise ClipError(f"it cannot be read: {error.strerror}") from error
        inode = (found.st_ino, file.nanoseconds) if found.st_nlink == 1 else file.name
        stamp = read_stamp(file.name, self._form)
        labels = inode, (path.name, stamp and stamp.isoformat())
        return [xxhash.xxh3_64_intdigest(ascii([label, content]).encode()) for label in labels]

    def _later(self, file: FileStat) -> list[FileStat]:
        """The next files of its kind that wait."""
        suffix, waiting = _suffix(file.name), islice(self._files.queue, _LOOK_AHEAD)
        return [queued.file for queued in waiting if suffix in queued.file.name.lower()]

    def _is_stray(self, file: FileStat) -> bool:
        """Whether it is of another kind than the last one heard, as a log beside the sound is."""
        return _suffix(self._timing.name) not in file.name.lower()

    def _read(self, file: FileStat, path: Path) -> Pieces:
        mark, digest = self._find_bookmark(file.name), xxhash.xxh3_64()
        with self._open(path) as recording:
            check_channel(self._windowing.channel, recording.channels)
            rate, follows = recording.sample_rate, self._timing.name == file.name
            if mark and follows and recording.seconds > self._timing.seconds:
                self._timing.extend(recording.seconds)
            hashed, pause = 0, 0.0
            for cut in cut_windows(recording, self._windowing):
                digest.update(cut.samples[hashed - cut.start :].data)
                hashed = cut.end
                if not mark:
                    seconds = recording.seconds or self._measure(path)[0]
                    new = Arrival(file, seconds, str(path), self._later(file), self._form)
                    placed = self._timing.place(new)
                    mark = _Bookmark(placed.begin, placed.floor)
                    follows, pause = placed.follows, placed.pause
                    self._remember(file.name, mark)
                    yield placed.gap
                if cut.end <= mark.heard:
                    yield None
                    continue
                overlap = mark.heard - cut.start if follows else None
                mark.heard, mark.digest, follows = cut.end, digest.hexdigest(), True
                self._last_sound = time.monotonic()
                ended = max(mark.begin + cut.end / rate, mark.floor)
                yield SoundPiece(cut, ended, overlap, str(path), pause, self._timing.late_since > 0)
                pause = 0.0
        warn(*notes.other_codec(recording.lossy, self.detector))
        wording = "".join(filter(str.isalpha, recording.note or ""))
        if wording and wording != self._last_note:  # a defect is reported once for files in a row
            yield Notice("problem", f"{path}: {recording.note}", str(path))
        self._last_note = wording

    def _find_bookmark(self, name: str) -> _Bookmark | None:
        """The bookmark of this recording, also if it has since grown or been renamed."""
        current = identity(self.root / name)
        alike = (old for old, mark in self._bookmarks.items() if mark.identity == current)
        known = next((old for old in alike if identity(self.root / old) != current), name)
        mark = self._bookmarks.get(known)
        if not mark or self._measure(self.root / name, mark.heard)[1] != mark.digest:
            return None
        self._remember(name, self._bookmarks.pop(known))
        return mark

    def _remember(self, name: str, mark: _Bookmark) -> None:
        mark.identity = identity(self.root / name)
        self._bookmarks.pop(name, None)
        self._bookmarks = dict([*self._bookmarks.items(), (name, mark)][-_BOOKMARKS:])

    def _open(self, path: Path) -> AbstractContextManager[Recording]:
        front_end = self.detector.front_end
        return open_recording(path, front_end.csv_rate, self._windowing.channel, front_end.columns)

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
