"""Fitting a scorer on the references, and setting its threshold from their held-out scores."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import lru_cache

import numpy as np

from asdpool.common.errors import Note
from asdpool.common.threads import cached_attribute
from asdpool.common.units import duration
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule, Policy
from asdpool.detector.calibration import budget
from asdpool.detector.calibration.blocks import ReferenceWindows, flattered
from asdpool.detector.calibration.plain import PlainTests, tested_members
from asdpool.detector.calibration.stretches import (
    Grouping,
    Stretches,
    held_out_folds,
    natural_order,
    score_stretches,
    thresholds,
)
from asdpool.detector.calibration.tail import FEWEST_SCORES, Tail
from asdpool.detector.calibration.target import DEFAULT_BUDGET, AlarmTarget
from asdpool.detector.calibration.wander import Wander
from asdpool.detector.references import Reference
from asdpool.detector.signal.frontend import FrontEnd
from asdpool.detector.signal.windows import Window
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.vectors import Vectors
from asdpool.score import ReferenceModel, p_values, threshold
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.calibration import supported_rate

Masks = list[Flags]  # for each member, the (bands, channels) that are kept
_CONFIRMING = 3  # no alarm in the time of three shows, with 95% confidence, that a budget holds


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
    floor: float  # of all scores
    masks: Masks | None  # the values that are compared, if not all are
    plain: PlainTests | None = None
    shortest: float = 0.0  # seconds, below which a window's noise is allowed for
    offset: float = 0.0  # added to each score

    @property
    def threshold(self) -> float:
        return self.needed if self.target.threshold is None else self.target.threshold

    @property
    def thresholds(self) -> list[float]:
        """The one in force, and then a watch's if that is another."""
        return list(dict.fromkeys([float(self.threshold), float(self.for_stream.threshold)]))

    @property
    def threshold_text(self) -> str:
        """The threshold and what must pass it, as in ``3.68 for 40 s of 60 s``."""
        span = f"a recording of {self.windows.unit_seconds:.3g} s"
        if self.target.budget:
            span = " of ".join(duration(n * self.window_seconds) for n in astuple(self.rule))
        elif self.target.rule:
            span = f"{self.rule.m} of {self.rule.n} windows"
        return f"{self.threshold:.2f} for {span}"

    def threshold_for(self, lengths: float, windows: int) -> float:
        """That which keeps the rate in a recording of these `windows`, and `lengths` times as long.

        Its parts share the rate. A share that the references cannot show is extrapolated.
        """
        shown = threshold(self.held_out, self.rate / lengths)
        extrapolated = self.tail_level(self.rule, self.rate / windows) + self.offset
        return max(self.threshold, min(shown, extrapolated))

    @cached_attribute
    def tail_level(self) -> Callable[[AlarmRule, float], float]:
        """`Tail.level` of the `series`."""
        return lru_cache(Tail(self.series, self.model.log_step).level)

    @cached_attribute
    def for_stream(self) -> "Calibration":
        """As a watch uses it: with neither a budget nor a rule, it gets the default budget."""
        if self.target.budget or self.target.rule:
            return self
        return self.under(self.target.changed(None, DEFAULT_BUDGET, self.target.threshold))

    def under(self, target: AlarmTarget) -> "Calibration":
        """With the threshold and the rule that the `target`'s budget needs, if it has one."""
        if not (target.budget and self.rate):
            return replace(self, target=target)
        scores, window = self.series, self.window_seconds
        policy = budget.calibrate(scores, window, target.budget, target.rule, self.model.log_step)
        return replace(self, target=target, needed=policy.threshold, rule=policy.rule)

    @property
    def stretches(self) -> Stretches | None:
        return self.grouping.stretches if self.grouping else None

    @cached_attribute
    def window_seconds(self) -> float:
        return float(np.median(np.diff(self.windows.spans)))

    @property
    def extrapolated(self) -> bool:
        """Whether the references are too short to confirm the budget."""
        allowed = self.target.budget if self.target.threshold is None else None
        heard = len(self.series) * self.window_seconds if allowed else 0.0
        return allowed is not None and heard < _CONFIRMING * allowed.seconds

    @property
    def basis(self) -> str:
        """What the threshold rests on, as in ``40 recordings in 8 groups``."""
        basis = f"{len(self.held_out)} {self.windows.unit_name}"
        if found := self.stretches:
            basis += f" in {found.count} {'groups' if found.named else 'independent stretches'}"
        return basis

    @property
    def notes(self) -> list[Note]:
        """What the promise rests on. The audit, not the scorer, names isolated references."""
        target, found = self.target, self.stretches
        notes = [note for note in self.model.notes if note.kind != "isolated"]
        if target.by_rate or not self.rate:
            notes += supported_rate(target.rate, len(self.held_out), self.windows.unit_name)[1]
        unconfirmed = target.by_rate and found and self.rate < 1 / (found.count + 1)
        if unconfirmed or (found and self.extrapolated) or self.windows.in_blocks:
            text = f"the threshold rests on only {self.basis}; add recordings made at other times"
            notes.append(Note(text, "stretches"))
        return [*notes, *self._budget_notes()]

    def _budget_notes(self) -> Iterator[Note]:
        allowed, rule, window = self.target.budget, self.rule, self.window_seconds
        if not (allowed and self.rate):
            return
        if self.target.threshold is not None:
            text = f"the given threshold overrides the {self.needed:.2f} that {allowed} needs"
            yield Note(text, "rate")
        elif self.extrapolated:
            text = (
                f"{allowed} is extrapolated from {duration(len(self.series) * window)} of normal "
                f"sound, and takes {duration(_CONFIRMING * allowed.seconds)} to confirm; "
                "more sound gives fewer false alarms, and catches fainter faults"
            )
            yield Note(text, "extrapolated")
        if rule.m <= budget.slam_windows(window):
            yield Note(f"one door slam can meet the rule {rule}, but not --rule auto", "rate")
        elif (delay := (rule.m + 1) * window) > budget.MINUTE + 1:
            remedy = "--rule auto" if self.target.rule else "--window 10"
            yield Note(f"an alarm takes up to {duration(delay)}; {remedy} is quicker", "rate")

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
        counts[counts] = windows.counting(scores, self.model.isolated, counts)
        rows: list[int] = []
        for row in order[counts[order]].tolist():
            same = rows and owners[rows[-1]] is owners[row]
            if not same or spans[row, 0] + ROUNDING >= spans[rows[-1], 1]:
                rows.append(row)
        return np.array(rows) if len(rows) >= FEWEST_SCORES else order

    def compared(self, vectors: list[Vectors]) -> list[Vectors]:
        """New windows' vectors as the scorer gets them."""
        return masked(self.windows.levelled(vectors), self.masks)

    def is_plain(self, heard: Window) -> bool:
        """Whether it holds a sound that anyone would hear."""
        return self._plain_score(self.windows.levelled(heard.vectors)) > -math.inf

    def _plain_score(self, levelled: list[Vectors]) -> float:
        return self.plain.score(levelled) if self.plain else -math.inf

    def score(self, heard: Window | Reference) -> float:
        """That of a window, or of a reference's worst."""
        vectors = self.windows.levelled(heard.vectors)
        # A mean over half the time has twice the variance, which adds to a reference's.
        times = max(1, self.shortest / heard.cut.seconds) if isinstance(heard, Window) else 1
        scores = self.model.score(masked(vectors, self.masks), math.log((1 + times) / 2) / 2)
        return max(float(scores.max()), self._plain_score(vectors), self.floor) + self.offset

    def folds(self) -> Iterator[tuple[Flags, Flags]]:
        """The windows to fit on and to score, so that each is held out with its dependents."""
        found, order = self.stretches, natural_order(self.windows.owners)
        numbers, gap = (found.numbers, found.gap) if found else (self.windows.units, 0)
        return held_out_folds(numbers, gap, order)

    def only(self, kept: Flags, recipe: Recipe) -> "Calibration":
        """Scoring as if all but the `kept` windows were new, under the same threshold."""
        plain = self.plain and self.plain.only(kept)
        model = self.model.only(kept) or self.windows.fit(recipe, kept)
        return replace(self, model=model, plain=plain)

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
    front_end: FrontEnd | None = None,
) -> Calibration:
    """Fit, hold out each recording, block or stretch in turn, and set the threshold.

    Without the `front_end` that made them, nothing is known of what the vectors mean.
    """
    front_end = None if front_end and front_end.model_only else front_end
    whole = ReferenceWindows.of(references, target.rate, target.block)
    windows = replace(whole, members=masked(whole.members, masks))
    windows = replace(windows, wander=Wander.of(windows.members, front_end))
    model = windows.fit(recipe)
    if windows.wander and len(model.isolated):  # which must not shape the usual sound
        learnt = [np.delete(member, model.isolated, axis=0) for member in windows.members]
        windows = replace(windows, wander=Wander.of(learnt, front_end))
        model = windows.fit(recipe)
    held_out = single = model.calibration_scores()
    floor, stretches = -math.inf, None
    if grouping and len(single):
        # A reference matches itself exactly, which is no more normal than matching it well.
        spread = np.ptp(np.quantile(single, [0.25, 0.75]))
        floor = float(min(single.min(), model.centre) - 3 * spread)
        check = float(np.abs(single).sum())
        stretches = score_stretches(windows, recipe, grouping, check, model if front_end else None)
        grouping = Grouping(grouping.how, True, stretches)
    if stretches:
        counts = windows.counting(stretches.scores, model.isolated)
        _, starts = np.unique(windows.units[counts], return_index=True)
        largest = np.maximum.reduceat(stretches.scores[counts], starts)
        held_out = thresholds(largest, stretches.numbers[counts][starts], single)
    asked = target.rate_asked and target.by_rate
    rate, _ = supported_rate(target.rate, len(held_out), windows.unit_name, asked=asked)
    level, rule = threshold(held_out, rate) if rate else np.inf, target.rule or AlarmRule(1, 1)
    found = Calibration(windows, model, target, grouping, held_out, rate, level, rule, floor, masks)
    if front_end and len(held_out) and (members := tested_members(front_end)):
        unmasked, top = replace(windows, members=whole.members), float(held_out.max())
        tested = unmasked, found.folds(), model.isolated, found.window_scores, top
        found = replace(found, plain=PlainTests(members, *tested))
    shortest = float(np.quantile(np.diff(windows.spans), 0.1)) if front_end else 0.0
    return replace(found, shortest=shortest).under(target)


def masked(vectors: list[Vectors], masks: Masks | None) -> list[Vectors]:
    """Each member's vectors, with zeros outside its mask."""
    return list(map(np.multiply, vectors, masks)) if masks else vectors
