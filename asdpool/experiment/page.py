"""The report of `run` and `score`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import group_by, section_name
from asdpool.evaluation import Metrics, Rule, ScoredSection
from asdpool.evaluation.rules import Classes
from asdpool.experiment.decisions import SectionResult
from asdpool.experiment.maps import MOST_PLOTS, ClipMap
from asdpool.pipeline.settings import FIELDS, SAMPLING_FIELDS, Settings
from asdpool.report.page import render
from asdpool.report.plots import BLUE, GREEN, GREY, ORANGE, PINK, canvas, encode, svg_url
from asdpool.report.tables import Table, show
from asdpool.score.metrics import roc_curve

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_POINTS = 400  # of one row of the distribution plot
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


def scores_page(
    sections: Sequence[SectionResult],
    metrics: Metrics,
    rows: list[dict[str, Any]],
    summary: Mapping[str, Any],
    maps: Sequence[ClipMap],
) -> str:
    """The per-section table, ROC curves, scores and maps. `summary` is metrics.json."""
    shown = [result.scored for result in sections[:MOST_PLOTS]]
    settings = summary["settings"]
    columns: dict[str, Any] = {"references": [result.references for result in sections]}
    for name in sections[0].fitted:
        columns[name] = [f"{result.fitted[name]:.2f}" for result in sections]
    table = metrics.table("Sections", _RULES[metrics.rule], **columns)
    # Scores compare only within a section, so each section lists its own highest.
    by_section = group_by(rows, lambda row: (row["machine"], row["section"]))
    highest = [
        row
        for clips in list(by_section.values())[:MOST_PLOTS]
        for row in sorted(clips, key=lambda row: -row["score"])[
            : max(_MOST_LISTED // len(by_section), 2)
        ]
    ]
    suspects = Table(
        "Most anomalous clips",
        ["clip", "label", "score", "p-value"],
        [
            [row["path"], row["label"] or None, f"{row['score']:.3f}", f"{row['p_value']:.3f}"]
            for row in highest
            if row["p_value"] is not None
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
        notes=summary["notes"],
        tables=[t.without_empty_columns() for t in (table, suspects) if t.rows],
        plots=((section_name(s.machine, s.section), _plot(s, metrics.rule)) for s in shown),
        unplotted=len(sections) - len(shown),
        maps=[(chart, _svg_paths(chart)) for chart in maps],
        key=[(kind, mark) for kind, mark in _MARKS.items() if any(kind in m.kinds for m in maps)],
        preset=settings["preset"],
        settings=[(s["encoder"], _in_effect(s)) for s in (settings, *settings["fused_with"])],
    )


def _in_effect(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The fields to show: none that the scorer ignores, and no default fusion or sampling."""
    settings = Settings.from_json({name: stored[name] for name in FIELDS})
    is_ensemble = settings.members != "none"
    hidden = {*(() if is_ensemble else settings.scoring.ignored)}
    unusual = ("fusion", "far_weight", *SAMPLING_FIELDS)
    hidden |= {name for name in unusual if stored[name] == FIELDS[name].default}
    heard = {"channel": stored["frames"]["channel"]} if stored["frames"]["channel"] else {}
    return heard | {name: stored[name] for name in FIELDS if name not in hidden}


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


def _plot(section: ScoredSection, rule: Rule) -> str:
    classes = Classes(section.entries)
    domains: list[str] = sorted({entry.domain for entry in section.entries})
    with canvas(9.6, 2.9) as figure:
        if classes.normal.any() and classes.anomalous.any():
            _draw_roc(figure.add_axes((0.065, 0.16, 0.24, 0.8)), section, classes, domains, rule)
        _draw_scores(figure.add_axes((0.46, 0.16, 0.52, 0.8)), section, domains)
        return svg_url(encode(figure))


def _draw_roc(
    axes: "Axes", section: ScoredSection, classes: Classes, domains: list[str], rule: Rule
) -> None:
    axes.axvspan(0, 0.1, color="#eef0f3", linewidth=0)
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    for domain in domains:
        chosen = classes.of_domain(domain)
        if rule is Rule.ACROSS_DOMAINS:
            chosen = chosen | classes.anomalous
        labels = classes.anomalous[chosen]
        if labels.any() and not labels.all():
            colour = PINK if domain == "target" else GREEN
            axes.plot(
                *roc_curve(labels, section.scores[chosen]), color=colour, label=domain or "all"
            )
    axes.set(xlim=(-0.01, 1), ylim=(0, 1.01), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
    axes.set(xlabel="false-alarm rate", ylabel="anomalies caught")
    if len(domains) > 1 and axes.get_legend_handles_labels()[0]:
        axes.legend(loc="lower right")


def _draw_scores(axes: "Axes", section: ScoredSection, domains: list[str]) -> None:
    names: list[str] = []
    jitter = np.random.default_rng(0)
    for domain in domains:
        for label, colour in (("normal", BLUE), ("anomaly", ORANGE), ("", GREY)):
            chosen = [entry.domain == domain and entry.label == label for entry in section.entries]
            if not len(scores := section.scores[chosen]):
                continue
            points, row = _thinned(scores), len(names)
            heights = row + jitter.uniform(-0.25, 0.25, len(points))
            axes.plot(
                points, heights, ".", color=colour, alpha=0.6, markeredgewidth=0, markersize=8
            )
            axes.plot([np.median(scores)] * 2, [row - 0.35, row + 0.35], color="black", linewidth=1)
            names.append(f"{domain} {label or 'unlabelled'}".strip())
    axes.set_yticks(range(len(names)), names)
    axes.set(ylim=(len(names) - 0.5, -0.5), xlabel="anomaly score (the bar is the median)")


def _thinned(scores: NDArray[np.float64]) -> NDArray[np.float64]:
    """Evenly spaced ranks, which keep the distribution's shape and both its ends."""
    ranks = np.linspace(0, len(scores) - 1, min(len(scores), _MOST_POINTS)).round().astype(int)
    return np.asarray(np.sort(scores)[ranks])
