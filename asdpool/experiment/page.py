"""The report of `run` and `score`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from asdpool.common.clips import group_by
from asdpool.common.threads import serial_blas
from asdpool.evaluation import Rule, ScoredSection
from asdpool.evaluation.rules import Classes
from asdpool.experiment.results import Results
from asdpool.pipeline.sections import Section
from asdpool.pipeline.settings import FIELDS, SAMPLING_FIELDS, Settings
from asdpool.pipeline.vectors import Vectors
from asdpool.report.charts import Axis, Panel, Series, draw, rows_axis
from asdpool.report.page import render
from asdpool.report.plots import BLUE, GREEN, GREY, ORANGE, PINK, svg_url
from asdpool.report.tables import Table, show
from asdpool.score.metrics import Floats, roc_curve
from asdpool.storage import Provenance

MOST_PLOTS = 60  # sections in one report
_MOST_REFERENCES, _MOST_TESTS = 150, 50  # of each kind on one map
_MOST_POINTS = 400  # of an ROC curve, or of one row of the distribution plot
_MOST_LISTED = 10
_PARTS = {"dev": "Development part", "eval": "Evaluation part", "unknown": "Score"}
_RULES = {
    Rule.MEAN: "The score is the mean of AUC and pAUC, as in DCASE 2020.",
    Rule.WITHIN_DOMAINS: "The score is the harmonic mean of each domain's AUC and pAUC.",
    Rule.ACROSS_DOMAINS: "The score is the harmonic mean of the two domains' AUC and the pAUC.",
}
# Colour, size and shape of each kind of clip on a map, from the bottom layer up.
_MARKS = {
    "reference": ("#b4b9c0", 7, "round"),
    "unlabelled": (GREEN, 5, "round"),
    "unlabelled, target": (GREEN, 5, "square"),
    "normal": (BLUE, 5, "round"),
    "normal, target": (BLUE, 5, "square"),
    "anomaly": (ORANGE, 5, "round"),
    "anomaly, target": (ORANGE, 5, "square"),
    "reference, target": ("#1c2128", 6, "square"),
}


@dataclass(frozen=True, eq=False)
class ClipMap:
    """Some clips' `points`, (n, 2), on two axes that hold a `share` of their variance."""

    name: str
    points: Floats
    kinds: Sequence[str]  # such as "reference" or "anomaly, target"
    share: float


def map_section(section: Section, vectors: Vectors) -> ClipMap:
    """The first two principal components of an even sample of each kind of clip."""
    members: dict[str, list[int]] = {}
    for row, entry in enumerate(section.entries):
        role = "reference" if row < section.train else entry.label or "unlabelled"
        members.setdefault(role + ", target" * (entry.domain == "target"), []).append(row)
    rows, kinds = [], []
    for kind, positions in members.items():
        most = _MOST_REFERENCES if kind.startswith("reference") else _MOST_TESTS
        rows += _thinned(positions, most).tolist()
        kinds += [kind] * min(len(positions), most)
    sample = vectors[rows].reshape(len(rows), -1)
    centred = sample - sample.mean(axis=0, dtype=np.float64)
    # The clips are far fewer than their values. Threads would round differently.
    with serial_blas:
        variances, axes = np.linalg.eigh(centred @ centred.T)
    variances, points = np.maximum(variances, 0), np.zeros((len(rows), 2))
    points[:, : len(rows)] = (axes * np.sqrt(variances))[:, :-3:-1]
    return ClipMap(section.name, points, kinds, variances[-2:].sum() / (variances.sum() or 1))


def scores_page(results: Results, maps: Sequence[ClipMap]) -> str:
    """The per-section table, ROC curves, scores and maps."""
    sections, metrics = results.sections, results.metrics
    shown = [result.scored for result in sections[:MOST_PLOTS]]
    columns: dict[str, Any] = {"references": [result.references for result in sections]}
    for name in sections[0].fitted:
        columns[name] = [f"{result.fitted[name]:.2f}" for result in sections]
    table = metrics.table("Sections", _RULES[metrics.rule], **columns)
    # Scores compare only within a section, so each section lists its own highest.
    suspects = Table(
        "Most anomalous clips",
        ["clip", "label", "score", "p-value"],
        [
            [s.entries[n].path, s.entries[n].label or None, f"{s.scores[n]:.3f}", f"{p[n]:.3f}"]
            for s, result in zip(shown, sections, strict=False)
            if (p := result.p_values) is not None
            for n in np.argsort(-s.scores, stable=True)[: max(_MOST_LISTED // len(sections), 2)]
        ],
        "The highest of each section. The p-value is the share of held-out references that score "
        "at least as high.",
    )
    return render(
        "scores.html",
        headlines=[
            (_PARTS[part], show(figures.official_score))
            for part, figures in metrics.parts.items()
            if figures.official_score is not None
        ],
        notes=results.notes,
        tables=[t.without_empty_columns() for t in (table, suspects) if t.rows],
        plots=((s.name, _plot(s, metrics.rule)) for s in shown),
        unplotted=len(sections) - len(shown),
        maps=[(chart, _svg_paths(chart)) for chart in maps],
        key=[(kind, mark) for kind, mark in _MARKS.items() if any(kind in m.kinds for m in maps)],
        preset=results.preset,
        settings=list(map(_in_effect, results.provenances, results.settings)),
    )


def _in_effect(frames: Provenance, settings: Settings) -> tuple[str, dict[str, Any]]:
    """The encoder and its fields, but none that is ignored, nor a default fusion or sampling."""
    fields = settings.to_json()
    hidden = {*(settings.scoring.ignored if settings.members == "none" else ())}
    hidden |= {n for n in ("fusion", *SAMPLING_FIELDS) if fields[n] == FIELDS[n].default}
    shown = {name: value for name, value in fields.items() if name not in hidden}
    return frames.encoder, {"channel": frames.channel or None} | shown


def _svg_paths(chart: ClipMap) -> list[tuple[tuple[str, int, str], str]]:
    """Each kind's mark and SVG path. A line of no length is a dot, at a tenth of a plot's bytes."""
    low, high = chart.points.min(axis=0), chart.points.max(axis=0)
    scale = 280 / max(float((high - low).max()), 1e-30)
    places = (150 + (chart.points - (low + high) / 2) * scale).round().astype(int)
    kinds = np.array(chart.kinds)
    return [
        (mark, "".join(f"M{x} {y}h0" for x, y in places[kinds == kind].tolist()))
        for kind, mark in _MARKS.items()
        if kind in chart.kinds
    ]


def _thinned(values: Any, most: int = _MOST_POINTS) -> Any:
    """Evenly spaced values, with the first and the last. They keep the shape of sorted ones."""
    places = np.linspace(0, len(values) - 1, min(len(values), most))
    return np.asarray(values)[places.round().astype(int)]


def _plot(section: ScoredSection, rule: Rule) -> str:
    """The ROC curves, if the clips have both labels, and the distribution of the scores."""
    classes, curves = Classes(section.entries), []
    for domain in sorted({entry.domain for entry in section.entries}):
        if (chosen := classes.counted(rule, f"auc_{domain}")) is not None:
            x, y = roc_curve(classes.anomalous[chosen], section.scores[chosen])
            curves.append(
                Series(_thinned(x), _thinned(y), PINK if domain == "target" else GREEN, name=domain)
            )
    guides = [Series([0, 0, 0.1, 0.1], [0, 1, 1, 0], GREY, "area")]
    guides.append(Series([0, 1], [0, 1], GREY, "dotted"))
    x_axis, y_axis = (
        Axis(220, name, None, (0, 1)) for name in ("false-alarm rate", "anomalies caught")
    )
    roc = [Panel(x_axis, y_axis, guides + curves)] if curves else []
    return svg_url(draw(*roc, _distribution(section)))


def _distribution(section: ScoredSection) -> Panel:
    kinds = [(e.domain, e.label != "normal", e.label or "unlabelled") for e in section.entries]
    groups = sorted(group_by(range(len(kinds)), kinds.__getitem__).items())
    series, jitter = [], np.random.default_rng(0)
    for row, ((_, _, label), clips) in enumerate(groups):
        scores, colour = np.sort(section.scores[clips]), {"normal": BLUE, "anomaly": ORANGE}
        points = _thinned(scores)
        heights = row + jitter.uniform(-0.25, 0.25, len(points))
        series.append(Series(points, heights, colour.get(label, GREY), "faint dot"))
        series.append(Series([np.median(scores)] * 2, [row - 0.35, row + 0.35], "black", "thin"))
    names = [f"{domain} {label}".strip() for (domain, _, label), _ in groups]
    score_axis = Axis(440, "anomaly score (the bar is the median)")
    return Panel(score_axis, rows_axis(names, 220 // len(names)), series)
