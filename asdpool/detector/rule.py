"""The rule that an alarm needs M abnormal windows among N in a row, applied as windows arrive."""

import re
from collections import deque
from dataclasses import dataclass

from asdpool.common.errors import AsdpoolError
from asdpool.detector.events import Reason
from asdpool.detector.sensor import Fault

MAX_RULE = 1000
ROUNDING = 1e-6  # seconds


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
class Heard:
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


class Levels:
    """Applies a rule to one recording's windows, in constant memory.

    Overlapping windows hear the same click, so they must not count together. Windows are therefore
    kept in chains, each of the last N that follow each other without overlap.
    """

    def __init__(self, rule: AlarmRule) -> None:
        self._rule = rule
        self._chains: list[deque[Heard]] = []
        self.highest = float("-inf")

    def add(self, window: Heard) -> list[Heard]:
        """Take the next window, and return the windows whose level rose."""
        start = window.start + ROUNDING
        chain = next((chain for chain in self._chains if chain[-1].end <= start), None)
        if chain is None:
            earlier = [one for chain in self._chains[:1] for one in chain if one.end <= start]
            self._chains.append(chain := deque(earlier, self._rule.n))
        chain.append(window)
        return self._raise(chain, self._rule.m)

    def finish(self) -> list[Heard]:
        """As `add`, at the end. A recording with fewer than M windows needs all that it has."""
        m = min(self._rule.m, max(map(len, self._chains), default=0))
        return [window for chain in self._chains for window in self._raise(chain, m)]

    def _raise(self, chain: deque[Heard], m: int) -> list[Heard]:
        if len(chain) < m:
            return []
        reached = sorted(window.score for window in chain)[-m]
        self.highest = max(self.highest, reached)
        risen = [window for window in chain if window.level < min(window.score, reached)]
        for window in risen:
            window.level = min(window.score, reached)
        return risen
