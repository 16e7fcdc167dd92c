"""``asdpool watch``: a source, the engine and the outputs, kept going until it is stopped."""

import gc
import os
import stat
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.audio.channels import used_channels
from asdpool.audio.waves import check_rate
from asdpool.common.errors import AsdpoolError, ClipError, Note, warn
from asdpool.detector.detector import Detector
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.signal.windows import NO_SOUND, Cut, is_sound
from asdpool.watch.checkpoints import Checkpoints
from asdpool.watch.events import WatchEvent
from asdpool.watch.memory import HeapTrimmer
from asdpool.watch.monitor import DEFAULT_BUDGET, Monitor, for_stream
from asdpool.watch.outputs.dispatch import Outputs, WatchOutput
from asdpool.watch.sources.folder import FolderSource
from asdpool.watch.sources.pieces import (
    POLL_SECONDS,
    InputLostError,
    Notice,
    SoundPiece,
    SoundSource,
)
from asdpool.watch.sources.pipe import PipeSource
from asdpool.watch.sources.scanner import identity
from asdpool.watch.state import StateFile


@dataclass(frozen=True)
class WatchOptions:
    """`source` is a folder, a named pipe or ``-``. `loading` goes to `Detector.load`."""

    detector: Path
    source: str
    loading: Mapping[str, Any]
    raw: int | None = None
    state: Path | None = None
    once: bool = False
    silence: float | None = None

    def __post_init__(self) -> None:
        if self.raw is not None:
            check_rate(self.raw)
        if self.silence is not None and not self.silence > 0:
            raise AsdpoolError(f"--silence is a number of seconds above 0, not {self.silence:g}")

    def folder(self) -> Path | None:
        """The watched folder, or None for a pipe. A plain file is refused."""
        mode = stat.S_IFIFO if self.source == "-" else os.stat(self.source).st_mode
        if stat.S_ISREG(mode):
            raise AsdpoolError(
                f"{self.source} is a file, and watch takes a folder or a pipe; use detect, or "
                "give - and send the file to standard input"
            )
        if stat.S_ISDIR(mode) and self.raw:
            raise AsdpoolError("--raw is for a pipe; a folder's files need their headers")
        return Path(self.source) if stat.S_ISDIR(mode) else None


def watch(
    options: WatchOptions, outputs: Sequence[WatchOutput], stopping: Callable[[], bool]
) -> None:
    """Listen until `stopping`, or with `once` until all is heard. Lost input is an error."""
    folder, pipe = options.folder(), None
    if not folder:
        path = None if options.source == "-" else Path(options.source)
        pipe = PipeSource(path, options.raw, options.once)
    state = StateFile(options.state, options.detector, folder) if options.state else None
    with ExitStack() as stack:
        if state:
            stack.enter_context(state.locked())
        loader = _Loader(options.detector, options.loading)
        monitor = Monitor(*loader.load())
        dispatcher = stack.enter_context(closing(Outputs(outputs, monitor.machine)))
        dispatcher.open(folder, state, stopping)
        written = [path for output in outputs for path in output.writes]
        source = pipe or FolderSource(folder or Path(), written, options.once)
        loop = _Loop(options, loader, monitor, source, dispatcher, state)
        loop.begin(state)
        loop.run(stopping)


class _Loader:
    """Loads a detector, and knows whether its file has been replaced since."""

    def __init__(self, path: Path, arguments: Mapping[str, Any]) -> None:
        self._path, self._arguments = path, arguments
        self._loaded = self._seen = identity(path)
        self._due = 0.0

    def load(self) -> tuple[FittedDetector, str | None]:
        """The detector, and its machine's name."""
        self._loaded = identity(self._path)
        detector = Detector.load(self._path, **self._arguments)
        fitted = for_stream(detector)
        if fitted is not detector.fitted_ and "threshold" not in self._arguments:
            text = (
                f"it has no budget of false alarms, so {DEFAULT_BUDGET} is taken; --false-alarms "
                "sets another"
            )
            warn(Note(text, "rate").about(str(self._path)))
        # The first window would otherwise wait while the kernels are loaded.
        rate, windowing = fitted.front_end.sample_rate, fitted.front_end.windowing
        shape = round(windowing.window * rate), max(used_channels(windowing.channel, 1)) + 1
        noise = np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)
        with suppress(ClipError):
            if window := fitted.front_end.analyse(Cut(0, noise, rate, own_scale=False)):
                fitted.calibration.score(window)
        return fitted, detector.name

    def is_replaced(self) -> bool:
        """Whether the file is another than was loaded, and has stopped changing."""
        if (now := time.monotonic()) < self._due:
            return False
        self._due, before, self._seen = now + POLL_SECONDS, self._seen, identity(self._path)
        return self._loaded != self._seen == before


class _Loop:
    """Passes each window from the source to the monitor, and its events to the outputs."""

    def __init__(
        self,
        options: WatchOptions,
        loader: _Loader,
        monitor: Monitor,
        source: SoundSource,
        outputs: Outputs,
        state: StateFile | None,
    ) -> None:
        self._options, self._loader, self._monitor = options, loader, monitor
        self._source, self._outputs = source, outputs
        self._checkpoints = Checkpoints(outputs, state, self._snapshot)
        self._failure, self._heap = "", HeapTrimmer()
        self._unreported: list[dict[str, Any]] = []  # saved by version 1, but never printed
        source.detector = monitor.detector

    def _snapshot(self) -> dict[str, Any]:
        parts = {"engine": self._monitor.to_json(), "unreported": self._unreported}
        return parts | self._source.state_parts()

    def begin(self, state: StateFile | None) -> None:
        if state and (engine := state.get("engine", dict[str, Any], {})):
            self._monitor.restore(engine)
            self._source.restore(state)
            self._monitor.recall(self._source.recent())
            self._unreported = state.get("unreported", list[dict[str, Any]], [])
        self._checkpoints.begin()
        unreported, self._unreported = list(map(WatchEvent.from_json, self._unreported)), []
        self._outputs.emit("started", **self._monitor.settings())
        for event in self._monitor.open.values():
            if event not in unreported:
                line = event.to_json()
                text = f"{event.type} at {line['time']} is still open: {line['text']}"
                self._outputs.emit("open", event=line, text=text)
        self._outputs.flush()
        self._checkpoints.commit(unreported)

    def run(self, stopping: Callable[[], bool]) -> None:
        why, text = "done", "all has been heard"
        try:
            self._listen(stopping)
        except InputLostError as error:
            time.sleep(2 * POLL_SECONDS)  # a recorder may get the same signal a moment earlier
            if not stopping():
                why, text = "lost", str(error)
                raise
        except Exception as error:
            why, text = "error", str(error)
            raise
        finally:
            if why == "done" and stopping():
                why, text = "signal", "the watch was stopped"
            if why != "error":  # after an error, the last window may not have been sent
                self._checkpoints.save()
            self._outputs.emit("stopped", why=why, text=text)

    def _listen(self, stopping: Callable[[], bool]) -> None:
        if stopping():
            return
        with closing(self._source.pieces()) as pieces:
            for piece in pieces:
                if isinstance(piece, SoundPiece):
                    self._hear(piece)
                    self._heap.trim_if_due()
                elif piece:
                    self._report(piece)
                elif not self._options.once or isinstance(self._source, PipeSource):
                    self._check_silence()
                if self._loader.is_replaced():
                    self._reload()
                self._outputs.tick()
                self._checkpoints.save_if_due()
                if stopping():
                    return

    def _hear(self, piece: SoundPiece) -> None:
        try:
            window, *changes = self._monitor.hear(piece)
        except AsdpoolError as error:
            self._report_failure(piece, str(error))
            return
        self._outputs.send([window])
        self._checkpoints.commit(changes)
        if piece.cut.own_scale:
            samples, channel = piece.cut.samples, self._monitor.detector.front_end.windowing.channel
            if not is_sound(samples[:, used_channels(channel, samples.shape[1])]).all():
                self._report_failure(piece, f"{NO_SOUND}, which are left out")

    def _report_failure(self, piece: SoundPiece, cause: str) -> None:
        """Report it once for a file, and not for each of its windows."""
        if (failure := f"{piece.path or 'the sound on the pipe'}: {cause}") != self._failure:
            self._report(Notice("problem", failure, piece.path))
        self._failure = failure

    def _report(self, notice: Notice) -> None:
        if notice.breaks:
            self._monitor.gap()
        seconds = {} if notice.seconds is None else {"seconds": round(notice.seconds, 3)}
        self._outputs.emit(notice.type, path=notice.path, **seconds, text=notice.text)

    def _check_silence(self) -> None:
        if "silence" not in self._monitor.open and (
            notice := self._source.silence(self._options.silence)
        ):
            self._checkpoints.commit([self._monitor.silence(notice)])

    def _reload(self) -> None:
        try:
            self._monitor.use(*self._loader.load())
        except (AsdpoolError, OSError, MemoryError) as error:
            cause = str(error) or "there is too little memory to load the new detector"
            self._outputs.emit("problem", text=f"{cause}; the detector loaded before stays in use")
            return
        self._source.detector, self._outputs.machine = self._monitor.detector, self._monitor.machine
        self._monitor.recall(self._source.recent())
        self._outputs.emit("reloaded", **self._monitor.settings())
        gc.collect()  # the old detector refers to itself, and windows never set off a collection
