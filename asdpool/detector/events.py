"""From the scores of a recording's windows to its verdict."""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.detector.explanation import Reason
from asdpool.detector.sensor import Fault

MAX_RULE = 1000
_ROUNDING = 1e-6  # seconds


@dataclass(frozen=True)
class Rule:
    """An alarm needs `m` abnormal windows among `n` in a row."""

    m: int
    n: int

    @classmethod
    def parse(cls, text: str) -> "Rule":
        match = re.fullmatch(r"(\d{1,9})(?:/|[- ]?of[- ]?)(\d{1,9})", str(text).strip().lower())
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_RULE:
            raise AsdpoolError(
                f"the rule is M/N, such as 2/3, with 1 <= M <= N <= {MAX_RULE}, not {text!r}"
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.m}/{self.n}"

    def sustained(self, windows: Sequence["Heard"]) -> NDArray[np.float64]:
        """Each window's score, lowered to the highest level that m of some n around it reach.

        It passes a threshold exactly if the window is part of an alarm. Only windows that do not
        overlap count together, and a recording with fewer than m of those needs all that it has.
        """
        scores = np.array([window.score for window in windows])
        chains = _disjoint_chains(windows)
        m = min(self.m, max(map(len, chains)))
        levels = np.full(len(windows), -np.inf)
        for chain in (chain for chain in chains if len(chain) >= m):
            n = min(self.n, len(chain))
            reached = np.sort(sliding_window_view(scores[chain], n), axis=1)[:, n - m]
            padded = np.pad(reached, n - 1, constant_values=-np.inf)
            levels[chain] = np.maximum(levels[chain], sliding_window_view(padded, n).max(axis=1))
        return np.asarray(np.minimum(scores, levels))


def _disjoint_chains(windows: Sequence["Heard"]) -> list[list[int]]:
    """Sequences of windows that follow each other without overlap, which cover all windows."""
    chains: list[list[int]] = []
    for number, window in enumerate(windows):
        start = window.start + _ROUNDING
        if free := [chain for chain in chains if windows[chain[-1]].end <= start]:
            free[0].append(number)
        else:
            earlier = [at for at in chains[0] if windows[at].end <= start] if chains else []
            chains.append([*earlier, number])
    return chains


@dataclass(frozen=True, slots=True)
class Heard:
    """What is kept of a window once it is scored."""

    start: float
    end: float
    score: float
    fault: Fault | None
    reason: Reason | None


@dataclass(frozen=True)
class Event:
    """A stretch of abnormal sound or of a sensor fault, in seconds from the recording's start."""

    kind: Literal["alarm", "silent", "clipped"]
    start: float
    end: float
    score: float | None = None
    p_value: float | None = None
    reason: Reason | None = None


@dataclass(frozen=True)
class Detection:
    """The verdict on one recording. Only an ``error`` has no score."""

    path: str
    status: Literal["normal", "alarm", "sensor-fault", "error"]
    score: float | None = None
    p_value: float | None = None
    seconds: float | None = None
    events: tuple[Event, ...] = ()
    warning: str | None = None
    error: str | None = None

    @property
    def alarm(self) -> bool:
        """Whether somebody should listen: the sound is abnormal, or the sensor has failed."""
        return self.status in ("alarm", "sensor-fault")

    def to_json(self) -> dict[str, Any]:
        """One line of ``detect --json``."""
        record = asdict(self)
        for event in record["events"]:
            if event["reason"]:
                del event["reason"]["nearest_file"]
        return {"path": self.path, "status": self.status, "alarm": self.alarm} | record


def conclude(
    path: str,
    windows: Sequence[Heard],
    rule: Rule,
    threshold: float,
    p_value: Callable[[float], float],
) -> Detection:
    """A recording's verdict. Its score is that of its worst window, once the rule is applied."""
    sound = [window for window in windows if not window.fault]
    levels = rule.sustained(sound or windows)
    level = {id(window): float(value) for window, value in zip(sound, levels, strict=False)}
    runs: list[list[Heard]] = []
    for window in windows:
        if not window.fault and level[id(window)] <= threshold:
            continue
        # Windows that satisfy the rule together are one alarm, even with a quiet one between.
        reach = _ROUNDING + (0 if window.fault else rule.n - rule.m) * (window.end - window.start)
        if not runs or runs[-1][0].fault != window.fault or window.start - runs[-1][-1].end > reach:
            runs.append([])
        runs[-1].append(window)
    events = []
    for run in runs:
        start, end = run[0].start, run[-1].end
        if fault := run[0].fault:
            events.append(Event(fault, start, end))
            continue
        score = max(level[id(window)] for window in run)
        reason = max(run, key=lambda window: window.score).reason
        events.append(Event("alarm", start, end, score, p_value(score), reason))
    score = float(levels.max())
    abnormal = any(event.kind == "alarm" for event in events)
    return Detection(
        path=path,
        status="alarm" if abnormal else "sensor-fault" if events else "normal",
        score=score,
        p_value=p_value(score),
        seconds=windows[-1].end,
        events=tuple(events),
    )
