"""Recorders that sample, such as a second every ten minutes, and the policy for their alarms.

They take few looks in a day, so a budget allows a far lower threshold than for continuous sound.
"""

import math
from dataclasses import dataclass, field
from statistics import median_low

from asdpool.detector.alarms.rule import PAUSE_SECONDS, Policy
from asdpool.detector.calibration.budget import SAMPLES, calibrate, policy_at
from asdpool.detector.calibration.calibration import Calibration


@dataclass
class Turns:
    """A recorder's latest turns, in seconds. A turn is the sound between two pauses."""

    heard: float = 0.0  # of this turn
    before: float = 0.0  # of the last one
    periods: list[float] = field(default_factory=list)  # from each start to the next

    def add(self, seconds: float, pause: float) -> None:
        if pause > PAUSE_SECONDS:
            self.periods = [*self.periods, self.heard + pause][-SAMPLES.n :]
            self.heard, self.before = 0.0, self.heard
        self.heard += seconds

    def sampling(self, calibration: Calibration) -> tuple[float, float] | None:
        """The length and period of the samples, unless the sound is to be judged as continuous.

        A recorder samples if it mostly pauses, and no turn is long enough to raise an alarm. The
        period is rounded down to a power of two, so that jitter does not move the threshold.
        """
        seconds, period = max(self.heard, self.before), median_low(self.periods or [0.0])
        windows = seconds / calibration.window_seconds
        if period <= 2 * seconds or windows > calibration.rule.m - 0.1:
            return None
        if calibration.target.rule:  # which counts each window of a sample
            period /= max(round(windows), 1)
        return seconds, 2 ** math.floor(math.log2(period))


def sample_policy(calibration: Calibration, period: float) -> Policy:
    """For a look at the machine every `period` seconds. A user's rule and threshold stay."""
    target, scores, window = calibration.target, calibration.series, calibration.window_seconds
    if not target.budget:
        return calibration.policy
    log_step, given = calibration.model.log_step, target.threshold
    found = calibrate(scores, window, target.budget, target.rule, log_step, period)
    return found if given is None else policy_at(given, found.rule, scores, found.window)
