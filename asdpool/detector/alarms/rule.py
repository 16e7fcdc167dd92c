"""The rule that an alarm needs M abnormal windows among N, and the latch that raises it once."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Literal

from asdpool.common.errors import AsdpoolError
from asdpool.detector.alarms.events import Reason
from asdpool.detector.signal.sensor import Fault

Change = Literal["raised", "cleared"]
MAX_RULE = 1000
ROUNDING = 1e-6  # seconds
_SAVED = attrgetter("start", "end", "score")
_SLACK = 0.1  # windows: files that are a little short still count as whole ones


@dataclass(frozen=True)
class AlarmRule:
    """An alarm needs `m` abnormal windows among `n` in a row."""

    m: int
    n: int

    @classmethod
    def parse(cls, text: str) -> "AlarmRule":
        match = re.fullmatch(r"(\d{1,9})(?:/|[- ]?of[- ]?)(\d{1,9})", str(text).strip().lower())
        if not match or not 1 <= int(match[1]) <= int(match[2]) <= MAX_RULE:
            raise AsdpoolError(
                f"the rule is M/N, such as 2/3, with 1 <= M <= N <= {MAX_RULE}, not {text!r}"
            )
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.m}/{self.n}"


@dataclass(slots=True, eq=False)
class ScoredWindow:
    """What is kept of a scored window.

    `level` is its score, lowered to the highest that M of some N windows around it reach. It passes
    the threshold exactly if the window is part of an alarm, and later windows can only raise it.
    """

    start: float
    end: float
    score: float
    fault: Fault | None = None
    reason: Reason | None = None
    level: float = float("-inf")
    alarm: int = 0  # the number of the stream's alarm that it is part of, from 1
    undecided: bool = False  # the sound ended before it could raise one


class Levels:
    """Applies a rule to windows as they arrive, in constant memory.

    Overlapping windows hear the same click, so they must not count together. Windows are therefore
    kept in `chains`, each of the last N that follow each other without overlap. `reached` is the
    score that M of the latest window's chain reach, and `highest` the most that it has been.
    """

    def __init__(self, rule: AlarmRule) -> None:
        self.rule = rule
        self.unit: float | None = None  # seconds that count as one window, if it counts time
        self.chains: list[list[ScoredWindow]] = []
        self.reached = self.highest = float("-inf")

    def weight(self, window: ScoredWindow) -> float:
        return min((window.end - window.start) / self.unit, 1.0) if self.unit else 1.0

    def add(self, window: ScoredWindow) -> None:
        """Take the next window. Its level, and those of the N before it, may rise."""
        start = window.start + ROUNDING
        chain = next((chain for chain in self.chains if chain[-1].end <= start), None)
        if chain is None:
            chain = [past for chain in self.chains[:1] for past in chain if past.end <= start]
            self.chains.append(chain)
        chain.append(window)
        excess = sum(map(self.weight, chain)) - self.rule.n
        while excess > _SLACK and len(chain) > 1:
            excess -= self.weight(chain.pop(0))
        self._raise(chain, self.rule.m)

    def finish(self) -> None:
        """End a recording. With fewer than M windows, it needs all that it has."""
        m = min(self.rule.m, max(map(len, self.chains), default=0))
        for chain in self.chains:
            self._raise(chain, m)

    def _raise(self, chain: list[ScoredWindow], m: float) -> None:
        self.reached = reached = float("-inf")
        for window in sorted(chain, key=attrgetter("score"), reverse=True):
            if (m := m - self.weight(window)) <= _SLACK:
                self.reached = reached = window.score
                break
        self.highest = max(self.highest, reached)
        for window in chain:
            window.level = max(window.level, min(window.score, reached))


@dataclass(frozen=True)
class Policy:
    """Scores above `threshold` raise an alarm by `rule`. Those at or below `clear` end it.

    The rules count time, in units of `window` seconds: each window adds the seconds that no
    earlier one heard, so neither overlap nor the length of the files matters. Without a `window`
    they count windows that do not overlap, as ``--rule`` does in a single recording.
    """

    threshold: float
    rule: AlarmRule
    clear: float
    clear_rule: AlarmRule
    window: float | None = None


class Latch:
    """Takes one scored window at a time, in constant memory, and says what changed.

    Attributes
    ----------
    policy
        May be replaced at any time. The history and an open alarm stay.
    open
        Whether an alarm has been raised and not yet cleared.
    running
        The seconds that were judged. Only they count for the rules.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self.open, self.running = policy, False, 0.0
        self._levels = Levels(policy.rule)
        self._end: float | None = None  # of the last window, on the stream's clock
        self._since_gap: int | None = None  # windows

    def push(self, start: float, end: float, score: float) -> Change | None:
        """Take the next window that is judged."""
        policy, follows = self.policy, self._end is not None and start < self._end < end
        new = end - (self._end if follows and self._end is not None else start)
        self._end, self.running = end, self.running + new
        if self._since_gap is not None:
            self._since_gap += 1
        length = new if policy.window else end - start
        # Negated, the scores that clear an alarm are the high ones too.
        value = -score if self.open else score
        self._levels.rule = policy.clear_rule if self.open else policy.rule
        self._levels.unit = policy.window
        self._levels.add(ScoredWindow(self.running - length, self.running, value))
        oldest = self.running - 2 * length - ROUNDING  # as of a file's last, overlapping window
        self._levels.chains = [chain for chain in self._levels.chains if chain[-1].end >= oldest]
        reached = self._levels.reached
        if not (reached >= -policy.clear if self.open else reached > policy.threshold):
            return None
        self.open, self._levels = not self.open, Levels(policy.rule)
        return "raised" if self.open else "cleared"

    def abnormal_ending(self) -> float:
        """How long the latest sound has been abnormal in the share that raises an alarm."""
        rule, threshold, seconds = self.policy.rule, self.policy.threshold, 0.0
        for chain in [] if self.open else self._levels.chains:
            surplus = 0.0
            for past in reversed(chain):
                surplus += self._levels.weight(past) * ((past.score > threshold) - rule.m / rule.n)
                if past.score > threshold and surplus > -ROUNDING:
                    seconds = max(seconds, self.running - past.start)
        return seconds

    def gap(self) -> bool:
        """Sound was lost. Say whether all before it is forgotten. An open alarm stays open.

        What came before no longer counts, unless the last gap is more recent than the rule is
        long: a recorder that takes one clip a minute must be able to raise an alarm too.
        """
        if self._since_gap is None or self._since_gap >= self._levels.rule.n:
            self._levels = Levels(self.policy.rule)
        self._end, self._since_gap = None, 0
        return not self._levels.chains

    def to_json(self) -> dict[str, Any]:
        """The whole state, except the policy."""
        chains = [list(map(_SAVED, chain)) for chain in self._levels.chains]
        state = {"open": self.open, "running": self.running, "end": self._end}
        return state | {"since_gap": self._since_gap, "chains": chains}

    @classmethod
    def from_json(cls, policy: Policy, state: Mapping[str, Any]) -> "Latch":
        """Go on from `to_json`. Damage gives a `LookupError`, `TypeError` or `ValueError`."""
        latch = cls(policy)
        latch.open, latch.running = bool(state["open"]), float(state["running"])
        latch._end = None if state["end"] is None else float(state["end"])
        latch._since_gap = None if state["since_gap"] is None else int(state["since_gap"])
        latch._levels.rule = policy.clear_rule if latch.open else policy.rule
        for rows in filter(None, state["chains"]):  # version 1 has a fourth number
            numbers = (map(float, row[:3]) for row in rows)
            latch._levels.chains.append([ScoredWindow(a, b, score) for a, b, score in numbers])
        return latch
