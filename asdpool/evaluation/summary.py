"""The figures of every section and part, and their form in ``metrics.json``."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

import asdpool
from asdpool.common.clips import PART_NAMES, Entry, Part, group_by, part_cell, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.evaluation.rules import Classes, Rule, checked_scores, combine_terms, metric_rule
from asdpool.report.tables import Cell, Table, show
from asdpool.score.metrics import precision_recall_f1


@dataclass(frozen=True, eq=False)
class ScoredSection:
    """The test clips of one section, with a score and perhaps a 0/1 decision for each."""

    machine: str
    section: str
    entries: Sequence[Entry]
    scores: NDArray[Any]
    decisions: NDArray[Any] | None = None

    def __post_init__(self) -> None:
        for values in (self.scores, self.decisions):
            if values is not None and checked_scores(self.entries, values).ndim != 1:
                raise AsdpoolError(f"{self.name}: give one row")

    @property
    def name(self) -> str:
        """What messages call the section."""
        return section_name(self.machine, self.section)


@dataclass(frozen=True, kw_only=True)
class SectionMetrics:
    """One section's figures, as fractions. None marks one that its clips cannot give."""

    machine: str
    section: str
    part: Part
    clips: int
    normal: int
    anomalous: int
    score: float | None = None
    auc: float | None = None
    pauc: float | None = None
    auc_source: float | None = None
    auc_target: float | None = None
    pauc_source: float | None = None
    pauc_target: float | None = None
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None
    precision_source: float | None = None
    recall_source: float | None = None
    f1_source: float | None = None
    precision_target: float | None = None
    recall_target: float | None = None
    f1_target: float | None = None


@dataclass(frozen=True, kw_only=True)
class PartMetrics:
    """The official figure of one part, and of each machine in it.

    It covers `scored_sections` of the part's `sections`.
    """

    official_score: float | None
    sections: int
    scored_sections: int
    machines: Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Metrics:
    """The official figures of a data set, by part and by section, as fractions.

    `official_score` is the evaluation part's if it is labelled, else that of the rest.
    `notes` name whatever a figure leaves out.
    """

    official_score: float | None
    edition: int | None
    rule: Rule
    parts: Mapping[Part, PartMetrics]
    sections: tuple[SectionMetrics, ...]
    notes: tuple[Note, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """The form of ``metrics.json``, without the settings."""
        return {
            "official_score": self.official_score,
            "edition": self.edition,
            "rule": self.rule.value,
            "parts": {part: asdict(figures) for part, figures in self.parts.items()},
            "sections": [asdict(section) for section in self.sections],
            "notes": list(self.notes),
            "asdpool_version": asdpool.__version__,
        }

    def table(self, title: str, caption: str, **more: Sequence[Cell]) -> Table:
        """Each section's official terms, after `more` columns."""
        terms = self.rule.headings
        rows: list[list[Cell]] = [
            [s.machine or None, s.section or None, part_cell(s.part), s.clips, *cells]
            + [getattr(s, term) for term in terms]
            for s, *cells in zip(self.sections, *more.values(), strict=True)
        ]
        columns = ["machine", "section", "part", "test clips", *more, *terms.values()]
        caption = f"In per cent; 50 is chance. {caption}".strip()
        return Table(title, columns, rows, caption).without_empty_columns()

    def _repr_html_(self) -> str:
        parts = [
            f"{PART_NAMES[part].capitalize()} part: {show(figures.official_score)}."
            for part, figures in self.parts.items()
            if len(self.parts) > 1
        ]
        title = f"Official score: {show(self.official_score)} %"
        title = "No official score" if self.official_score is None else title
        return self.table(title, " ".join(parts)).html(self.notes)


def summarise(sections: Sequence[ScoredSection], edition: int | None) -> Metrics:
    """All figures of the scored sections, by the edition's rule."""
    ordered = sorted(sections, key=lambda section: (section.machine, section.section))
    rule = metric_rule(edition, (entry for section in ordered for entry in section.entries))
    figures = tuple(_section_metrics(rule, section) for section in ordered)
    by_part = {part: [s for s in figures if s.part == part] for part in PART_NAMES}
    dev, evaluation, other = ([s for s in by_part[p] if s.score is not None] for p in PART_NAMES)
    counted = evaluation or dev + other
    return Metrics(
        official_score=_official(rule, counted) if counted else None,
        edition=edition,
        rule=rule,
        parts={part: _part_metrics(rule, members) for part, members in by_part.items() if members},
        sections=figures,
        notes=tuple(Note(text, "labels") for text in _omissions(rule, ordered, figures)),
    )


def _section_metrics(rule: Rule, section: ScoredSection) -> SectionMetrics:
    classes, scores = Classes(section.entries), checked_scores(section.entries, section.scores)
    figures = {name: float(figure) for name, figure in classes.figures(rule, scores).items()}
    for domain in ("",) if rule is Rule.MEAN else ("", "source", "target"):
        ending = f"_{domain}" if domain else ""
        chosen = classes.of_domain(domain)
        if section.decisions is not None and chosen.any():
            decisions = np.asarray(section.decisions)[chosen]
            rates = precision_recall_f1(classes.anomalous[chosen], decisions)
            for name, rate in zip(("precision", "recall", "f1"), rates, strict=True):
                figures[name + ending] = rate
    if figures.keys() & rule.terms:
        terms = [figures.get(name, np.nan) for name in rule.terms]
        figures["score"] = float(combine_terms(rule, [terms], [section.machine]))
    return SectionMetrics(
        machine=section.machine,
        section=section.section,
        part=section.entries[0].part if section.entries else "unknown",
        clips=len(section.entries),
        normal=int(classes.normal.sum()),
        anomalous=int(classes.anomalous.sum()),
        **figures,
    )


def _official(rule: Rule, scored: Sequence[SectionMetrics]) -> float:
    # A float array holds None as NaN.
    terms = np.array([[getattr(s, name) for name in rule.terms] for s in scored], dtype=np.float64)
    return float(combine_terms(rule, terms, [section.machine for section in scored]))


def _part_metrics(rule: Rule, sections: Sequence[SectionMetrics]) -> PartMetrics:
    scored = [section for section in sections if section.score is not None]
    by_machine = group_by(scored, lambda section: section.machine)
    return PartMetrics(
        official_score=_official(rule, scored) if scored else None,
        sections=len(sections),
        scored_sections=len(scored),
        machines={machine: _official(rule, members) for machine, members in by_machine.items()},
    )


def _omissions(
    rule: Rule, sections: Sequence[ScoredSection], figures: Sequence[SectionMetrics]
) -> Iterator[str]:
    unlabelled = []
    for section, figure in zip(sections, figures, strict=True):
        name, labelled = section.name, figure.normal + figure.anomalous
        if not labelled:
            unlabelled.append(name)
            continue
        if not (figure.normal and figure.anomalous):
            absent = "anomalous" if figure.normal else "normal"
            yield f"{name}: no test clip is {absent}, so the official score leaves it out"
        elif lacking := [term for term in rule.terms if getattr(figure, term) is None]:
            yield (
                f"{name}: the official score leaves out its {' and '.join(lacking)}, since the "
                "test clips that count there are not both normal and anomalous"
            )
        if labelled < figure.clips:
            yield f"{name}: figures cover only its {labelled} of {figure.clips} clips with a label"
        vague = sum(bool(entry.label) and not entry.domain for entry in section.entries)
        if vague and rule is not Rule.MEAN:
            yield f"{name}: {vague} test clips have no domain and count as source"
    if unlabelled:
        yield (
            f"no figure covers {some_of(unlabelled)}, whose test clips have no labels; for DCASE "
            "evaluation data, give its ground truth with --truth"
        )
