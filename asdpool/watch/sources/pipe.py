"""Sound from standard input or a named pipe."""

import os
import select
import sys
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from asdpool.audio.wavstream import WavStream
from asdpool.common.errors import AsdpoolError, ClipError, Note, warn
from asdpool.common.units import duration
from asdpool.watch.sources.pieces import (
    GAP_SECONDS,
    POLL_SECONDS,
    BlockStream,
    InputLostError,
    Notice,
    SoundPiece,
    SoundSource,
)
from asdpool.watch.state import StateFile

SILENCE_SECONDS = 10.0
RECENT_SECONDS = 300.0  # after a longer restart, the rule starts afresh
_READ_BYTES, _HELD_BYTES = 1 << 16, 1 << 23


class PipeSource(SoundSource):
    """Starts reading at once, on a thread of its own.

    A recorder drops samples when the pipe is full, which takes a fraction of a second, and loading
    a detector takes longer. `path` is None for standard input.
    """

    def __init__(self, path: Path | None, raw: int | None, once: bool) -> None:
        if path is None and (sys.stdin is None or sys.stdin.isatty()):
            raise AsdpoolError(
                "no sound is piped in; start a recorder before it, as in: "
                "arecord -f S16_LE -r 16000 | asdpool watch DETECTOR -"
            )
        self._name, self._raw, self._once = str(path or "standard input"), raw, once
        self._queue: SimpleQueue[tuple[bytes | OSError, float]] = SimpleQueue()
        self._read = self._taken = 0  # bytes; each is changed by one thread only
        self._stream, self._last_sound = BlockStream(), time.monotonic()
        self._before_restart = 0.0  # when the last window before a restart ended
        source = path or sys.stdin.fileno()
        threading.Thread(target=self._read_ahead, args=(source,), daemon=True).start()

    def _read_ahead(self, source: Path | int) -> None:
        try:
            with open(source, "rb", buffering=0, closefd=isinstance(source, Path)) as file:
                while (data := file.read(_READ_BYTES)) != b"":
                    if data is None:  # whoever made the pipe has set it not to block
                        select.select([file], [], [])
                        continue
                    self._queue.put((data, time.time()))
                    self._read += len(data)
                    while self._read - self._taken > _HELD_BYTES:
                        time.sleep(POLL_SECONDS / 10)
            self._queue.put((b"", time.time()))
        except OSError as error:
            self._queue.put((error, time.time()))

    def restore(self, state: StateFile) -> None:
        self._before_restart = float(state.get("source", dict[str, Any], {}).get("time", 0.0))

    def state_parts(self) -> dict[str, Any]:
        return {"source": {"time": self._stream.time or self._before_restart}}

    def silence(self, limit: float | None) -> Notice | None:
        seconds = time.monotonic() - self._last_sound
        if seconds < (limit or SILENCE_SECONDS) or not self._queue.empty():
            return None
        text = f"no sound has come from {self._name} for {duration(seconds)}; check the recorder"
        return Notice("silence", text, seconds=seconds)

    def pieces(self) -> Generator[SoundPiece | Notice | None, None, None]:
        wav, last = WavStream(self._raw), 0.0
        while True:
            data: bytes | OSError | None = None
            with suppress(Empty):
                data, arrived = self._queue.get(timeout=POLL_SECONDS)
            if fresh := data if isinstance(data, bytes) else b"":
                self._taken, last = self._taken + len(fresh), arrived
            try:
                yield from self._decode(wav, fresh, last)
            except ClipError as error:
                raise InputLostError(f"{self._name}: {error}") from error
            if data is not None and not fresh:
                break
            yield None
        yield from self._stream.finish(last)
        if isinstance(data, OSError):
            raise InputLostError(f"{self._name} cannot be read: {os.strerror(data.errno or 0)}")
        if not self._stream.time:
            raise InputLostError(f"{self._name} ended without any sound; check the recorder")
        if not self._once:
            raise InputLostError(
                f"{self._name} has ended, so nothing is watched any more; start the recorder "
                "again, or give --once if the sound is meant to end"
            )

    def _decode(
        self, wav: WavStream, data: bytes, arrived: float
    ) -> Generator[SoundPiece | Notice, None, None]:
        for block, form in wav.push(data):
            self._last_sound = time.monotonic()
            if self._raw and form.rate != self._raw:
                text = f"it has a WAV header, which says {form.rate} Hz; --raw is ignored"
                warn(Note(text, "option").about(self._name))
                self._raw = None
            if self._before_restart and (missed := arrived - self._before_restart) > GAP_SECONDS:
                text = f"nothing was heard for {duration(missed)}, while the watch was not running"
                yield Notice("gap", text, seconds=missed, breaks=missed > RECENT_SECONDS)
            self._before_restart = 0.0
            yield from self._stream.push(block, form.rate, form.own_scale, arrived, self.windowing)
