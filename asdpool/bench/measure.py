"""Timing calls and processes, and the rows that the timings become."""

import math
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import NamedTuple

import humanize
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
    group: str = ""
    rates: Mapping[str, float] = field(default_factory=dict)  # of a SPEC that the user named

    def shown(self, value: float) -> str:
        """A value in the row's unit."""
        return humanize.metric(value, "s") if self.unit == "s" else f"{value:.5g} {self.unit}"

    @property
    def verdict(self) -> str:
        """The ratio in words, which say its direction."""
        if self.rates:
            clips = f"{self.rates['clips_per_second']:,.0f} clips/s"
            size = humanize.metric(self.rates["bytes_per_second"], "B/s")
            return f"{self.ratio:.1%} of its rate: {clips}, {size}"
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
        raise AsdpoolError(f"{work}: the results differ by {error:.3g}, more than {tolerance:.3g}")


class Usage(NamedTuple):
    """What a whole process took."""

    seconds: float
    megabytes: float


def run_python(*arguments: object, environment: Mapping[str, str] | None = None) -> Usage:
    """Run Python with these arguments, in a new process."""
    command, peak, start = [sys.executable, *map(str, arguments)], 0, time.perf_counter()
    with Popen(command, stdout=DEVNULL, stderr=PIPE, env=environment) as child:
        ended = ThreadPoolExecutor(1).submit(child.communicate)
        while not wait([ended], 0.025).done:
            with suppress(psutil.Error, OSError):
                peak = max(peak, peak_memory(child.pid))
    if child.returncode:
        raise AsdpoolError(f"`{' '.join(command[1:])}` failed: {ended.result()[1][-300:]!r}")
    return Usage(time.perf_counter() - start, peak / 1e6)


def peak_memory(pid: int) -> int:
    """Bytes: Linux's high-water mark, or elsewhere the present size, to be sampled."""
    if sys.platform == "linux":
        marks = Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()
        return 1024 * int(marks[0]) if marks else 0
    return int(psutil.Process(pid).memory_info().rss)
