"""Whether an open alarm has grown markedly worse."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median, median_high

GROWTH, JITTERS = 1.5, 2.5
STEP_SECONDS, STEPS, MEMORY = 10.0, 6, 30


@dataclass
class Growth:
    """Follows the score in steps, each the median of 10 s or of one sample of a sampling recorder.

    An alarm has worsened once five steps of six lie `GROWTH` times as far from the `usual` score as
    the `known` one. In logarithms, that rise must also be several times the typical change from
    step to step. So neither a bang counts, nor a fault that is merely unsteady.
    """

    usual: float
    threshold: float
    known: float | None = None  # the alarm's score, once there is one on this detector's scale
    age: int = 0  # steps since then
    steps: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)  # of the step under way
    seconds: float = 0.0
    reason: str | None = None  # the latest, in words

    def add(self, score: float, seconds: float) -> bool:
        """Take a window that stands for so many `seconds`. True if it completes a step."""
        self.scores, self.seconds = [*self.scores, score], self.seconds + seconds
        if self.seconds < 0.95 * STEP_SECONDS:  # files may be a little short
            return False
        self.steps = [*self.steps, median_high(self.scores)][-MEMORY:]
        self.scores, self.seconds, self.age = [], 0.0, self.age + 1
        return True

    def at_alarm(self, score: float) -> "Growth":
        """A fresh start, from the abnormal sound that has just raised an alarm."""
        abnormal = [step for step in self.steps[-STEPS:] if step > self.threshold]
        return Growth(self.usual, self.threshold, median_high([*abnormal, score]))

    def has_worsened(self) -> bool:
        """Ask after each step. If it has, the present score becomes the known one."""
        if len(steps := self.steps) < STEPS:
            return False
        if self.known is None:
            self.known = median_high(steps)
        elif self.age == MEMORY:  # the few steps that gave it may have been low by chance
            self.known = max(self.known, median_high(steps))
        least = max(self.threshold - self.usual, 1e-9)
        known, *logs = (math.log(max(score - self.usual, least)) for score in (self.known, *steps))
        jitter = median(abs(later - earlier) for earlier, later in pairwise(logs))
        margin = JITTERS * jitter * (1 + STEPS / len(steps))  # few steps show the jitter poorly
        if worse := sorted(logs[-STEPS:])[1] - known > max(math.log(GROWTH), margin):
            self.known, self.age = median_high(steps[-STEPS:]), 0
        return worse
