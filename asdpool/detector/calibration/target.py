"""What the user asks of a detector's alarms: a rate, a budget, a threshold, a rule."""

import math
import re
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

from asdpool.common.errors import AsdpoolError
from asdpool.common.units import DAY, HOUR
from asdpool.detector.alarms.rule import AlarmRule
from asdpool.score.calibration import check_false_alarm_rate

DEFAULT_BUDGET = "1/day"  # of a watch

_PERIODS = {"hour": HOUR, "day": DAY, "week": 7 * DAY, "month": 30 * DAY, "year": 365 * DAY}
_SHORT = {"h": "hour", "hr": "hour", "d": "day", "w": "week", "wk": "week", "mo": "month"}
_SHORT |= {"y": "year", "yr": "year"}
_NUMBER = r"(?:\d+(?:\.\d*|,\d\d?)?|\.\d+)(?:e[-+]?\d+)?"  # 1,000 may be one or a thousand
_BUDGET = re.compile(
    rf"({_NUMBER})\s*(?:x|(?:false\s+)?alarms?)?\s*(?:/|per|an?\s|every|in\s)[-\s]*"
    rf"({_NUMBER})?\s*([a-z]+?)s?"
)
_SHORTEST, _LONGEST = 60.0, 100 * 365 * DAY  # between false alarms


@dataclass(frozen=True)
class Budget:
    """`count` false alarms in `periods` of a `unit` of running time."""

    count: float
    unit: str
    periods: float = 1.0

    @classmethod
    def parse(cls, text: object) -> "Budget":
        """Read ``1/day``, ``2 per week``, ``0.5/h`` or ``1/8h``."""
        match = _BUDGET.fullmatch(str(text).strip().lower())
        if not match or (unit := _SHORT.get(match[3], match[3])) not in _PERIODS:
            raise AsdpoolError(
                f"a budget of false alarms is N/hour, N/day or N/week, such as 1/day, not "
                f"{text!r}; a share of recordings goes to --false-alarm-rate"
            )
        count, periods = (float((part or "1").replace(",", ".")) for part in match.group(1, 2))
        budget = cls(count, unit, periods)
        if not count or not _SHORTEST <= budget.seconds <= _LONGEST:
            raise AsdpoolError(
                f"a budget of false alarms is from 60/hour down to 0.01/year, not {text!r}"
            )
        return budget

    @property
    def seconds(self) -> float:
        """The running time for each false alarm."""
        return self.periods * _PERIODS[self.unit] / self.count

    def __str__(self) -> str:
        period = self.unit if self.periods == 1 else f"{self.periods:g} {self.unit}s"
        return f"{self.count:g}/{period}"


@dataclass(frozen=True)
class AlarmTarget:
    """A `threshold` overrides the `budget`, and that the `rate`. A `rule` is the user's own."""

    rate: float = 0.05
    budget: Budget | None = None
    threshold: float | None = None
    rule: AlarmRule | None = None
    block: float | None = None  # seconds: the rate is for blocks this long, not for recordings
    rate_asked: bool = False  # the default gives way to what the references support

    @property
    def by_rate(self) -> bool:
        """Whether it is the rate that sets the threshold."""
        return self.budget is None and self.threshold is None

    def changed(
        self,
        false_alarm_rate: float | None = None,
        false_alarms: str | None = None,
        threshold: float | None = None,
        rule: str | None = None,
    ) -> "AlarmTarget":
        """With what is given. A new rate or budget ends whatever would have overridden it."""
        target = self
        if rule is not None:
            target = replace(target, rule=None if rule == "auto" else AlarmRule.parse(rule))
        if false_alarm_rate is not None:
            check_false_alarm_rate(false_alarm_rate)
            if false_alarms is not None or threshold is not None:
                other = "--threshold" if false_alarms is None else "--false-alarms"
                raise AsdpoolError(
                    f"--false-alarm-rate and {other} both set the threshold; give one of them"
                )
            target = AlarmTarget(false_alarm_rate, None, None, target.rule, self.block, True)
        if false_alarms is not None:
            target = replace(target, budget=Budget.parse(false_alarms), threshold=None)
        if threshold is not None:
            if not isinstance(threshold, Real) or not math.isfinite(threshold):
                raise AsdpoolError(f"a threshold is a score such as 4.5, not {threshold!r}")
            target = replace(target, threshold=float(threshold))
        return target

    def to_json(self) -> dict[str, Any]:
        """As a detector's file holds it, among the arguments."""
        optional = {"false_alarms": self.budget and str(self.budget), "threshold": self.threshold}
        optional["rate_asked"] = self.rate_asked or None
        rule = str(self.rule) if self.rule else None if self.budget else "1/1"
        given = {name: value for name, value in optional.items() if value is not None}
        return {"false_alarm_rate": self.rate, "rule": rule, **given, "block": self.block}

    @classmethod
    def pop_from(cls, arguments: dict[str, Any]) -> "AlarmTarget":
        """Take it out of stored arguments. Without a budget, 1/1 is stored for no rule at all."""
        names = "false_alarm_rate", "false_alarms", "threshold", "rule"
        rate, budget, threshold, rule = (arguments.pop(name, None) for name in names)
        stored = cls(block=arguments.get("block")).changed(rate)
        rule = None if rule == "1/1" and not budget else rule
        stored = replace(stored, rate_asked=bool(arguments.pop("rate_asked", False)))
        return stored.changed(None, budget, threshold, rule)
