"""Normal windows, fitted and calibrated by holding out whole recordings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np

from asdpool.common.errors import Note
from asdpool.detector.blocks import UNUSED, held_out_groups
from asdpool.detector.references import Finding, Reference
from asdpool.detector.windows import Window
from asdpool.pipeline.recipes import Pooler, Recipe
from asdpool.score import ReferenceModel, p_values, threshold
from asdpool.score.audit import far_out
from asdpool.score.calibration import supported_rate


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
    """

    def __init__(
        self, references: Sequence[Reference], recipe: Recipe, rate: float, block: float | None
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
        self.held_out = self._model.calibration_scores()
        self.rate, shortfall = supported_rate(rate, len(self.held_out), self.unit)
        self.threshold = threshold(self.held_out, self.rate) if self.rate else np.inf
        ends = np.flatnonzero(np.diff(self._groups, append=-1))
        starts = np.concatenate([[0], ends[:-1] + 1])
        #: How long a typical held-out unit is. The false-alarm rate is per stretch of this length.
        self.seconds = float(np.median(self._spans[ends, 1] - self._spans[starts, 0]))
        self.window_seconds = float(np.median(np.diff(self._spans)))
        # The audit names the isolated references, so the scorer's note on them is left out.
        self.notes = [note for note in self._model.notes if note.kind != "isolated"] + shortfall
        if in_blocks:
            text = (
                f"calibrated on blocks of {self.seconds:.0f} s, which cannot show how the sound "
                "varies from day to day; add recordings made at other times when you can"
            )
            self.notes.append(Note(text, "rate"))

    def _fit(self, recipe: Recipe) -> ReferenceModel:
        return recipe.fit(
            self._members,
            groups=self._groups,
            vouched=[owner.vouched for owner in self._owners],
            targets=[owner.target for owner in self._owners],
        )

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
        row = np.abs(self._model.held_out_scores() - self.threshold).argmin()
        owner, second = self._owners[row], np.sort(self.held_out)[-2]
        detail = f"it alone lifts the threshold from {second:.2f} to {self.threshold:.2f}"
        action = "kept, which can hide faults; remove it if it is not normal"
        return (
            [] if owner.fingerprint in named else [Finding(owner.name, "outlier", detail, action)]
        )

    def score(self, window: Window) -> float:
        return float(self._model.score(window.vectors)[0])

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
