"""``asdpool watch``: a source, the engine and the outputs, kept going until it is stopped."""

import ctypes
import gc
import os
import stat
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from pathlib import Path
from typing import Any

from asdpool.audio.waves import used_channels
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.detector.detector import Detector
from asdpool.detector.signal.windows import NO_SOUND, is_sound
from asdpool.watch.events import WatchEvent
from asdpool.watch.monitor import Monitor
from asdpool.watch.outputs.dispatch import Dispatcher, OutputLostError, Throttle, WatchOutput
from asdpool.watch.sources.file_queue import FileQueue
from asdpool.watch.sources.folder import FolderSource
from asdpool.watch.sources.pieces import POLL_SECONDS, InputLostError, Notice, SoundPiece
from asdpool.watch.sources.pipe import PipeSource
from asdpool.watch.state import StateFile

Source = FolderSource | PipeSource
_ENDINGS = {"signal": "the watch was stopped", "done": "all has been heard"}
# glibc keeps the pages of a window's large arrays. Whenever something small has settled among
# them, the next window takes new ones, so a process that runs for months must hand them back.
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", None) if sys.platform == "linux" else None


def open_source(path: str, once: bool, ignored: Sequence[Path], options: dict[str, Any]) -> Source:
    """`path` is a folder, a named pipe or ``-``. Its options are taken out of `options`."""
    raw, silence, form = (options.pop(name) for name in ("raw", "silence", "time_format"))
    mode = stat.S_IFIFO if path == "-" else os.stat(path).st_mode
    if silence is not None and not silence > 0:
        raise AsdpoolError(f"--silence is a number of seconds above 0, not {silence:g}")
    if stat.S_ISREG(mode):
        raise AsdpoolError(f"{path} is a file; use detect, or give - and pipe the file in")
    if (raw if stat.S_ISDIR(mode) else form) is not None:
        raise AsdpoolError("--raw is for a pipe, and --time-format for a folder")
    if not stat.S_ISDIR(mode):
        return PipeSource(path, raw, once, silence)
    return FolderSource(FileQueue(Path(path), ignored, once, form), silence)


def _identity(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        return (found := path.stat()).st_ino, found.st_size, found.st_mtime_ns
    return None


class Watch:
    """Passes windows to the monitor, and its events on. `loading` goes to `Detector.load`."""

    def __init__(self, detector: Path, loading: Mapping[str, Any], source: Source) -> None:
        self._path, self._loading, self._source = detector, loading, source
        self._loaded = self._seen = _identity(detector)
        self._monitor = Monitor(Detector.load(detector, **loading))
        source.detector = self._monitor.detector
        self._failure, self._trims, self._looks = "", Throttle(0.5), Throttle(POLL_SECONDS)

    def run(
        self, outputs: Sequence[WatchOutput], path: Path | None, stopping: Callable[[], bool]
    ) -> None:
        """Listen until `stopping`, or all is heard. `path` is the state's. Lost input raises."""
        folder = self._source.root if isinstance(self._source, FolderSource) else None
        state = StateFile(path, self._path, folder) if path else None
        self._outputs = Dispatcher(self._monitor.machine, folder, state, self._snapshot, stopping)
        self._outputs.engine = self._monitor.engine
        with state.locked() if state else nullcontext(), closing(self._outputs):
            for output in outputs:
                self._outputs.add(output)
            self._begin(state)
            try:
                self._listen(stopping)
            except Exception as error:  # the last window may not have been sent, so save nothing
                why = "lost" if isinstance(error, InputLostError) else "error"
                self._outputs.emit("stopped", why=why, text=str(error))
                raise
            self._outputs.save()
            why = "signal" if stopping() else "done"
            self._outputs.emit("stopped", why=why, text=_ENDINGS[why])

    def _snapshot(self) -> dict[str, Any]:
        return {"engine": self._monitor.to_json(), "unreported": [], **self._source.state_parts()}

    def _begin(self, state: StateFile | None) -> None:
        if state and (engine := state.get("engine", dict[str, Any], {})):
            self._monitor.restore(engine)
            self._source.restore(state)
            self._monitor.recall(self._source.recent())
        # Version 1 may have saved these without printing them.
        unreported = state.get("unreported", list[dict[str, Any]], []) if state else []
        self._outputs.emit("started", **self._monitor.settings())
        for event in self._monitor.open.values():
            if (line := event.to_json()) not in unreported:
                text = f"{event.type} at {line['time'] or event.path} is still open: {line['text']}"
                self._outputs.emit("open", event=line, text=text)
        self._outputs.flush()
        self._outputs.commit(list(map(WatchEvent.from_json, unreported)))
        self._answer_requests()

    def _answer_requests(self) -> None:
        """Do once what ``asdpool alarm`` asked for, as only the watch writes the state."""
        if (state := self._outputs.state) and (raised := self._monitor.open.get("raised")):
            for action in ("acknowledge", "reset"):
                try:
                    state.request(action, raised["alarm"]).unlink()
                except OSError:
                    continue
                self._outputs.commit(self._monitor.answer(action))

    def _listen(self, stopping: Callable[[], bool]) -> None:
        try:
            for piece in self._source.pieces():
                if isinstance(piece, SoundPiece):
                    self._hear(piece)
                elif piece and piece.type == "silence":  # the source repeats it while it lasts
                    self._outputs.commit(self._monitor.silence(piece))
                elif piece:
                    self._report(piece)
                if self._looks.is_due():
                    self._reload_if_replaced()
                    self._answer_requests()
                self._outputs.tick()
                if stopping():
                    return
        except InputLostError:
            self._outputs.save()
            time.sleep(2 * POLL_SECONDS)  # a recorder may get the same signal a moment earlier
            if not stopping():
                raise

    def _hear(self, piece: SoundPiece) -> None:
        samples, channel = piece.cut.samples, self._monitor.detector.front_end.windowing.channel
        try:
            # Sound from before an open alarm is scored, but says nothing of the machine as it is.
            opened = [event.time for event in self._monitor.open.values() if event.path]
            before = piece.late and piece.time < max(opened, default=0) and self._monitor.to_json()
            window, *changes = self._monitor.hear(piece)
            if before:
                self._monitor.restore(before)
            self._outputs.send([window])
            self._outputs.commit([] if before else changes)
            used = used_channels(channel, samples.shape[1])
            if piece.cut.own_scale and not is_sound(samples[:, used]).all():
                raise ClipError(f"{NO_SOUND}, which are left out")
        except OutputLostError:
            raise
        except AsdpoolError as error:  # reported once for a file, and not for each of its windows
            if (failure := f"{piece.path or 'the sound on the pipe'}: {error}") != self._failure:
                self._report(Notice("problem", failure, piece.path))
            self._failure = failure
        if _MALLOC_TRIM and self._trims.is_due():
            _MALLOC_TRIM(0)

    def _report(self, notice: Notice) -> None:
        if notice.breaks:
            self._monitor.gap()
        seconds = {} if notice.seconds is None else {"seconds": round(notice.seconds, 3)}
        self._outputs.emit(notice.type, path=notice.path, **seconds, text=notice.text)

    def _reload_if_replaced(self) -> None:
        """Load the detector once its file is another, and has stopped changing."""
        before, self._seen = self._seen, _identity(self._path)
        if self._seen != before or self._seen == self._loaded:
            return
        self._loaded = self._seen
        try:
            self._monitor.use(Detector.load(self._path, **self._loading))
        except (AsdpoolError, OSError, MemoryError) as error:
            cause = str(error) or "there is too little memory to load the new detector"
            self._outputs.emit("problem", text=f"{cause}; the detector loaded before stays in use")
            return
        self._source.detector, self._outputs.machine = self._monitor.detector, self._monitor.machine
        self._monitor.recall(self._source.recent())
        self._outputs.emit("reloaded", **self._monitor.settings())
        gc.collect()  # the old detector refers to itself, and windows never set off a collection
