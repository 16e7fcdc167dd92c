"""The report of `run` and `score`."""

from collections.abc import Sequence
from itertools import product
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
from asdpool.report.plots import BLUE, GREEN, GREY, ORANGE, PINK, label
from asdpool.report.tables import Table, show
from asdpool.score.metrics import roc_curve
from asdpool.storage import Provenance

MOST_PLOTS = 60  # sections in one report
_MOST_REFERENCES, _MOST_TESTS = 150, 50  # of each kind on one map
_MOST_POINTS = 400  # of an ROC curve, or of one row of the distribution plot
_MOST_LISTED = 10
_PARTS = {"dev": "Development part", "eval": "Evaluation part", "unknown": "Score"}
# The colour of each kind of clip, from a map's bottom layer up.
_COLOURS = {"reference": "#b4b9c0", "unlabelled": GREEN, "normal": BLUE, "anomaly": ORANGE}


def map_section(section: Section, vectors: Vectors) -> Panel:
    """The first two principal components of an even sample of each kind of clip."""

    def kind(row: int) -> tuple[bool, str]:
        entry = section.entries[row]
        role = "reference" if row < section.train else entry.label or "unlabelled"
        return entry.domain == "target", role

    kinds = {
        key: _thinned(rows, _MOST_REFERENCES if key[1] == "reference" else _MOST_TESTS)
        for key, rows in group_by(range(len(section.entries)), kind).items()
    }
    rows = np.sort(np.concatenate(list(kinds.values())))
    sample = vectors[rows].reshape(len(rows), -1)
    centred = sample - sample.mean(axis=0, dtype=np.float64)
    # The clips are far fewer than their values. Threads would round differently.
    with serial_blas:
        variances, axes = np.linalg.eigh(centred @ centred.T)
    variances, points = np.maximum(variances, 0), np.zeros((len(rows), 2))
    points[:, : len(rows)] = (axes * np.sqrt(variances))[:, :-3:-1]
    series = []
    for is_target, role in filter(kinds.__contains__, product((False, True), _COLOURS)):
        x, y = points[np.isin(rows, kinds[is_target, role])].T
        colour = "black" if is_target and role == "reference" else _COLOURS[role]
        mark = "square" if is_target else "dot"
        series.append(Series(x, y, colour, mark, role + ", target" * is_target))
    reach = 1.05 * np.abs(points).max() or 1
    axis = Axis(280, "", {0: ""}, (-reach, reach))
    share = variances[-2:].sum() / (variances.sum() or 1)
    return Panel(axis, axis, series, f"{label(section.name, 20)}: {share:.0%} of the variance")


def scores_page(results: Results, maps: Sequence[Panel]) -> str:
    """The per-section table, ROC curves, scores and maps."""
    sections, metrics = results.sections, results.metrics
    shown = [result.scored for result in sections[:MOST_PLOTS]]
    columns: dict[str, Any] = {"references": [result.references for result in sections]}
    for name in sections[0].fitted:
        columns[name] = [f"{result.fitted[name]:.2f}" for result in sections]
    mean = "mean" if metrics.rule is Rule.MEAN else "harmonic mean"
    table = metrics.table("Sections", f"The score is the {mean} of the areas before it.", **columns)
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
        maps=draw(*maps),
        unplotted=len(sections) - len(shown),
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


def _thinned(values: Any, most: int = _MOST_POINTS) -> Any:
    """Evenly spaced values, with the first and the last. They keep the shape of sorted ones."""
    places = np.linspace(0, len(values) - 1, min(len(values), most))
    return np.asarray(values)[places.round().astype(int)]


def _plot(section: ScoredSection, rule: Rule) -> bytes:
    """The ROC curves, if the clips have both labels, and the distribution of the scores."""
    classes, curves = Classes(section.entries), []
    for domain in sorted({entry.domain for entry in section.entries}):
        if (chosen := classes.counted(rule, f"auc_{domain}")) is not None:
            x, y = roc_curve(classes.anomalous[chosen], section.scores[chosen])
            colour = PINK if domain == "target" else GREEN
            curves.append(Series(_thinned(x), _thinned(y), colour, name=domain))
    guides = [Series([0, 0, 0.1, 0.1], [0, 1, 1, 0], GREY, "area")]
    guides.append(Series([0, 1], [0, 1], GREY, "dotted"))
    x_axis, y_axis = (
        Axis(220, name, None, (0, 1)) for name in ("false-alarm rate", "anomalies caught")
    )
    roc = [Panel(x_axis, y_axis, guides + curves)] if curves else []
    return draw(*roc, _distribution(section))


def _distribution(section: ScoredSection) -> Panel:
    kinds = [(e.domain, e.label != "normal", e.label or "unlabelled") for e in section.entries]
    groups = sorted(group_by(range(len(kinds)), kinds.__getitem__).items())
    series, jitter = [], np.random.default_rng(0)
    for row, ((_, _, role), clips) in enumerate(groups):
        points = _thinned(scores := np.sort(section.scores[clips]))
        heights = row + jitter.uniform(-0.25, 0.25, len(points))
        series.append(Series(points, heights, _COLOURS[role], "faint dot"))
        series.append(Series([np.median(scores)] * 2, [row - 0.35, row + 0.35], "black", "thin"))
    names = [f"{domain} {role}".strip() for (domain, _, role), _ in groups]
    score_axis = Axis(440, "anomaly score (the bar is the median)")
    return Panel(score_axis, rows_axis(names, 220 // len(names)), series)
