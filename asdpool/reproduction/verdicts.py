"""Our figure beside each published one, whether the two compare, and what else to try."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from asdpool.encoders.weights import WeightsOrigin
from asdpool.report.tables import Cell, Change
from asdpool.reproduction.choices import Choices
from asdpool.reproduction.claims import Claim, papers_point
from asdpool.score.metrics import harmonic_mean
from asdpool.search.gains import gain
from asdpool.search.grid import Point
from asdpool.search.published import has_clips, has_sections
from asdpool.search.selection import Selection

TOLERANCE = 0.005  # half a point
NOT_RUN = "not run"


@dataclass(frozen=True)
class FigureCheck:
    """Our figure for one claim, as a fraction. With an `obstacle` the two do not compare.

    With `caveats` they are of the same sections, but not known to be of the same weights and clips.
    For Table III, `ours` is our choice, and `difference` is its lead on the development parts.
    """

    claim: Claim
    obstacle: str | None = None
    ours: float | str | None = None
    difference: float | None = None
    gain: Change | None = None
    caveats: Sequence[str] = ()

    @property
    def paper(self) -> float | str:
        claim = self.claim
        return next(iter(claim.points.values())).spec if claim.value is None else claim.value / 100

    @property
    def is_within(self) -> bool | None:
        return None if self.difference is None else round(abs(self.difference), 9) <= TOLERANCE

    @property
    def verdict(self) -> str:
        if self.obstacle:
            return NOT_RUN if self.obstacle == NOT_RUN else f"not comparable: {self.obstacle}"
        word = "yes" if self.is_within else "no"
        if self.claim.value is None:  # no bare yes: on a flat curve any choice is within
            word = "the same setting" if self.ours == self.paper else f"another setting: {word}"
        return f"{word}, but with {' and '.join(self.caveats)}" if self.caveats else word


class PaperComparer:
    """Compares a sweep's figures with the published ones."""

    def __init__(
        self, selection: Selection, choices: Choices, origins: Mapping[str, WeightsOrigin | None]
    ) -> None:
        self._selection, self.choices = selection, choices
        self._results = {r.system.provenances[0].encoder: r for r in selection.results}
        self._official = {name: origin and origin.is_official for name, origin in origins.items()}
        self.checks = list(map(self.check, choices.readings.claims))

    def check(self, claim: Claim) -> FigureCheck:
        if not self.choices.runs(claim):
            return FigureCheck(claim, NOT_RUN)
        results = [self._results[name] for name in claim.points]
        points = list(claim.points.values())
        parts = list(product(results, claim.years, claim.parts))
        ours = self._figure(claim, claim.points)
        if year := next((part[1] for part in parts if not has_sections(*part)), None):
            shown = None if claim.value is None else ours
            return FigureCheck(claim, f"sections are missing from {year}", shown)
        if ours is None:
            return FigureCheck(claim, "a section could not be scored")
        official = {self._official[name] for name in claim.points}
        caveats = (
            ["other weights"] if False in official else ["unverified weights"] * (None in official)
        )
        caveats += ["missing clips"] * (not all(has_clips(*part) for part in parts))
        if claim.value is None:
            rows = self._selection.families.get(points[0].family, [])
            best = self._selection.choose(results, rows) or points[0]
            lead = (self._figure(claim, dict.fromkeys(claim.points, best)) or ours) - ours
            return FigureCheck(claim, None, best.spec, lead, None, caveats)
        choice = list(zip(results, points, strict=True))
        change = gain(choice, [(r, claim.baseline) for r in results]) if claim.baseline else None
        return FigureCheck(claim, None, ours, ours - claim.value / 100, change, caveats)

    def _figure(self, claim: Claim, points: Mapping[str, Point]) -> float | None:
        """Table V takes the harmonic mean of its parts, and the others the arithmetic mean."""
        keys = [(f"DCASE{year}", part) for year in claim.years for part in claim.parts]
        rows = [(self._results[name], point) for name, point in points.items()]
        if any(key not in result.figures for result, _ in rows for key in keys):
            return None
        figures = [r.figures[key][r.rows[point]] for r, point in rows for key in keys]
        if np.isnan(figures).any():
            return None
        return float(harmonic_mean(np.array(figures)) if claim.table == "V" else np.mean(figures))

    def reading_results(self, name: str) -> list[list[Cell]]:
        """An encoder's figures of Table V as they were run, then under each other reading."""
        compared = (check.claim for check in self.checks if not check.obstacle)
        claims = [claim for claim in compared if claim.table == "V" and name in claim.points]
        points = {("", "as it was run"): papers_point("rdp-gem", name)}
        points |= {(r.option, r.meaning): r.point(name) for r in self.choices.readings.others(name)}
        results: list[list[Cell]] = []
        for reading, point in points.items():
            checks = [self.check(replace(claim, points={name: point})) for claim in claims]
            if checks and not any(check.obstacle for check in checks):
                within = sum(bool(check.is_within) for check in checks)
                distance = float(np.mean([abs(check.difference or 0) for check in checks]))
                results.append([name, *reading, within, len(checks), distance])
        return sorted(results, key=lambda row: (bool(row[1]), row[-1]))  # the closest first
