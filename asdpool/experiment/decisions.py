"""From a section's scores to its p-values and decisions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from asdpool.common.errors import AsdpoolError, Note
from asdpool.evaluation import ScoredSection
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.sections import Section
from asdpool.score.calibration import p_values, supported_rate
from asdpool.score.metrics import Floats, auc

DECISION_RATE = 0.1  # the DCASE baselines also draw the line at the references' 90th percentile
Rate = float | Literal["auto"] | None


@dataclass(frozen=True)
class SectionResult:
    """A section's scores. `fitted` holds the scorer's values, as means over the `folds`."""

    scored: ScoredSection
    p_values: Floats | None
    fitted: Mapping[str, float]
    references: int
    folds: int | None
    fold_auc: float | None  # the mean of each fold's own AUC, which needs no alignment of folds
    notes: Sequence[Note]
    left_out: Sequence[str] = ()  # references, in any fold


def decide(section: Section, scores: Scores, rate: Rate, *, drawn: bool) -> SectionResult:
    """The result at a false-alarm rate, or without decisions if that is None.

    `drawn` says that only a sample of the references was used.
    """
    if scores.failure:
        raise AsdpoolError(f"{section.name}: {scores.failure}")
    probabilities, decisions, notes = None, None, list(scores.notes)
    if rate is not None:
        fewest = min(len(fold.held_out) for fold in scores.folds)
        asked = rate != "auto"
        unit = f"references of {section.name}" if asked else "references"
        wanted = DECISION_RATE if rate == "auto" else rate
        rate, shortfall = supported_rate(wanted, fewest, unit, asked=asked)
        notes += shortfall
        probabilities = section.merge(
            [p_values(fold.held_out, fold.values) for fold in scores.folds]
        )
        # The mean of equal p-values over the folds may round just above them.
        decisions = probabilities <= rate * (1 + 1e-12)
    all_references = section.train or sum(fold >= 0 for fold in section.held_in)
    return SectionResult(
        ScoredSection(section.machine, section.section, section.tests, scores.values, decisions),
        p_values=probabilities,
        fitted=scores.fitted,
        references=max(fold.references for fold in scores.folds) if drawn else all_references,
        folds=len(section.folds) if section.held_in else None,
        fold_auc=_fold_auc(section, [fold.values for fold in scores.folds]),
        notes=[note.about(section.name) for note in notes],
        left_out=sorted({path for fold in scores.folds for path in fold.left_out}),
    )


def _fold_auc(section: Section, scores: Sequence[Floats]) -> float | None:
    labels = np.array([entry.label for entry in section.entries])
    if not section.held_in or "anomaly" not in labels:
        return None
    areas = []
    for fold, values in zip(section.folds, scores, strict=True):
        known = labels[fold.tests] != ""
        areas.append(auc(labels[fold.tests][known] == "anomaly", values[known]))
    return float(np.mean(areas))
