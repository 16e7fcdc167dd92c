"""What scoring a cache gives: each section's scores and decisions, the figures, and their files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, import_extra
from asdpool.common.files import StrPath
from asdpool.common.formats import format_csv, format_json
from asdpool.common.outputs import OutputFolder
from asdpool.evaluation import Metrics, ScoredSection, submission_files
from asdpool.pipeline.scoring import Scores
from asdpool.pipeline.sections import Section
from asdpool.pipeline.settings import Settings
from asdpool.score.calibration import p_values, supported_rate
from asdpool.score.metrics import Floats, auc
from asdpool.storage import Provenance

DECISION_RATE = 0.1  # the DCASE baselines also draw the line at the references' 90th percentile
_NAMING = ("path", "machine", "section", "domain", "label")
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


@dataclass(frozen=True, repr=False)
class Results:
    """The scores and figures of one setting. There is one `Settings` for each fused cache."""

    sections: Sequence[SectionResult]
    metrics: Metrics
    settings: Sequence[Settings]
    provenances: Sequence[Provenance]
    preset: str
    false_alarm_rate: float | None
    skipped: Mapping[str, str]
    notes: Sequence[Note]
    _own_labels: bool = False

    def __repr__(self) -> str:
        return f"<Results of {len(self.sections)} sections: official_score={self.official_score}>"

    def _repr_html_(self) -> str:
        return replace(self.metrics, notes=tuple(self.notes))._repr_html_()

    @property
    def official_score(self) -> float | None:
        """As a fraction: the evaluation part's if that is labelled, else the rest's, else None."""
        return self.metrics.official_score

    def rows(self) -> list[dict[str, Any]]:
        """The rows of ``scores.csv``, one for each test clip."""
        rows = []
        for result in self.sections:
            scored, p_values = result.scored, result.p_values
            rows += [
                {
                    **{name: getattr(entry, name) for name in _NAMING},
                    "score": float(scored.scores[row]),
                    "p_value": None if p_values is None else float(p_values[row]),
                    "decision": None if scored.decisions is None else int(scored.decisions[row]),
                    "part": entry.part,
                }
                for row, entry in enumerate(scored.entries)
            ]
        return rows

    def to_frame(self) -> Any:
        """The `rows` as a pandas frame."""
        return import_extra("pandas", extra="tables", purpose="to_frame").DataFrame(self.rows())

    def to_json(self) -> dict[str, Any]:
        """The content of ``metrics.json``."""
        content = self.metrics.to_json()
        for figures, result in zip(content["sections"], self.sections, strict=True):
            figures |= {"references": result.references, **result.fitted}
            figures |= {"cross_validation_folds": result.folds, "fold_auc": result.fold_auc}
            figures |= {"left_out": list(result.left_out)}
        first, *fused = (
            {**settings.to_json(), "encoder": provenance.encoder, "frames": asdict(provenance)}
            for settings, provenance in zip(self.settings, self.provenances, strict=True)
        )
        chosen = {"preset": self.preset, "false_alarm_rate": self.false_alarm_rate}
        return content | {
            "notes": list(self.notes),
            "skipped": dict(self.skipped),
            "own_labels": self._own_labels,
            "settings": chosen | first | {"fused_with": fused},
        }

    def files(self, report: str) -> dict[str, str]:
        """The output files, by their names."""
        rows, scored = self.rows(), [result.scored for result in self.sections]
        submission = submission_files(scored, self.metrics.edition)
        return {
            "scores.csv": format_csv(list(rows[0]), (list(row.values()) for row in rows)),
            **{f"submission/{name}": text for name, text in submission.items()},
            "report.html": report,
            "metrics.json": format_json(self.to_json()),
        }


def results_folder(out: StrPath) -> OutputFolder:
    """The folder for `Results.files`, checked before the work starts."""
    return OutputFolder(out, "score", ["scores.csv", "metrics.json", "report.html"])
