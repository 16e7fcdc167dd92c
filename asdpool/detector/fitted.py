"""A detector once it is fitted: all that it takes to cut, score and judge sound."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute
from asdpool.detector.calibration.bandwidth import masks_below, shared_top
from asdpool.detector.calibration.calibration import Calibration, calibrate
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.references import Reference, all_rows
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.loudness import LEVEL, Profile
from asdpool.detector.signal.stops import Stops
from asdpool.detector.signal.summary import Summary, mel_summaries
from asdpool.detector.signal.windows import Joiner

_MOST_BANDWIDTHS = 8  # a logger's clock may give each recording a rate of its own


@dataclass(frozen=True, eq=False)
class FittedDetector:
    """Made by `fit_detector`, and never changed. `off` has windows of the stopped machine."""

    front_end: FrontEnd
    references: Sequence[Reference]
    off: Profile
    calibration: Calibration
    _by_bandwidth: dict[float | None, Calibration] = field(default_factory=dict, init=False)

    def with_target(self, target: AlarmTarget) -> "FittedDetector":
        """The same references, calibrated for another rate, budget, threshold or rule."""
        grouping = self.calibration.grouping
        return fit_detector(self.front_end, self.references, self.off, target, grouping)

    def check_calibrated(self) -> None:
        """Refuse to raise alarms without a threshold."""
        if not self.calibration.rate:
            raise AsdpoolError(
                "this detector gives scores but no alarms: calibrating needs three recordings "
                "or blocks; add more normal sound"
            )

    def calibration_at(self, rate: int) -> Calibration:
        """What scores a recording at this sample rate. The threshold is the same at any rate."""
        front_end, usual, known = self.front_end, self.calibration, self._by_bandwidth
        top = shared_top({*self.sample_rates, rate}, front_end.sample_rate)
        if top == shared_top(self.sample_rates, front_end.sample_rate):
            return usual
        if top not in known:
            if len(known) == _MOST_BANDWIDTHS:
                known.popitem()
            target = replace(usual.target, rule=usual.rule)
            narrow = _calibrate_below(top, front_end, self.references, target, usual.grouping)
            known[top] = narrow.aligned_with(usual) if narrow else usual
        return known[top]

    def joiner(self) -> Joiner:
        """For one stream. Short recordings are joined only under a budget."""
        return Joiner(self.calibration.window_seconds if self.calibration.target.budget else 0.0)

    @cached_attribute
    def sample_rates(self) -> list[int]:
        """Those of the references, from the lowest."""
        return sorted({reference.sample_rate for reference in self.references})

    @cached_attribute
    def profiles(self) -> Profile:
        """The loudness of every reference window, or of none."""
        return all_rows([reference.profiles for reference in self.references])

    @cached_attribute
    def summaries(self) -> Summary:
        """The summary of every reference window, or of none."""
        return all_rows([reference.summaries for reference in self.references])

    @cached_attribute
    def coarse_summaries(self) -> Summary:
        """What ``logmel``'s vectors give in place of `summaries` that were not stored."""
        return np.concatenate([mel_summaries(reference.vectors) for reference in self.references])

    @cached_attribute
    def stops(self) -> Stops:
        return Stops(self.profiles, self.off, self.front_end.ignore_gain)

    @cached_attribute
    def usual_level(self) -> float | None:
        """The median level of the reference windows in dB, if it is known."""
        return float(np.median(self.profiles[:, LEVEL])) if len(self.profiles) else None


def fit_detector(
    front_end: FrontEnd,
    references: Sequence[Reference],
    off: Profile,
    target: AlarmTarget,
    grouping: Grouping | None,
) -> FittedDetector:
    """Fit and calibrate on the frequencies that all the references hold."""
    top = shared_top({reference.sample_rate for reference in references}, front_end.sample_rate)
    narrow = _calibrate_below(top, front_end, references, target, grouping)
    calibration = narrow or calibrate(references, front_end.recipe, target, grouping)
    return FittedDetector(front_end, references, off, calibration)


def _calibrate_below(
    top: float | None,
    front_end: FrontEnd,
    references: Sequence[Reference],
    target: AlarmTarget,
    grouping: Grouping | None,
) -> Calibration | None:
    if masks := masks_below(top, front_end, references):
        with suppress(AsdpoolError):  # the references may differ only above `top`
            return calibrate(references, front_end.recipe, target, grouping, masks)
    return None
