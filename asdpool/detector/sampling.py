"""Recorders that sample, such as a second every ten minutes: their rhythm and their policy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from statistics import median_low

from asdpool.detector.alarms.rule import Policy
from asdpool.detector.calibration.budget import calibrate, policy_at
from asdpool.detector.calibration.calibration import Calibration

#: A shorter pause is none: file times are inexact, and a change of file takes a moment.
PAUSE_SECONDS = 5.0
_TURNS = 7
Turn = tuple[float, float]  # how much was recorded in a row, and the seconds of the pause after it


@dataclass
class Rhythm:
    """The latest turns of a recorder. `taken` is the files or seconds since the last pause."""

    taken: float = 0.0
    turns: list[Turn] = field(default_factory=list)

    def usual(self) -> float:
        """The pause that is to be expected now."""
        return median_low(_pauses_after(self.taken, self.turns) or [0.0])

    def end_turn(self, pause: float, least: int = 2, coming: Iterable[Turn] = ()) -> bool:
        """True if the pause is regular: most turns, and at `least` that many, are as long."""
        self.turns = [*self.turns, (self.taken, pause)][-_TURNS:]
        alike = _pauses_after(self.taken, known := [*self.turns, *islice(coming, 3)])
        usual, self.taken = median_low(alike), 0.0
        agreeing = sum(abs(seconds - usual) <= usual / 4 + PAUSE_SECONDS for seconds in alike)
        return agreeing >= max(least, len(known) / 2) and is_within(pause, usual)

    def samples(self, calibration: Calibration) -> tuple[float, float]:
        """Their seconds and period, or zeros unless it mostly pauses and no turn fills the rule.

        One pause is no rhythm. The period is rounded down to a power of two, against jitter.
        """
        seconds = max([self.taken, *(taken for taken, _ in self.turns[-1:])])
        period = median_low([taken + pause for taken, pause in self.turns] or [0.0])
        windows = seconds / calibration.window_seconds
        if len(self.turns) < 2 or period <= 2 * seconds or windows > calibration.rule.m - 0.1:
            return 0.0, 0.0
        if calibration.target.rule:  # which counts each window of a sample
            period /= max(round(windows), 1)
        return seconds, 2 ** math.floor(math.log2(period))


def _pauses_after(taken: float, turns: list[Turn]) -> list[float]:
    return [pause for amount, pause in turns if round(amount) == round(taken)]


def is_within(pause: float, usual: float) -> bool:
    """Whether a pause leaves no room for a missed turn."""
    return pause <= 1.5 * usual + PAUSE_SECONDS


def sample_policy(calibration: Calibration, scorer: Calibration, period: float) -> Policy:
    """For a look every `period` seconds. A user's own rule and threshold stay.

    The `scorer` is another calibration where the samples have another rate than the references.
    """
    if not (target := calibration.target).budget:
        return calibration.policy
    scores, window, given = scorer.series + scorer.offset, scorer.window_seconds, target.threshold
    found = calibrate(scores, window, target.budget, target.rule, scorer.model.log_step, period)
    return found if given is None else policy_at(given, found.rule, scores, found.window)
