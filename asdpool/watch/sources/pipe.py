"""Sound from standard input or a named pipe."""

import os
import sys
import threading
import time
from dataclasses import asdict
from queue import Empty, SimpleQueue
from typing import Any

import msgspec

from asdpool.audio.waves import check_rate
from asdpool.audio.wavstream import WavStream
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.units import duration
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.sampling import PAUSE_SECONDS, Rhythm
from asdpool.detector.signal.windows import Cut
from asdpool.watch.sources.pieces import POLL_SECONDS, BlockStream, InputLostError, Notice, Pieces
from asdpool.watch.state import StateFile

SILENCE_SECONDS = 10.0
RECENT_SECONDS = 300.0  # after a longer restart, the rule starts afresh
_READ_BYTES, _HELD_BYTES = 1 << 16, 1 << 23


class PipeSource:
    """Starts reading at once, on a thread of its own.

    A recorder drops samples when the pipe is full, which takes a fraction of a second, and loading
    a detector takes longer. `path` is ``-`` for standard input.
    """

    detector: FittedDetector  # the watch sets it, and may change it at any time

    def __init__(self, path: str, raw: int | None, once: bool, silence: float | None) -> None:
        if raw is not None:
            check_rate(raw)
        if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
            raise AsdpoolError("no sound is piped in; put a recorder such as `arecord |` before it")
        self._name = "standard input" if path == "-" else path
        self._wav, self._once, self._limit = WavStream(raw), once, silence
        self._queue: SimpleQueue[tuple[bytes | OSError, float]] = SimpleQueue()
        self._read = self._taken = 0  # bytes; each is changed by one thread only
        self._stream, self._rhythm, self._last_sound = BlockStream(), Rhythm(), time.monotonic()
        self._arrived, self._headers = 0.0, 0  # at the last samples
        self._reached = 0.0  # when the sound so far ends; one that comes in bursts ends later
        source = sys.stdin.fileno() if path == "-" else path
        threading.Thread(target=self._read_ahead, args=(source,), daemon=True).start()

    def _read_ahead(self, source: str | int) -> None:
        try:
            with open(source, "rb", buffering=0, closefd=isinstance(source, str)) as file:
                if sys.platform != "win32":
                    os.set_blocking(file.fileno(), True)  # whoever made the pipe may have unset it
                while data := file.read(_READ_BYTES):
                    self._queue.put((data, time.time()))
                    self._read += len(data)
                    while self._read - self._taken > _HELD_BYTES:
                        time.sleep(POLL_SECONDS / 10)
            self._queue.put((b"", time.time()))
        except OSError as error:
            self._queue.put((error, time.time()))

    def restore(self, state: StateFile) -> None:
        stored = state.get("source", dict[str, Any], {})
        self._reached = float(stored.get("time", 0.0))
        self._rhythm = msgspec.convert(stored.get("rhythm", {}), Rhythm)

    def state_parts(self) -> dict[str, Any]:
        ended = self._stream.time or self._reached
        return {"source": {"time": ended, "rhythm": asdict(self._rhythm)}}

    def recent(self) -> list[Cut]:
        return []  # a pipe cannot be read twice

    def pieces(self) -> Pieces:
        last = 0.0
        while True:
            try:
                data, arrived = self._queue.get(timeout=POLL_SECONDS)
                if isinstance(data, OSError) or not data:
                    break
                self._taken, last = self._taken + len(data), arrived
            except Empty:
                data = b""
            try:
                yield from self._decode(data, last)
            except ClipError as error:
                raise InputLostError(f"{self._name}: {error}") from error
            seconds, usual = time.monotonic() - self._last_sound, self._rhythm.usual()
            if usual and seconds > PAUSE_SECONDS and self._queue.empty():  # its sample is complete
                yield from self._stream.finish(last)
            limit = self._limit or SILENCE_SECONDS + 1.5 * usual
            is_silent = seconds >= limit and self._queue.empty()
            yield Notice.silence(self._name, seconds) if is_silent else None
        yield from self._decode(b"", last)
        yield from self._stream.finish(last)
        if isinstance(data, OSError):
            raise InputLostError(f"{self._name} cannot be read: {data.strerror}")
        if not self._stream.time:
            raise InputLostError(f"{self._name} ended without any sound; check the recorder")
        if not self._once:
            remedy = "give --once if it is meant to; arecord needs -t raw to go on past 2 GiB"
            raise InputLostError(f"{self._name} has ended; {remedy}")

    def _decode(self, data: bytes, arrived: float) -> Pieces:
        windowing = self.detector.front_end.windowing
        for block, form in self._wav.push(data):
            self.detector.front_end.check_channels(block)  # or nothing would ever be heard
            seconds = len(block) / form.rate
            if self._reached and (pause := arrived - seconds - self._reached) > PAUSE_SECONDS:
                yield from self._pause(pause)
            self._reached = max(self._reached + seconds, arrived)
            self._arrived, self._last_sound = arrived, time.monotonic()
            self._headers = self._wav.headers
            self._rhythm.taken += seconds
            yield from self._stream.push(block, form.rate, form.own_scale, arrived, windowing)

    def _pause(self, seconds: float) -> Pieces:
        """End the sound before a pause, unless it is a stall, after which all may yet come."""
        is_regular = self._rhythm.end_turn(seconds)
        if not is_regular and self._arrived and self._headers == self._wav.headers:
            return
        yield from self._stream.finish(self._arrived)
        self._stream.pause = seconds
        if not is_regular:
            who = "recorder" if self._arrived else "watch"
            text = f"nothing was heard for {duration(seconds)}, while the {who} was not running"
            yield Notice("gap", text, seconds=seconds, breaks=seconds > RECENT_SECONDS)
