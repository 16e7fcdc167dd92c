"""Our figure beside each published one, whether the two compare, and what else to try."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np

from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.origin import WeightsOrigin
from asdpool.report.tables import Change
from asdpool.reproduction.choices import StudyChoices
from asdpool.reproduction.claims import ENCODERS, Claim
from asdpool.score.metrics import harmonic_mean
from asdpool.search.gains import gain
from asdpool.search.grid import Point
from asdpool.search.published import has_clips, has_sections
from asdpool.search.study import Study

TOLERANCE = 0.005  # half a point
NOT_RUN = "not run"
UNVERIFIED = "unverified weights"


@dataclass(frozen=True)
class Answer:
    """Our answer to one claim, in fractions. With an `obstacle` the two do not compare.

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


class Attempt(NamedTuple):
    """An encoder's figures of Table V under one more option. None where that was not computed."""

    encoder: str
    option: str
    meaning: str
    within: int | None = None
    figures: int | None = None
    distance: float | None = None  # the mean absolute difference


def is_run(claim: Claim, choices: StudyChoices) -> bool:
    """Whether the study has the claim's encoders, and something of each of its parts."""
    chosen = {(one.edition, one.part) for own in choices.archives.values() for one in own}
    parts = {(year, part) for year in claim.years for part in claim.parts}
    return claim.points.keys() <= choices.encoders.keys() and parts <= chosen


class Referee:
    """Holds a study against the claims."""

    def __init__(
        self, study: Study, choices: StudyChoices, origins: Mapping[str, WeightsOrigin | None]
    ) -> None:
        self._study, self._choices = study, choices
        self._runs = {run.system.provenances[0].encoder: run for run in study.runs}
        self._official = {name: one and one.is_official for name, one in origins.items()}

    def answer(self, claim: Claim) -> Answer:
        if not is_run(claim, self._choices):
            return Answer(claim, NOT_RUN)
        runs, points = [self._runs[name] for name in claim.points], list(claim.points.values())
        parts = list(product(runs, claim.years, claim.parts))
        ours = self._figure(claim, claim.points)
        if year := next((one[1] for one in parts if not has_sections(*one)), None):
            shown = None if claim.value is None else ours
            return Answer(claim, f"sections are missing from {year}", shown)
        if ours is None:
            return Answer(claim, "a section could not be scored")
        official = {self._official[name] for name in claim.points}
        caveats = ["other weights"] if False in official else [UNVERIFIED] * (None in official)
        caveats += ["missing clips"] * (not all(has_clips(*one) for one in parts))
        if claim.value is None:
            best = self._study.choose(runs, points[0].family) or points[0]
            lead = (self._figure(claim, dict.fromkeys(claim.points, best)) or ours) - ours
            return Answer(claim, None, best.spec, lead, None, caveats)
        change = None
        if claim.baseline and claim.gain:
            change = gain(runs, points, [claim.baseline] * len(runs), None)
        return Answer(claim, None, ours, ours - claim.value / 100, change, caveats)

    def _figure(self, claim: Claim, points: Mapping[str, Point]) -> float | None:
        """Table V takes the harmonic mean of its parts, and the others the arithmetic mean."""
        figures = []
        for name, point in points.items():
            run = self._runs[name]
            for unit in ((f"DCASE{year}", part) for year in claim.years for part in claim.parts):
                figures.append(
                    run.figures[unit][run.points[point]] if unit in run.figures else np.nan
                )
        if np.isnan(figures).any():
            return None
        return float(harmonic_mean(np.array(figures)) if claim.table == "V" else np.mean(figures))

    def attempts(self, answers: Sequence[Answer]) -> Iterator[Attempt]:
        """For each encoder that compares: as it was run, then the other readings, closest first."""
        for name in ENCODERS:
            claims = [
                one.claim
                for one in answers
                if one.claim.table == "V" and name in one.claim.points and not one.obstacle
            ]
            if not claims:
                continue
            yield self._attempt(Attempt(name, "", "as it was run"), claims, claims[0].points[name])
            others = [
                self._attempt(Attempt(name, one.option, one.meaning), claims, one.point(name))
                for one in self._choices.readings.others(name)
            ]
            yield from sorted(others, key=lambda one: (one.distance is None, one.distance))
            yield from self._other_frames(name)

    def _attempt(self, attempt: Attempt, claims: Sequence[Claim], point: Point) -> Attempt:
        found = [self.answer(replace(one, points={attempt.encoder: point})) for one in claims]
        distances = [abs(one.difference) for one in found if one.difference is not None]
        if len(distances) < len(claims):
            return attempt
        within = sum(bool(one.is_within) for one in found)
        return attempt._replace(
            within=within, figures=len(claims), distance=float(np.mean(distances))
        )

    def _other_frames(self, name: str) -> Iterator[Attempt]:
        """The options that need a new extraction."""
        made, again = self._runs[name].system.provenances[0], "which extracts again"
        if made.settings["precision"] != "fp32":
            yield Attempt(name, "--precision fp32", f"the encoder in full precision, {again}")
        if made.dtype != "float32":
            yield Attempt(name, "--dtype float32", f"the frames unrounded, {again}")
        if (front_end := made.settings.get("front_end")) and (source := BUILT_IN[name].weights):
            is_port = front_end == "torchopenl3"
            whose = "the makers'" if is_port else "torchopenl3's"
            option = f"--weights {name}={source.files[is_port]}"
            yield Attempt(name, option, f"{whose} front end, {again}; see docs/encoders.md")
