"""The library's `score`: one setting, with decisions and caveats, for every section of a cache."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Unpack

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.progress import progress
from asdpool.evaluation import ScoredSection, load_truth, summarise
from asdpool.experiment.engine import (
    Member,
    Recipe,
    Vectors,
    fit_caveats,
    in_section,
    merge_folds,
    pool_section,
    rows_of,
)
from asdpool.experiment.matching import check_same_clips
from asdpool.experiment.presets import EncoderKey, choose_settings
from asdpool.experiment.rates import check_false_alarm_rate, supported_rate
from asdpool.experiment.results import Results, SectionResult, results_folder
from asdpool.experiment.sections import Section, listing, plan_sections
from asdpool.experiment.settings import Overrides
from asdpool.score import ReferenceModel, p_values
from asdpool.score.metrics import auc
from asdpool.storage import Cache, open_cache

DECISION_RATE = 0.1  # the DCASE baselines also draw the line at the references' 90th percentile

CacheLike = StrPath | Cache


def score_cache(
    cache: CacheLike | Sequence[CacheLike],
    *,
    out: StrPath | None = None,
    preset: StrPath = "paper",
    truth: StrPath | Sequence[StrPath] = (),
    false_alarm_rate: float | None = DECISION_RATE,
    **overrides: Unpack[Overrides],
) -> Results:
    """Score every test clip of a cache against its own section's references.

    Parameters
    ----------
    cache
        A path or an open cache. Several, of the same recordings, are fused.
    out
        A folder for ``scores.csv``, ``metrics.json``, ``submission/`` and ``report.html``.
    preset
        ``"paper"``, ``"robust"``, or the path of a sweep's ``best.json``.
    truth
        The evaluators' ground truth, each as ``"[YEAR=]DIR"``.
    false_alarm_rate
        The rate for the decisions. None makes no decisions, which saves time in a search.
    **overrides
        Single fields of the preset to replace, such as ``pool="max"`` or ``alpha=0``.

    Examples
    --------
    >>> score_cache("frames.zarr", pool="rdp:gamma=10").official_score  # doctest: +SKIP
    """
    choose = choose_settings(preset, overrides)
    if false_alarm_rate is not None:
        check_false_alarm_rate(false_alarm_rate)
    folder = None if out is None else results_folder(out)
    labels = load_truth(truth)
    with open_caches(cache) as caches:
        check_same_clips(caches)
        sections, notes = plan_sections(caches[0], labels)
        notes += labels.remarks([listing(caches[0])]) if labels else []
        settings = choose([EncoderKey.of(one.provenance) for one in caches])
        recipe = Recipe.of(settings)
        scored = []
        steps = len(caches) * sum(len(section.entries) for section in sections)
        with progress("Scoring", steps) as advance:
            for section in sections:
                vectors = pool_section(caches, section, recipe.members, advance)
                try:
                    scored.append(_score_section(section, vectors, recipe, false_alarm_rate))
                except AsdpoolError as error:
                    raise in_section(section, error) from error
        metrics = summarise([result.scored for result in scored], caches[0].edition)
        results = Results(
            sections=scored,
            metrics=metrics,
            settings=settings,
            provenances=[one.provenance for one in caches],
            preset=os.path.basename(preset),
            false_alarm_rate=false_alarm_rate,
            skipped={absent.entry.path: str(absent.reason) for absent in caches[0].absent},
            notes=[*notes, *(note for result in scored for note in result.notes), *metrics.notes],
        )
    for note in results.notes:
        warn(note)
    if folder:
        folder.write(results.files())
    return results


@contextmanager
def open_caches(caches: CacheLike | Sequence[CacheLike]) -> Iterator[list[Cache]]:
    """Open those of the caches that are paths, and close only those afterwards."""
    given = [caches] if isinstance(caches, str | os.PathLike | Cache) else list(caches)
    if not given:
        raise AsdpoolError("no cache was given")
    with ExitStack() as stack:
        yield [
            one if isinstance(one, Cache) else stack.enter_context(open_cache(one)) for one in given
        ]


def _score_section(
    section: Section, vectors: Mapping[Member, Vectors], recipe: Recipe, rate: float | None
) -> SectionResult:
    paths = np.array([entry.path for entry in section.entries], object)
    scores, centres, alphas, chances, calibrated, caveats = [], [], [], [], [], []
    for fold in section.folds:
        references = list(paths[fold.references])
        model = ReferenceModel(
            rows_of(vectors, recipe.members, fold.references), recipe.scoring, names=references
        )
        scores.append(model.score(rows_of(vectors, recipe.members, fold.tests)))
        centres.append(model.centre)
        alphas.append(model.alpha)
        caveats += fit_caveats(section, fold, model.notes, model.dominant())
        if rate is None:
            continue
        calibration = model.calibration_scores()
        chances.append(p_values(calibration, scores[-1]))
        calibrated.append(len(calibration))
    if rate is not None:
        rate, caveat = supported_rate(rate, min(calibrated), "references")
        caveats += filter(None, [caveat])
    p_value = section.merge(chances) if chances else None
    # The mean of equal p-values over the folds may round just above them.
    decisions = None if p_value is None or rate is None else p_value <= rate * (1 + 1e-12)
    return SectionResult(
        scored=ScoredSection(
            section.machine,
            section.section,
            section.tests,
            merge_folds(section, scores, centres),
            decisions,
        ),
        p_values=p_value,
        alpha=float(np.mean(alphas)),
        references=section.train or sum(fold >= 0 for fold in section.held_in),
        folds=len(section.folds) if section.held_in else None,
        fold_auc=_fold_auc(section, scores),
        notes=[f"{section.name}: {caveat}" for caveat in dict.fromkeys(caveats)],
    )


def _fold_auc(section: Section, scores: Sequence[NDArray[np.float64]]) -> float | None:
    labels = np.array([entry.label for entry in section.entries])
    if not section.held_in or "anomaly" not in labels:
        return None
    areas = []
    for fold, own in zip(section.folds, scores, strict=True):
        known = labels[fold.tests] != ""
        areas.append(auc(labels[fold.tests][known] == "anomaly", own[known]))
    return float(np.mean(areas))
