"""Whether an open alarm has grown markedly worse."""

import math
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import median, median_high

JITTERS = 2.5
STEP_SECONDS, STEPS, MEMORY = 10.0, 6, 30


@dataclass
class Growth:
    """Follows the score in steps, each the median of 10 s or of one sample of a sampling recorder.

    An alarm has worsened once six steps in a row lie markedly above its `known` score: by half of
    that, counted from the `usual` score, and by as much as the `threshold`; or else by a doubling
    of the distance. The rise must also be several times the typical change from step to step. So
    neither a bang counts, nor a fault that is merely unsteady.
    """

    usual: float
    threshold: float
    log_step: float  # what a step of the score adds to a log distance, or 0
    known: float | None = None  # the alarm's score, once there is one on this detector's scale
    age: int = 0  # steps since it was raised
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
        return Growth(self.usual, self.threshold, self.log_step, median_high([*abnormal, score]))

    def has_worsened(self) -> bool:
        """Ask after each step. If it has, the present score becomes the known one."""
        if len(steps := self.steps) < STEPS:
            return False
        if self.known is None:
            self.known = median_high(steps)
        elif self.age == MEMORY:  # the few steps that gave it may have been low by chance
            self.known = max(self.known, median_high(steps))
        least = max(self.threshold - self.usual, 1e-9)
        known, *heights = (max(score - self.usual, least) for score in (self.known, *steps))
        marked = min(max(known / 2, least), math.log(2) / max(self.log_step, 1e-30))
        jitter = median(abs(math.log(later / earlier)) for earlier, later in pairwise(heights))
        doubt = JITTERS * jitter * (1 + STEPS / len(steps))  # few steps show the jitter poorly
        if worse := min(heights[-STEPS:]) > max(known + marked, known * math.exp(doubt)):
            self.known = median_high(steps[-STEPS:])
        return worse
