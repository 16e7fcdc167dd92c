"""What scoring a cache gives, and the files that hold it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from asdpool.common.errors import Note, import_extra
from asdpool.common.files import StrPath
from asdpool.common.outputs import OutputFolder, format_csv, format_json
from asdpool.evaluation import Metrics, submission_files
from asdpool.experiment.decisions import SectionResult
from asdpool.experiment.maps import ClipMap
from asdpool.pipeline.settings import Settings
from asdpool.storage import Provenance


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
    _maps: Sequence[ClipMap] = ()  # made only for a report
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
                    "path": entry.path,
                    "machine": entry.machine,
                    "section": entry.section,
                    "domain": entry.domain,
                    "label": entry.label,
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
