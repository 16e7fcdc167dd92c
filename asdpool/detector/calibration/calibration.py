"""Fitting a scorer on the references, and setting its threshold from their held-out scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from asdpool.common.errors import Note
from asdpool.common.threads import cached_attribute
from asdpool.detector.alarms.latch import Policy
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule
from asdpool.detector.calibration import budget
from asdpool.detector.calibration.bandwidth import Masks, masked
from asdpool.detector.calibration.blocks import ReferenceWindows, flattered
from asdpool.detector.calibration.stretches import (
    Grouping,
    Stretches,
    natural_order,
    range_note,
    score_stretches,
    stretch_notes,
    thresholds,
)
from asdpool.detector.calibration.tail import FEWEST_SCORES
from asdpool.detector.calibration.target import AlarmTarget, Budget
from asdpool.detector.references import Reference
from asdpool.detector.signal.windows import Window
from asdpool.pipeline.recipes import Recipe
from asdpool.score import ReferenceModel, p_values, threshold
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.audit import far_out
from asdpool.score.calibration import supported_rate


@dataclass(frozen=True, eq=False)
class Calibration:
    """A fitted scorer with the threshold and the rule that meet a `target`."""

    windows: ReferenceWindows
    model: ReferenceModel
    target: AlarmTarget
    grouping: Grouping | None  # without one, the held-out units count as independent
    held_out: Floats  # a score for each recording or block
    rate: float  # the lowest that the references support, if that is higher; 0 if they are too few
    needed: float  # the threshold for the rate or the budget, even if the user gave another
    rule: AlarmRule
    notes: tuple[Note, ...]
    floor: float  # of all scores
    masks: Masks | None  # the values that are compared, if not all are
    offset: float = 0.0  # added to each score

    @property
    def threshold(self) -> float:
        return self.needed if self.target.threshold is None else self.target.threshold

    @property
    def stretches(self) -> Stretches | None:
        return self.grouping.stretches if self.grouping else None

    @cached_attribute
    def window_seconds(self) -> float:
        return float(np.median(np.diff(self.windows.spans)))

    @property
    def rule_seconds(self) -> float:
        """How far back the rule looks."""
        return self.rule.n * self.window_seconds

    @property
    def extrapolated(self) -> bool:
        """Whether the references are too short to confirm the budget."""
        return budget.is_extrapolated(self.target, self.series, self.window_seconds)

    @cached_attribute
    def policy(self) -> Policy:
        """How a stream raises and clears its alarms. A budget's own rule counts time."""
        counts_time = self.target.budget and self.rate and not self.target.rule
        window = self.window_seconds if counts_time else None
        return budget.policy_at(self.threshold, self.rule, self.series, window)

    @cached_attribute
    def window_scores(self) -> Floats:
        """Each window's held-out score."""
        return self.stretches.scores if self.stretches else self.model.held_out_scores()

    @property
    def series(self) -> Floats:
        """The held-out scores of the `series_rows`."""
        return self.window_scores[self.series_rows]

    @cached_attribute
    def series_rows(self) -> Ints:
        """The windows that stand for normal running, in their order and without overlap."""
        scores, windows = self.window_scores, self.windows
        if not len(scores):
            return np.zeros(0, int)
        order, owners, spans = natural_order(windows.owners), windows.owners, windows.spans
        counts = ~flattered(scores, windows.units, windows.recordings)
        counts[counts] = _counting(windows, self.model, scores, counts)
        rows: list[int] = []
        for row in order[counts[order]].tolist():
            same = rows and owners[rows[-1]] is owners[row]
            if not same or spans[row, 0] + ROUNDING >= spans[rows[-1], 1]:
                rows.append(row)
        return np.array(rows) if len(rows) >= FEWEST_SCORES else order

    def score(self, window: Window) -> float:
        score = float(self.model.score(masked(window.vectors, self.masks))[0])
        return max(score, self.floor) + self.offset

    def p_value(self, score: float) -> float:
        return float(p_values(self.held_out, score))

    def aligned_with(self, other: "Calibration") -> "Calibration":
        """With all scores shifted so that the threshold is the `other`'s. No decision changes."""
        if not (np.isfinite(self.needed) and np.isfinite(other.needed)):
            return self
        shift, held_out = other.needed - self.needed, self.held_out - self.needed + other.needed
        return replace(self, offset=shift, held_out=held_out, needed=other.needed)


def calibrate(
    references: Sequence[Reference],
    recipe: Recipe,
    target: AlarmTarget,
    grouping: Grouping | None,
    masks: Masks | None = None,
) -> Calibration:
    """Fit, hold out each recording, block or stretch in turn, and set the threshold."""
    if masks:
        references = [replace(kept, vectors=masked(kept.vectors, masks)) for kept in references]
    windows = ReferenceWindows.of(references, target.rate, target.block)
    model = windows.fit(recipe)
    held_out = single = model.calibration_scores()
    # The audit names the isolated references, so the scorer's note on them is left out.
    notes = [note for note in model.notes if note.kind != "isolated"]
    floor, stretches = -math.inf, None
    if grouping and len(single):
        # A reference matches itself exactly, which is no more normal than matching it well.
        spread = np.ptp(np.quantile(single, [0.25, 0.75]))
        floor = float(min(single.min(), model.centre) - 3 * spread)
        check = float(np.abs(single).sum())
        stretches = score_stretches(windows, recipe, model, grouping, check, notes)
        grouping = Grouping(grouping.how, True, stretches)
    if stretches:
        counts = _counting(windows, model, stretches.scores)
        _, starts = np.unique(windows.units[counts], return_index=True)
        largest = np.maximum.reduceat(stretches.scores[counts], starts)
        held_out = thresholds(largest, stretches.numbers[counts][starts], single)
    rate, shortfall = supported_rate(target.rate, len(held_out), windows.unit_name)
    needed = threshold(held_out, rate) if rate else np.inf
    if target.by_rate or not rate:
        notes += shortfall
        if stretches:
            notes += stretch_notes(
                stretches, windows.unit_name, rate, needed, threshold(single, rate)
            )
    rule = target.rule or AlarmRule(1, 1)
    found = Calibration(
        windows, model, target, grouping, held_out, rate, needed, rule, (), floor, masks
    )
    if target.budget and rate:
        found = _for_budget(found, target.budget)
    return replace(found, notes=(*notes, *found.notes, *windows.notes()))


def _for_budget(by_rate: Calibration, allowed: Budget) -> Calibration:
    scores, window, target = by_rate.series, by_rate.window_seconds, by_rate.target
    policy = budget.calibrate(scores, window, allowed, target.rule, by_rate.model.log_step)
    notes = list(budget.budget_notes(target, policy, scores, window))
    if by_rate.stretches and by_rate.extrapolated:
        notes.append(range_note(by_rate.stretches, allowed))
    return replace(by_rate, needed=policy.threshold, rule=policy.rule, notes=tuple(notes))


def _counting(
    windows: ReferenceWindows,
    model: ReferenceModel,
    scores: Floats,
    among: Flags | slice = slice(None),
) -> Flags:
    """Which scores count. As in the model's own calibration, doubtful ones far out do not."""
    doubtful = np.array([owner.vouched for owner in windows.owners])
    doubtful[model.isolated] = True
    return np.asarray(~(doubtful[among] & far_out(scores[among])))
