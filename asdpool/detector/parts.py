"""A fitted detector's parts, from which recordings and streams are judged."""

from dataclasses import dataclass

from asdpool.detector.alarms.latch import Policy
from asdpool.detector.calibration.bandwidth import Calibrations
from asdpool.detector.signal.layers import Ears
from asdpool.detector.signal.loudness import Profile
from asdpool.detector.signal.windows import Joiner, Windowing
from asdpool.pipeline.recipes import Recipe


@dataclass(frozen=True)
class DetectorParts:
    """All that it takes to cut, score and judge sound. `off` is the stopped machine."""

    by_rate: Calibrations
    ears: Ears
    windowing: Windowing
    recipe: Recipe
    off: Profile
    csv_rate: int | None

    @property
    def policy(self) -> Policy:
        """It holds for recordings at any sample rate, whose scores are aligned to it."""
        return self.by_rate.own.policy

    def joiner(self) -> Joiner:
        """For one stream. Only under a budget are recordings heard together."""
        own = self.by_rate.own
        return Joiner(own.window_seconds if own.aim.budget else 0.0)
