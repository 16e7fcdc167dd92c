"""Timing calls and processes, and the rows that the timings become."""

import math
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np
import psutil
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError

# BLAS and OpenMP threads spin for a while after their work, and would slow the next contender.
_SETTLE_SECONDS = 0.15
_ROUND_SECONDS, _MOST_CALLS = 0.15, 10


@dataclass(frozen=True)
class Row:
    """One measurement and what it is compared with, both in `unit`."""

    work: str
    ours: float
    against: str
    theirs: float
    ratio: float
    lower_is_better: bool = False
    unit: str = "s"
    baselines: Mapping[str, float] = field(default_factory=dict)  # the slower ones too

    @property
    def verdict(self) -> str:
        """The ratio in words, which say its direction."""
        if not self.unit:
            return f"{self.ratio:.4g}"
        return f"{self.ratio:.2f}x as {'much' if self.lower_is_better else 'fast'}"


def speedup(work: str, ours: float, baselines: Mapping[str, float]) -> Row:
    """How many times as fast asdpool is as the fastest baseline."""
    name = min(baselines, key=baselines.__getitem__)
    return Row(work, ours, name, baselines[name], baselines[name] / ours, baselines=dict(baselines))


def cost(work: str, ours: float, against: str, theirs: float, unit: str = "s") -> Row:
    """How many times as much time or memory asdpool takes."""
    return Row(work, ours, against, theirs, ours / theirs, True, unit)


def race(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Each call's best time. They take turns, so a slow spell of the machine hits all alike."""
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(_SETTLE_SECONDS if rounds > 1 else 0)
            until = time.perf_counter() + _ROUND_SECONDS
            for _ in range(_MOST_CALLS):
                start = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - start)
                if time.perf_counter() > until:
                    break
    return best


def check_agreement(work: str, ours: ArrayLike, theirs: ArrayLike, tolerance: float) -> None:
    """Stop the benchmark if two contenders did not compute the same."""
    ours, theirs = np.asarray(ours), np.asarray(theirs)
    error = float(np.abs(ours - theirs.reshape(ours.shape)).max())
    if not error <= tolerance:
        raise AsdpoolError(
            f"{work}: the results differ by {error:.3g}, more than {tolerance:.3g}, so no timing "
            "is reported"
        )


@dataclass(frozen=True)
class Usage:
    """What a whole process took."""

    seconds: float
    megabytes: float


def run_python(*arguments: object, environment: Mapping[str, str] | None = None) -> Usage:
    """Run Python with these arguments, in a new process."""
    peak, done = 0, threading.Event()

    def sample_memory() -> None:
        nonlocal peak
        while not done.wait(0.025):
            with suppress(psutil.Error, OSError):
                peak = max(peak, peak_memory(child.pid))

    command = [sys.executable, *map(str, arguments)]
    with tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log, env=environment) as child:
            threading.Thread(target=sample_memory, daemon=True).start()
        seconds = time.perf_counter() - start
        done.set()
        if child.returncode:
            raise failure(" ".join(command[1:]), log)
    return Usage(seconds, peak / 1e6)


def failure(command: str, log: IO[bytes]) -> AsdpoolError:
    """The error for a process that failed, with the last line of its `log`."""
    log.seek(0)
    last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return AsdpoolError(f"`{command}` failed: {last}")


def peak_memory(pid: int) -> int:
    """Bytes: Linux's high-water mark, or elsewhere the present size, to be sampled."""
    if sys.platform == "linux":
        marks = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
        return 1024 * int(marks[0]) if marks else 0
    return int(psutil.Process(pid).memory_info().rss)
