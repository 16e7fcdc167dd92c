"""Normal windows, fitted and calibrated by holding out whole recordings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from asdpool.common.errors import AsdpoolError, Note
from asdpool.common.threads import lazy
from asdpool.detector.alarms.latch import Policy
from asdpool.detector.alarms.rule import ROUNDING, AlarmRule
from asdpool.detector.calibration import budget
from asdpool.detector.calibration.blocks import UNUSED, flattered, held_out_groups
from asdpool.detector.calibration.stretches import (
    Grouping,
    Stretches,
    found_stretches,
    hold_out,
    named_stretches,
    natural_order,
    range_note,
    stretch_notes,
    thresholds,
)
from asdpool.detector.calibration.tail import FEWEST_SCORES
from asdpool.detector.calibration.target import Aim, Budget
from asdpool.detector.references import Finding, Reference
from asdpool.detector.signal.windows import Window
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.score import ReferenceModel, p_values, threshold
from asdpool.score.arrays import Flags, Floats, Ints
from asdpool.score.audit import far_out
from asdpool.score.calibration import supported_rate

_KEPT = "kept, which can hide faults; remove it if it is not normal"


@dataclass(frozen=True)
class Match:
    """The member and band that decided a score, and the nearest normal window, by its number."""

    member: int
    band: int
    pooler: Pooler
    reference: Reference
    window: int


class Calibrated:
    """The scorer of a set of references, with the threshold for what is aimed at.

    `unit` says what was held out: recordings, or blocks of time where those are too few.
    Without a `grouping`, as for a detector of format 1, these count as independent.
    """

    def __init__(
        self,
        references: Sequence[Reference],
        recipe: Recipe,
        aim: Aim,
        block: float | None,
        grouping: Grouping | None,
    ) -> None:
        self.references, self._recipe, self.aim = references, recipe, aim
        groups = held_out_groups([one.spans for one in references], aim.rate, block)
        used = groups != UNUSED
        self._groups = groups[used]
        counts = [len(one.spans) for one in references]
        self._recordings = np.repeat(np.arange(len(references)), counts)[used]
        self._owners = [references[number] for number in self._recordings]
        self._spans = np.concatenate([one.spans for one in references])[used]
        self._members = [
            np.concatenate(member)[used]
            for member in zip(*(one.vectors for one in references), strict=True)
        ]
        in_blocks = self._groups.max() >= len(references)
        self.unit = "blocks of time" if in_blocks else "recordings"
        self._model = self._fit(recipe)
        self.held_out = single = self._model.calibration_scores()
        self.grouping, self._floor = grouping, -math.inf
        self.stretches: Stretches | None = None
        # The audit names the isolated references, so the scorer's note on them is left out.
        self.notes = [note for note in self._model.notes if note.kind != "isolated"]
        if grouping and len(single):
            # A reference matches itself exactly, which is no more normal than matching it well.
            spread = np.ptp(np.quantile(single, [0.25, 0.75]))
            self._floor = float(min(single.min(), self.usual) - 3 * spread)
            self.stretches = self._stretches(grouping, check=float(np.abs(single).sum()))
            self.grouping = Grouping(grouping.how, True, self.stretches)
        if self.stretches:
            self.held_out = self._allowing_for(self.stretches, single)
        self.rate, shortfall = supported_rate(aim.rate, len(self.held_out), self.unit)
        #: What the rate or the budget needs, whatever threshold the user gave.
        self.needed = threshold(self.held_out, self.rate) if self.rate else np.inf
        ends = np.flatnonzero(np.diff(self._groups, append=-1))
        starts = np.concatenate([[0], ends[:-1] + 1])
        #: How long a typical held-out unit is. The false-alarm rate is per stretch of this length.
        self.seconds = float(np.median(self._spans[ends, 1] - self._spans[starts, 0]))
        self.window_seconds = float(np.median(np.diff(self._spans)))
        self.rule, self._counts_time = aim.rule or AlarmRule(1, 1), False
        if aim.budget and self.rate:
            self._calibrate_budget(aim.budget)
        elif aim.by_rate or not self.rate:
            self.notes += shortfall
            if self.stretches:
                thresholds_ = self.needed, threshold(single, self.rate)
                self.notes += stretch_notes(self.stretches, self.unit, self.rate, *thresholds_)
        self.threshold = self.needed if aim.threshold is None else aim.threshold
        if in_blocks:
            text = (
                f"calibrated on blocks of {self.seconds:.0f} s, which cannot show how the sound "
                "varies from day to day; add recordings made at other times when you can"
            )
            self.notes.append(Note(text, "rate"))

    def _calibrate_budget(self, allowed: Budget) -> None:
        scores, window = self.series, self.window_seconds
        policy = budget.calibrate(scores, window, allowed, self.aim.rule, self.log_step)
        self.needed, self.rule = policy.threshold, policy.rule
        self._counts_time = policy.window is not None
        self.notes += budget.budget_notes(self.aim, policy, scores, window)
        if self.stretches and self.extrapolated:
            self.notes.append(range_note(self.stretches, allowed))

    @property
    def log_step(self) -> float:
        return self._model.log_step

    @property
    def extrapolated(self) -> bool:
        """Whether the references are too short to confirm the budget."""
        return budget.is_extrapolated(self.aim, self.series, self.window_seconds)

    @lazy
    def policy(self) -> Policy:
        """How a stream raises and clears its alarms."""
        window = self.window_seconds if self._counts_time else None
        return budget.policy_at(self.threshold, self.rule, self.series, window)

    @lazy
    def series(self) -> Floats:
        """The windows' held-out scores in their order, without those that overlap the last one."""
        return self._in_order[1]

    @lazy
    def _in_order(self) -> tuple[Ints, Floats]:
        scores = self.stretches.scores if self.stretches else self._model.held_out_scores()
        if not len(scores):
            return np.zeros(0, int), scores
        order = natural_order(self._owners)
        counts = ~flattered(scores, self._groups, self._recordings)
        counts[counts] = self._counting(scores, counts)
        rows: list[int] = []
        for row in order[counts[order]].tolist():
            same = rows and self._owners[rows[-1]] is self._owners[row]
            if not same or self._spans[row, 0] + ROUNDING >= self._spans[rows[-1], 1]:
                rows.append(row)
        chosen = np.array(rows) if len(rows) >= FEWEST_SCORES else order
        return chosen, scores[chosen]

    @property
    def usual(self) -> float:
        """The median of the references' own scores."""
        return self._model.centre

    @property
    def basis(self) -> str:
        """What the threshold rests on, as in ``40 recordings in 8 groups``."""
        basis = f"{len(self.held_out)} {self.unit}"
        if found := self.stretches:
            return (
                f"{basis} in {found.count} {'groups' if found.named else 'independent stretches'}"
            )
        return basis

    def stretch_of(self) -> dict[str, int]:
        """The stretch in which each reference starts, from 1, by its fingerprint."""
        numbers = self.stretches.numbers.tolist() if self.stretches else []
        return {o.fingerprint: n + 1 for o, n in [*zip(self._owners, numbers, strict=False)][::-1]}

    def _fit(self, recipe: Recipe, kept: Flags | slice = slice(None)) -> ReferenceModel:
        return recipe.fit(
            [member[kept] for member in self._members],
            groups=self._groups[kept],
            vouched=np.array([owner.vouched for owner in self._owners])[kept],
            targets=np.array([owner.target for owner in self._owners])[kept],
        )

    def _stretches(self, grouping: Grouping, check: float) -> Stretches | None:
        """The stretches, scored. Stored ones are used as far as they still hold."""
        stored, named = grouping.stretches, named_stretches(self._owners, grouping.how)
        if named is not None and not named.any():
            text = "all recordings are in one group, which cannot be held out; using --group auto"
            self.notes.append(Note(text, "stretches"))
            named = None
        if grouping.how == "none" or (grouping.settled and not stored):
            return None
        count = len(self._groups)
        if (
            stored
            and len(stored.numbers) == count
            and math.isclose(stored.check, check, rel_tol=1e-5)
        ):
            return stored
        if stored and named is None:
            # Another rate gives other blocks, and so uses a few more or fewer overlapping windows.
            numbers, gap = (
                stored.numbers[np.arange(count) * len(stored.numbers) // count],
                stored.gap,
            )
        elif named is not None:
            if np.array_equal(named, self._groups):
                return None
            numbers, gap = named, 0
        elif found := found_stretches(self._members, self._groups, self._owners):
            numbers, gap = found
        else:
            return None
        scores = hold_out(numbers, gap, natural_order(self._owners), self._score_without)
        return Stretches(numbers, gap, named is not None, scores, check)

    def _score_without(self, kept: Flags, held: Flags) -> Floats:
        try:
            return self._fit(self._recipe, kept).score([own[held] for own in self._members])
        except AsdpoolError as error:
            text = (
                f"the group of {self._owners[held.argmax()].name} leaves too little to compare it "
                f"with ({error}), so its recordings count as independent and the rate may not hold"
            )
            self.notes.append(Note(text, "rate"))
            return self._model.held_out_scores()[held]

    def _counting(self, scores: Floats, among: Flags | slice = slice(None)) -> Flags:
        """Like the model's own calibration, this spares doubtful windows that score far out."""
        doubtful = np.array([owner.vouched for owner in self._owners])
        doubtful[self._model.isolated] = True
        return np.asarray(~(doubtful[among] & far_out(scores[among])))

    def _allowing_for(self, found: Stretches, single: Floats) -> Floats:
        counts = self._counting(found.scores)
        _, starts = np.unique(self._groups[counts], return_index=True)
        largest = np.maximum.reduceat(found.scores[counts], starts)
        return thresholds(largest, found.numbers[counts][starts], single)

    def outliers(self) -> list[Finding]:
        """The references that lie far from all others, whether or not the settings drop them."""
        dropped = any(scoring.drop_isolated for scoring in self._recipe.scorings)
        audited = tuple(
            replace(member, scoring=replace(member.scoring, drop_isolated=True))
            for member in self._recipe.members
        )
        isolated = (
            self._model if dropped else self._fit(replace(self._recipe, members=audited))
        ).isolated
        counts: dict[str, list[Reference]] = {}
        for row in isolated:
            counts.setdefault(self._owners[row].fingerprint, []).append(self._owners[row])
        findings = []
        for owner, *others in counts.values():
            whole = len(others) + 1 == len(owner.spans)
            extent = "" if whole else f" in {len(others) + 1} of {len(owner.spans)} windows"
            action = "left out" if whole else "those windows left out"
            if not dropped:
                action = "kept, which can hide faults; remove it or use preset robust"
            detail = f"far from every other recording{extent}"
            findings.append(Finding(owner.name, "outlier", detail, action))
        if self.aim.by_rate:
            return findings + self._blinding(named=set(counts))
        return findings + (self._episode() if self.aim.threshold is None and self.rate else [])

    def _episode(self) -> list[Finding]:
        """Far-out sound that lasts among the references, which a budget must take for normal."""
        rows, scores = self._in_order
        lasts = budget.lasting(far_out(scores), budget.slam_windows(self.window_seconds) + 1)
        if not lasts.any():
            return []
        worst = rows[lasts][scores[lasts].argmax()]
        detail = (
            f"{budget.duration(lasts.sum() * self.window_seconds)} of the references score far "
            f"above the rest, most at {self._spans[worst, 0]:.0f} s, which lifts the threshold"
        )
        return [Finding(self._owners[worst].name, "outlier", detail, _KEPT)]

    def _blinding(self, named: set[str]) -> list[Finding]:
        """A reference that was kept, and alone lifts the threshold far above all the others."""
        above = self.held_out >= self.threshold
        if above.sum() != 1 or not far_out(self.held_out)[above].all():
            return []
        scores = self.stretches.scores if self.stretches else self._model.held_out_scores()
        row = np.abs(scores - self.threshold).argmin()
        owner, second = self._owners[row], np.sort(self.held_out)[-2]
        detail = f"it alone lifts the threshold from {second:.2f} to {self.threshold:.2f}"
        return [] if owner.fingerprint in named else [Finding(owner.name, "outlier", detail, _KEPT)]

    def score(self, window: Window) -> float:
        return max(float(self._model.score(window.vectors)[0]), self._floor)

    def p_value(self, score: float) -> float:
        return float(p_values(self.held_out, score))

    def match(self, window: Window) -> Match:
        """What decided a window's score."""
        found = self._model.explain(window.vectors)
        member, row = int(found.member[0]), int(found.nearest[0])
        return Match(
            member=member,
            band=int(found.evidence[0].argmax()),
            pooler=self._recipe.poolers[member],
            reference=self._owners[row],
            window=int(self._owners[row].spans[:, 0].searchsorted(self._spans[row, 0])),
        )
