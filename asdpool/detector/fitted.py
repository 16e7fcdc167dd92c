"""A detector once it is fitted: all that it takes to cut, score and judge sound.

Every resampler and recorder rolls off below half its rate, each in its own way, and a steady
machine's detector hears a decibel there. So where sample rates differ, those values are left out.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import cached_attribute
from asdpool.detector.calibration.calibration import Calibration, calibrate
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget
from asdpool.detector.references import Reference, all_rows
from asdpool.detector.sensitivity import Excerpts, Sensitivity, measure
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.loudness import FLAT_SHARE, LEVEL, Profile
from asdpool.detector.signal.sensor import FLOOR, Signs, worst
from asdpool.detector.signal.stops import Stops
from asdpool.detector.signal.summary import Summary
from asdpool.detector.signal.windows import Joiner
from asdpool.encoders.logmel import BANDS, DEFAULT_RATE
from asdpool.encoders.spectra import MEL

CLOCK_DRIFT = 0.01  # by which the rates that one logger's time columns give may differ
_EMPTY_DB = 50  # below the strongest frequency


@dataclass(frozen=True, eq=False)
class FittedDetector:
    """Made by `fit_detector`, and never changed. `off` has windows of the stopped machine."""

    front_end: FrontEnd
    references: Sequence[Reference]
    off: Profile
    calibration: Calibration
    excerpts: Excerpts = field(default_factory=Excerpts)
    measured: Sequence[Sensitivity] = ()  # as stored, and perhaps for other thresholds

    def with_target(self, target: AlarmTarget) -> "FittedDetector":
        """The same references, calibrated for another rate, budget, threshold or rule."""
        grouping = self.calibration.grouping
        new = fit_detector(self.front_end, self.references, self.off, target, grouping)
        return replace(self, calibration=new.calibration)

    @cached_attribute
    def sensitivities(self) -> list[Sensitivity]:
        """The faintest sounds that pass each of the `Calibration.thresholds`, if that is known."""
        wanted = self.calibration.thresholds
        stored = [at for at in self.measured if np.isclose(at.threshold, wanted, 1e-4).any()]
        is_whole = len(stored) == len(wanted)
        return stored if is_whole else measure(self.front_end, self.calibration, self.excerpts)

    def check_calibrated(self) -> None:
        """Refuse to raise alarms without a threshold."""
        if not self.calibration.rate:
            raise AsdpoolError(
                "this detector gives scores but no alarms: calibrating needs three recordings "
                "or blocks; add more normal sound"
            )

    def calibration_at(self, rate: int) -> Calibration:
        """What scores a recording at this sample rate. The threshold is the same at any rate."""
        return self._below(_shared_top({*self.sample_rates, rate}, self.front_end))

    @cached_attribute
    def _below(self) -> Callable[[float | None], Calibration]:
        front_end, usual = self.front_end, self.calibration

        @lru_cache(8)  # a logger's clock may give each recording a rate of its own
        def calibrated(top: float | None) -> Calibration:
            if top == _shared_top(self.sample_rates, front_end):
                return usual
            target = replace(usual.target, rule=usual.rule, rate_asked=False)
            narrow = _calibrate_below(top, front_end, self.references, target, usual.grouping)
            return narrow.aligned_with(usual) if narrow else usual

        return calibrated

    def joiner(self) -> Joiner:
        """For one stream. Short recordings are joined only under a budget."""
        return Joiner(self.calibration.window_seconds if self.calibration.target.budget else 0.0)

    @cached_attribute
    def sample_rates(self) -> list[int]:
        """Those of the references, from the lowest."""
        return sorted({reference.sample_rate for reference in self.references})

    @cached_attribute
    def profiles(self) -> Profile:
        """The loudness of every window that was learnt, or of none."""
        learnt = _learnt(self.calibration)
        rows = ((owner, owner.spans[:, 0].searchsorted(start)) for owner, start in learnt)
        return all_rows([owner.profiles[row : row + 1] for owner, row in rows])

    @cached_attribute
    def summaries(self) -> Summary:
        """The summary of every reference window, or of none."""
        return all_rows([reference.summaries for reference in self.references])

    @cached_attribute
    def stops(self) -> Stops:
        return Stops(self.profiles, self.summaries, self.off, self.front_end.ignore_gain)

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
    top = _shared_top({reference.sample_rate for reference in references}, front_end)
    narrow = _calibrate_below(top, front_end, references, target, grouping)
    found = narrow or calibrate(references, front_end.recipe, target, grouping, None, front_end)
    faint = FLOOR / 10 ** (float(off[:, LEVEL].min(initial=np.inf)) / 20)  # as in a standstill
    signs = worst([Signs(faint=faint), *(owner.signs for owner, _ in _learnt(found))])
    return FittedDetector(replace(front_end, usual_signs=signs), references, off, found)


def _learnt(calibration: Calibration) -> list[tuple[Reference, float]]:
    """The reference and the start of each window that was not left out."""
    windows = calibration.windows
    rows = np.delete(np.arange(len(windows.owners)), calibration.model.isolated)
    return [(windows.owners[row], windows.spans[row, 0]) for row in rows]


def _shared_top(rates: Iterable[int], front_end: FrontEnd) -> float | None:
    """The frequency up to which these rates give the same frames. None: throughout."""
    edges = set(map(front_end.edge, rates))
    return None if len(edges) == 1 else FLAT_SHARE * min(*edges, front_end.sample_rate) / 2


def _highest_sound(front_end: FrontEnd, references: Sequence[Reference]) -> float:
    """Above this frequency lies only a recorder's own noise, and another rate has other noise."""
    spans = np.asarray(front_end.encoder.value_spans(MEL)).reshape(-1, 2)
    rows = np.concatenate([reference.vectors[0] for reference in references])
    if rows.shape[2] * BANDS != len(spans):  # a user's operator
        return math.inf
    levels = np.median(rows, axis=0).reshape(-1, len(spans))
    return float(spans[(levels > levels.max(axis=1, keepdims=True) - _EMPTY_DB).any(0), 1].max())


def _calibrate_below(
    top: float | None,
    front_end: FrontEnd,
    references: Sequence[Reference],
    target: AlarmTarget,
    grouping: Grouping | None,
) -> Calibration | None:
    """None if the values below `top` cannot be told apart. Version 1 always compares all."""
    if top is None or not len(all_rows([reference.profiles for reference in references])):
        return None
    if front_end.follows_rates and front_end.layers[0] == MEL:
        top = min(top, FLAT_SHARE * max(DEFAULT_RATE / 2, _highest_sound(front_end, references)))
    masks = []
    for pooler, vectors in zip(front_end.recipe.poolers, references[0].vectors, strict=True):
        spans = front_end.encoder.value_spans(front_end.layers[pooler.source])
        if spans is not None:
            spans = np.tile(spans, (front_end.channels or 1, 1, 1))
        if spans is None or spans.shape[:2] != vectors.shape[1:] or spans[..., 1].min() > top:
            return None
        masks.append(spans[..., 1] <= top)
    with suppress(AsdpoolError):  # the references may differ only above `top`
        return calibrate(references, front_end.recipe, target, grouping, masks, front_end)
    return None
