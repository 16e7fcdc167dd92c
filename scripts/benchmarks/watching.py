"""What `watch` takes over a day, how soon its lines come, and what old files cost it."""

import io
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, cast

import numpy as np
import psutil
import soundfile

from asdpool.bench.measure import Row, cost, peak_memory, speedup
from asdpool.bench.workload import Workload, noise
from asdpool.watch.sources.scanner import FolderScanner
from asdpool.watch.state import StateFile

from .recordings import RATE

_WINDOW, _REFERENCES = 10, 60


class _Watch:
    """A watch on one thread, as a process of its own."""

    def __init__(self, child: subprocess.Popen[bytes], log: IO[bytes]) -> None:
        self._child, self._log = child, log
        self.input = cast(IO[bytes], child.stdin)

    def until(self, kind: str, count: int = 1) -> None:
        while count:
            if not (line := cast(IO[bytes], self._child.stdout).readline()):
                self._log.seek(0)
                raise RuntimeError(f"asdpool watch failed: {self._log.read()[-300:]!r}")
            if (event := json.loads(line))["type"] == "problem":
                raise RuntimeError(f"asdpool watch failed: {event['text']}")
            count -= event["type"] == kind

    def megabytes(self) -> float:
        return peak_memory(self._child.pid) / 1e6

    def processor_seconds(self) -> float:
        return float(sum(psutil.Process(self._child.pid).cpu_times()[:2]))


@contextmanager
def _watching(*arguments: object) -> Iterator[_Watch]:
    command = [sys.executable, "-m", "asdpool", "watch", *map(str, arguments), "--threads", "1"]
    pipe = subprocess.PIPE
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log) as child,
    ):
        try:
            watch = _Watch(child, log)
            watch.until("started")
            yield watch
        finally:
            child.kill()


def day_and_night(workload: Workload) -> Iterator[Row]:
    """A detector of ten minutes of sound in windows of 10 s, and always a state to keep."""
    folder = workload.scratch / "watch"
    (folder / "normal").mkdir(parents=True)
    for number in range(workload.size(_REFERENCES, 6)):
        (folder / "normal" / f"{number}.wav").write_bytes(_wav(number))
    detector = folder / "pump.asd"
    # The channel and the rate are given, so that stereo at 48 kHz is heard too.
    options = "--false-alarms", "1/day", "--channel", "0", "--sample-rate", RATE
    workload.asdpool("fit", folder / "normal", "--out", detector, *options)
    yield from _long_pipe(workload, detector)
    yield _delay_on_a_pipe(workload, detector)
    yield from _old_files(workload, detector)
    shutil.rmtree(folder)


def _wav(seed: int, rate: int = RATE, channels: int = 1, form: str = "WAV") -> bytes:
    buffer = io.BytesIO()
    soundfile.write(buffer, noise((_WINDOW * rate, channels), seed), rate, "PCM_16", format=form)
    return buffer.getvalue()


def _long_pipe(workload: Workload, detector: Path) -> Iterator[Row]:
    """The peak after ten minutes and after a day are those of one process."""
    few, many = workload.size(60, 3), workload.size(8640, 6)
    windows = [_wav(1000 + number, form="RAW") for number in range(min(many, 60))]
    with _watching(detector, "-", "--raw", RATE, "--state", detector.with_name("day")) as watch:

        def play() -> None:
            with suppress(OSError, ValueError):
                for number in range(many):
                    watch.input.write(windows[number % len(windows)])
                watch.input.flush()

        began, before = time.perf_counter(), watch.processor_seconds()
        threading.Thread(target=play, daemon=True).start()
        watch.until("window", few)
        early = watch.megabytes()
        watch.until("window", many - few)
        # The longer of the two, so that a second core is of no help.
        taken = max(time.perf_counter() - began, watch.processor_seconds() - before)
        peak = watch.megabytes()
    work, seconds = f"watch, {many * _WINDOW / 3600:.3g} hours on a pipe", many * _WINDOW
    yield cost(work, peak, f"its first {few * _WINDOW} s", early, "MB")
    yield speedup(f"{work}, one core", taken, {"real time": seconds})


def _delay_on_a_pipe(workload: Workload, detector: Path) -> Row:
    """Stereo at 48 kHz, which must be resampled and calibrated for. The first line counts too."""
    wav, delays = _wav(2000, 48_000, 2), []
    at = wav.index(b"data") + 8
    with _watching(detector, "-", "--state", detector.with_name("delay")) as watch:
        watch.input.write(wav[: at - 4] + b"\xff" * 4)
        for _ in range(workload.size(20, 2)):
            watch.input.write(wav[at:])
            watch.input.flush()
            sent = time.perf_counter()
            watch.until("window")
            delays.append(time.perf_counter() - sent)
    work = "the latest line after its window's end, 48 kHz stereo on a pipe"
    return cost(work, max(delays), "a window", _WINDOW)


def _old_files(workload: Workload, detector: Path) -> Iterator[Row]:
    many = workload.size(100_000, 300)
    (_, bare, bare_peak), (delay, taken, peak) = (
        _beside(old, workload, detector) for old in (0, many)
    )
    work = f"beside {many} finished files"
    yield cost(f"the latest line after its file came, {work}", delay, "a window", _WINDOW)
    yield cost(f"a window of a backlog, {work}", taken, "in an empty folder", bare)
    yield cost(f"watch, {work}", peak, "in an empty folder", bare_peak, "MB")


def _beside(old: int, workload: Workload, detector: Path) -> tuple[float, float, float]:
    """With `old` files done: the longest delay, a window's time in a backlog, and the memory."""
    folder, state = detector.with_name(f"{old}"), detector.with_name(f"{old}.state")
    folder.mkdir()
    arguments = (detector, folder, "--state", state)
    workload.asdpool("watch", *arguments, "--once")
    for number in range(old):
        (folder / f"old_{number:06d}.wav").touch()
    with StateFile(state, detector, folder).locked() as kept:
        keys = [file.key for file in FolderScanner(folder, []).scan()]
        kept.save({"heard": np.sort(np.array(keys, "<u8")).tobytes()})
    wav, batch, delays, rates = _wav(3000), workload.size(200, 3), [], []
    staged = detector.with_name("staged")
    with _watching(*arguments) as watch:
        for number in range(workload.size(11, 2)):
            staged.write_bytes(wav)
            os.rename(staged, folder / f"new_{number}.wav")
            came = time.perf_counter()
            watch.until("window")
            delays.append(time.perf_counter() - came)
        for turn in range(workload.size(3, 1)):
            for number in range(batch):
                os.link(folder / "new_0.wav", folder / f"backlog_{turn}_{number}.wav")
            watch.until("window")
            began = time.perf_counter()
            watch.until("window", batch - 1)
            rates.append((time.perf_counter() - began) / (batch - 1))
        peak = watch.megabytes()
    # The first file waits while the folder is read at the start.
    return max(delays[1:]), statistics.median(rates), peak
