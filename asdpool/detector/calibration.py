"""Normal windows, fitted and calibrated by holding out whole recordings."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from asdpool.common.errors import AsdpoolError, Note
from asdpool.detector.blocks import UNUSED, held_out_groups
from asdpool.detector.references import Finding, Reference
from asdpool.detector.stretches import (
    Grouping,
    Stretches,
    found_stretches,
    hold_out,
    named_stretches,
    natural_order,
    stretch_notes,
    thresholds,
)
from asdpool.detector.windows import Window
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.score import ReferenceModel, p_values, threshold
from asdpool.score.audit import far_out
from asdpool.score.calibration import supported_rate
from asdpool.score.space import Flags, Floats


@dataclass(frozen=True)
class Match:
    """The member and band that decided a score, and the nearest normal window, by its number."""

    member: int
    band: int
    pooler: Pooler
    reference: Reference
    window: int


class Calibrated:
    """The scorer of a set of references, with the threshold for a false-alarm rate.

    `unit` says what was held out: recordings, or blocks of time where those are too few.
    Without a `grouping`, as for a detector of format 1, these count as independent.
    """

    def __init__(
        self,
        references: Sequence[Reference],
        recipe: Recipe,
        rate: float,
        block: float | None,
        grouping: Grouping | None,
    ) -> None:
        self.references, self._recipe = references, recipe
        groups = held_out_groups([one.spans for one in references], rate, block)
        used = groups != UNUSED
        self._groups = groups[used]
        self._owners = list(compress((one for one in references for _ in one.spans), used))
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
        self.rate, shortfall = supported_rate(rate, len(self.held_out), self.unit)
        self.threshold = threshold(self.held_out, self.rate) if self.rate else np.inf
        ends = np.flatnonzero(np.diff(self._groups, append=-1))
        starts = np.concatenate([[0], ends[:-1] + 1])
        #: How long a typical held-out unit is. The false-alarm rate is per stretch of this length.
        self.seconds = float(np.median(self._spans[ends, 1] - self._spans[starts, 0]))
        self.window_seconds = float(np.median(np.diff(self._spans)))
        self.notes += shortfall
        if self.stretches:
            thresholds_ = self.threshold, threshold(single, self.rate)
            self.notes += stretch_notes(self.stretches, self.unit, self.rate, *thresholds_)
        if in_blocks:
            text = (
                f"calibrated on blocks of {self.seconds:.0f} s, which cannot show how the sound "
                "varies from day to day; add recordings made at other times when you can"
            )
            self.notes.append(Note(text, "rate"))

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

    def _allowing_for(self, found: Stretches, single: Floats) -> Floats:
        """Like the model's own calibration, this spares doubtful windows that score far out."""
        doubtful = np.array([owner.vouched for owner in self._owners])
        doubtful[self._model.isolated] = True
        counts = ~(doubtful & far_out(found.scores))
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
        return findings + self._blinding(named=set(counts))

    def _blinding(self, named: set[str]) -> list[Finding]:
        """A reference that was kept, and alone lifts the threshold far above all the others."""
        above = self.held_out >= self.threshold
        if above.sum() != 1 or not far_out(self.held_out)[above].all():
            return []
        scores = self.stretches.scores if self.stretches else self._model.held_out_scores()
        row = np.abs(scores - self.threshold).argmin()
        owner, second = self._owners[row], np.sort(self.held_out)[-2]
        detail = f"it alone lifts the threshold from {second:.2f} to {self.threshold:.2f}"
        action = "kept, which can hide faults; remove it if it is not normal"
        return (
            [] if owner.fingerprint in named else [Finding(owner.name, "outlier", detail, action)]
        )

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
