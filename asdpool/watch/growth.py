"""Whether an open alarm has grown markedly worse."""

import math
from dataclasses import dataclass, field
from statistics import median_high

STEP_SECONDS = 10.0
LASTING, MEMORY = 12, 30  # steps. A rise must last twice as long as sound that raises an alarm
CHANCE = 1e-4  # is divided by the age, or in a long life chance would have its turn


@dataclass
class Growth:
    """Follows an alarm's score in steps, each the median of 10 s of sound or one sample.

    It has worsened if its latest steps lie markedly above the earlier ones, and by no chance. That
    is a test of ranks, so it holds for steady faults of any distribution: wide, skewed or bimodal.
    """

    usual: float  # score
    log_step: float  # what a step of the score adds to a log distance, or 0
    age: int = 0  # in steps
    steps: list[float] = field(default_factory=list)  # the first and the latest `MEMORY`
    scores: list[float] = field(default_factory=list)  # of the step under way
    seconds: float = 0.0
    reason: str | None = None  # the latest, in words

    def add(self, score: float, seconds: float) -> bool:
        """Take a window that stands for so many `seconds`. True if it completes a step."""
        self.scores, self.seconds = [*self.scores, score], self.seconds + seconds
        if self.seconds < 0.95 * STEP_SECONDS:  # files may be a little short
            return False
        self.steps.append(median_high(self.scores))
        del self.steps[MEMORY:-MEMORY]
        self.scores, self.seconds, self.age = [], 0.0, self.age + 1
        return True

    def has_worsened(self, threshold: float) -> bool:
        """Ask after each step. If it has, later steps are compared with those that showed it.

        Nine in ten of the latest steps must lie above nine in ten of the earlier ones: by half the
        score, counted from the usual one, and by as much as the `threshold`; or else by a doubling
        of the distance. So the more a fault swings, the more it must rise.
        """
        doubling = math.log(2) / self.log_step if self.log_step else math.inf
        for count in range(LASTING, len(steps := self.steps)):
            known, now = _inner(steps[:-count])[-1], _inner(steps[-LASTING:])[0]
            marked = min(max((known - self.usual) / 2, threshold - self.usual), doubling)
            if now > known + marked and _chance(steps, count) < CHANCE / self.age:
                del steps[:-LASTING]
                return True
        return False


def _inner(steps: list[float]) -> list[float]:
    """In order, without the lowest and the highest tenth."""
    return sorted(steps)[len(steps) // 10 : len(steps) - len(steps) // 10]


def _chance(steps: list[float], count: int) -> float:
    """How often a shuffle puts as many of the `count` highest steps among the last `count`."""
    others, least = len(steps) - count, sorted(steps)[-count]
    strays = sum(step >= least for step in steps[:others])
    ways = sum(math.comb(count, some) * math.comb(others, some) for some in range(strays + 1))
    return ways / math.comb(len(steps), count)
