"""An alarm that is raised once and cleared once, on a stream of any length."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from asdpool.detector.alarms.rule import ROUNDING, AlarmRule, Levels, ScoredWindow

Change = Literal["raised", "cleared"]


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

    def clipped(self, score: float) -> float:
        """What a clipped window counts as: abnormal, so that it takes as long to raise an alarm."""
        return max(score, math.nextafter(self.threshold, math.inf))


class Latch:
    """Takes one scored window at a time, in constant memory, and says what changed.

    Attributes
    ----------
    policy
        May be replaced at any time. The history and an open alarm stay.
    open
        Whether an alarm has been raised and not yet cleared.
    running
        The seconds that were judged. Only they count, for the rules as for the budget.
    """

    def __init__(self, policy: Policy) -> None:
        self.policy, self.open, self.running = policy, False, 0.0
        self._levels = Levels(policy.rule)
        self._end: float | None = None  # of the last window, on the stream's clock
        self._since_gap: int | None = None  # windows

    @property
    def remembers(self) -> bool:
        """Whether any earlier window still counts."""
        return bool(self._levels.chains)

    def push(self, start: float, end: float, score: float | None) -> Change | None:
        """Take the next window. One without a score is not judged, and changes nothing."""
        if score is None:
            return None
        policy, follows = self.policy, self._end is not None and start < self._end < end
        new = end - (self._end if follows and self._end is not None else start)
        self._end, self.running = end, self.running + new
        if self._since_gap is not None:
            self._since_gap += 1
        length = new if policy.window else end - start
        weight = min(new / policy.window, 1.0) if policy.window else 1.0
        # Negated, the scores that clear an alarm are the high ones too.
        value = -score if self.open else score
        self._levels.rule = policy.clear_rule if self.open else policy.rule
        self._levels.add(ScoredWindow(self.running - length, self.running, value, weight=weight))
        self._levels.forget(self.running - 2 * length - ROUNDING)
        reached = self._levels.reached
        if not (reached >= -policy.clear if self.open else reached > policy.threshold):
            return None
        self.open, self._levels = not self.open, Levels(policy.rule)
        return "raised" if self.open else "cleared"

    def gap(self) -> None:
        """Sound was lost, and the clock may start again. An open alarm stays open.

        What came before no longer counts, unless the last gap is more recent than the rule is
        long: a recorder that takes one clip a minute must be able to raise an alarm too.
        """
        if self._since_gap is None or self._since_gap >= self._levels.rule.n:
            self._levels = Levels(self.policy.rule)
        self._end, self._since_gap = None, 0

    def to_json(self) -> dict[str, Any]:
        """The whole state, except the policy."""
        chains = [
            [[past.start, past.end, past.score, past.weight] for past in chain]
            for chain in self._levels.chains
        ]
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
        for rows in filter(None, state["chains"]):
            numbers = (map(float, row) for row in rows)
            latch._levels.chains.append([ScoredWindow(a, b, s, weight=w) for a, b, s, w in numbers])
        return latch
