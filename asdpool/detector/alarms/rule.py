"""The rule that an alarm needs M abnormal windows among N in a row, applied as windows arrive."""

import re
from dataclasses import dataclass
from operator import attrgetter

from asdpool.common.errors import AsdpoolError
from asdpool.detector.alarms.events import Reason
from asdpool.detector.signal.sensor import Fault

MAX_RULE = 1000
ROUNDING = 1e-6  # seconds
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
    weight: float = 1.0  # as how many windows it counts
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
        self.chains: list[list[ScoredWindow]] = []
        self.reached = self.highest = float("-inf")

    def add(self, window: ScoredWindow) -> None:
        """Take the next window. Its level, and those of the N before it, may rise."""
        start = window.start + ROUNDING
        chain = next((chain for chain in self.chains if chain[-1].end <= start), None)
        if chain is None:
            chain = [past for chain in self.chains[:1] for past in chain if past.end <= start]
            self.chains.append(chain)
        chain.append(window)
        excess = sum(member.weight for member in chain) - self.rule.n
        while excess > _SLACK and len(chain) > 1:
            excess -= chain.pop(0).weight
        self._raise(chain, self.rule.m)

    def forget(self, before: float) -> None:
        """Drop the chains that ended `before`, as that of a file's last, overlapping window."""
        self.chains = [chain for chain in self.chains if chain[-1].end >= before]

    def finish(self) -> None:
        """End a recording. With fewer than M windows, it needs all that it has."""
        m = min(self.rule.m, max(map(len, self.chains), default=0))
        for chain in self.chains:
            self._raise(chain, m)

    def _raise(self, chain: list[ScoredWindow], m: float) -> None:
        self.reached = reached = float("-inf")
        for window in sorted(chain, key=attrgetter("score"), reverse=True):
            if (m := m - window.weight) <= _SLACK:
                self.reached = reached = window.score
                break
        self.highest = max(self.highest, reached)
        for window in chain:
            window.level = max(window.level, min(window.score, reached))
