"""Sound from a folder that a recorder fills."""

import time
from collections.abc import Generator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from asdpool.audio.channels import check_channel
from asdpool.audio.recording import Recording, open_recording
from asdpool.common.errors import ClipError, warn
from asdpool.common.units import duration
from asdpool.data.tables.samples import holds_samples, names_a_table
from asdpool.detector import notes
from asdpool.detector.signal.windows import Cut, cut_windows
from asdpool.watch.sources.arrivals import Arrivals
from asdpool.watch.sources.heard import HeardFiles
from asdpool.watch.sources.order import Rhythm
from asdpool.watch.sources.pieces import POLL_SECONDS, Notice, SoundPiece, SoundSource
from asdpool.watch.sources.survey import Sighting, identity
from asdpool.watch.state import StateFile

LONGEST_FILE = 3900.0  # seconds for which a growing file shows that all is well
_SLACK_SECONDS = 10.0
_BOOKMARKS = 16
_BLOCK = 1 << 16

Pieces = Generator[SoundPiece | Notice | None, None, None]


@dataclass
class _Bookmark:
    """How far a file has been heard, and the hash of those samples, which tells it from another."""

    begin: float
    floor: float
    heard: int = 0
    digest: str = xxhash.xxh3_64().hexdigest()
    identity: str | None = None


@dataclass
class _Stored:
    rhythm: Rhythm
    bookmarks: dict[str, _Bookmark]


class FolderSource(SoundSource):
    """Each file is cut as ``detect`` cuts it."""

    def __init__(self, root: Path, ignored: Sequence[Path], once: bool) -> None:
        self._root, self._done, self._once = root, HeardFiles(), once
        self._arrivals = Arrivals(root, ignored, self._done, once)
        self._rhythm, self._bookmarks = Rhythm(), dict[str, _Bookmark]()
        self._alive, self._last_note, self._unlisted = time.monotonic(), "", set[str]()

    def restore(self, state: StateFile) -> None:
        stored = state.get("source", _Stored, _Stored(Rhythm(), {}))
        self._rhythm, self._bookmarks = stored.rhythm, stored.bookmarks
        self._done.restore(state)

    def state_parts(self) -> dict[str, Any]:
        bookmarks = {name: vars(mark) for name, mark in self._bookmarks.items()}
        stored = {"rhythm": vars(self._rhythm), "bookmarks": bookmarks}
        return {"source": stored, **self._done.state_parts()}

    def recent(self) -> list[Cut]:
        cuts: list[Cut] = []
        with suppress(ClipError, MemoryError):
            for name, mark in reversed(self._bookmarks.items()):
                if not mark.heard:
                    continue
                with open_recording(
                    self._root / name, self.detector.front_end.csv_rate
                ) as recording:
                    cut = next(cut_windows(recording, self.detector.front_end.windowing), None)
                if not cut or xxhash.xxh3_64_hexdigest(cut.samples.data) != mark.digest:
                    break
                cuts.insert(0, cut)
                if (
                    sum(one.end / one.rate for one in cuts)
                    >= self.detector.front_end.windowing.window
                ):
                    break
        return cuts

    def silence(self, limit: float | None) -> Notice | None:
        now, growing, own = time.monotonic(), self._arrivals.growing, limit is None
        limit = (
            limit
            or 2 * max(self._rhythm.period, self.detector.front_end.windowing.window)
            + _SLACK_SECONDS
        )
        if (seconds := now - self._alive) < limit:
            return None
        text = f"no sound has come from {self._root} for {duration(seconds)}; check the recorder"
        if growing and growing.changed > max(self._alive, now - limit):
            if own and seconds < LONGEST_FILE:
                return None
            text = (
                f"{self._root / growing.file.name} keeps growing, so nothing has been heard for "
                f"{duration(seconds)}; have the recorder write shorter files, or use a pipe"
            )
        return Notice("silence", text, seconds=seconds)

    def pieces(self) -> Pieces:
        arrivals = self._arrivals
        while True:
            file = arrivals.next()
            yield from self._unlistable()
            if file:
                yield from self._take(file)
            elif self._once and arrivals.is_settled():
                break
            else:
                time.sleep(POLL_SECONDS)
            yield None
        for left in arrivals:
            path = str(self._root / left.name)
            yield Notice("unfinished", f"{path} is not finished, and is left for later", path)

    def _unlistable(self) -> Pieces:
        troubles = self._arrivals.survey.troubles
        for prefix in troubles.keys() - self._unlisted:
            self._unlisted.add(prefix)
            path = str(self._root / prefix)
            yield Notice("problem", f"{path}: cannot be listed: {troubles[prefix]}", path)

    def _take(self, file: Sighting) -> Pieces:
        path = self._root / file.name
        try:
            if not names_a_table(file.name) or holds_samples(path):
                yield from self._read(file, path)
        except (ClipError, MemoryError) as error:
            cause = str(error) if isinstance(error, ClipError) else "it is too large for the memory"
            yield Notice("problem", f"{path}: {cause}", str(path), breaks=True)
            if isinstance(error.__cause__, OSError):
                return  # it may be readable at the next start
        self._done.add(file.key, self._arrivals.survey.keys)

    def _read(self, file: Sighting, path: Path) -> Pieces:
        mark, digest = self._bookmark(file.name), xxhash.xxh3_64()
        with open_recording(path, self.detector.front_end.csv_rate) as recording:
            check_channel(self.detector.front_end.windowing.channel, recording.channels)
            rate, follows = recording.sample_rate, self._rhythm.name == file.name
            if mark and follows and recording.seconds > self._rhythm.seconds:
                self._rhythm.extend(recording.seconds)
            hashed = 0
            for cut in cut_windows(recording, self.detector.front_end.windowing):
                digest.update(cut.samples[hashed - cut.start :].data)
                hashed = cut.end
                if not mark:
                    seconds = recording.seconds or self._measure(path)[0]
                    placed = self._rhythm.place(file, seconds, str(path))
                    mark, follows = _Bookmark(placed.begin, placed.floor), placed.follows
                    self._remember(file.name, mark)
                    yield placed.gap
                if cut.end <= mark.heard:
                    yield None
                    continue
                overlap = mark.heard - cut.start if follows else None
                mark.heard, mark.digest, follows = cut.end, digest.hexdigest(), True
                self._alive = time.monotonic()
                ended = max(mark.begin + cut.end / rate, mark.floor)
                yield SoundPiece(cut, ended, overlap, str(path))
        yield from self._notes(recording, path)

    def _bookmark(self, name: str) -> _Bookmark | None:
        """That of the same recording, which has since grown or been renamed."""
        own = identity(self._root / name)
        alike = (old for old, one in self._bookmarks.items() if one.identity == own)
        known = next((old for old in alike if identity(self._root / old) != own), name)
        mark = self._bookmarks.get(known)
        if not mark or self._measure(self._root / name, mark.heard)[1] != mark.digest:
            return None
        self._remember(name, self._bookmarks.pop(known))
        return mark

    def _remember(self, name: str, mark: _Bookmark) -> None:
        mark.identity = identity(self._root / name)
        self._bookmarks.pop(name, None)
        self._bookmarks = dict([*self._bookmarks.items(), (name, mark)][-_BOOKMARKS:])

    def _measure(self, path: Path, most: float = float("inf")) -> tuple[float, str]:
        """The seconds and the hash of the first `most` samples."""
        count, digest = 0, xxhash.xxh3_64()
        with open_recording(path, self.detector.front_end.csv_rate) as recording:
            while len(block := recording.read(int(min(_BLOCK, most - count)))):
                count += len(block)
                digest.update(block.tobytes())
        return count / recording.sample_rate, digest.hexdigest()

    def _notes(self, recording: Recording, path: Path) -> Pieces:
        """What is amiss with every file of a recorder is said for the first alone."""
        warn(*notes.other_codec(recording.lossy, self.detector))
        wording = "".join(filter(str.isalpha, recording.note or ""))
        if wording and wording != self._last_note:
            yield Notice("problem", f"{path}: {recording.note}", str(path))
        self._last_note = wording
