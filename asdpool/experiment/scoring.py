"""The library's `score`: one setting, with decisions and notes, for every section of a cache."""

import os
from collections.abc import Sequence
from functools import partial

from asdpool.common.errors import Note, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, name_layers
from asdpool.common.progress import progress
from asdpool.encoders.views import encoder_key
from asdpool.evaluation import load_truth, summarise
from asdpool.experiment.decisions import decide
from asdpool.experiment.maps import MOST_PLOTS, ClipMap, map_section
from asdpool.experiment.matching import check_same_clips
from asdpool.experiment.results import Results, results_folder
from asdpool.experiment.sections import listing, plan_sections
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.presets import choose_settings, preferred_layers
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.scoring import score_section
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import Vectors
from asdpool.score.calibration import check_false_alarm_rate
from asdpool.storage.choosing import CacheLike, open_caches

DECISION_RATE = 0.1  # the DCASE baselines also draw the line at the references' 90th percentile


def score_cache(
    cache: CacheLike | Sequence[CacheLike],
    *,
    out: StrPath | None = None,
    layer: LayerChoice = None,
    preset: StrPath = "paper",
    truth: StrPath | Sequence[StrPath] = (),
    false_alarm_rate: float | None = DECISION_RATE,
    **overrides: object,
) -> Results:
    """Score every test clip of a cache against its own section's references.

    Parameters
    ----------
    cache
        A path or an open cache. Several, of the same recordings, are fused.
    out
        A folder for ``scores.csv``, ``metrics.json``, ``submission/`` and ``report.html``.
    layer
        One of the cache's layers, or several to fuse. By default the choice of a ``best.json``.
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
    >>> from asdpool.extract import import_arrays
    >>> levels = {"train/a": 1, "train/b": 2, "test/normal/c": 1.5, "test/abnormal/d": 9}
    >>> _ = import_arrays({name: [[level]] for name, level in levels.items()}, "frames.zarr")
    >>> score_cache("frames.zarr", pool="max", alpha=0, false_alarm_rate=None).official_score
    1.0
    """
    choose = choose_settings(preset, overrides)
    if false_alarm_rate is not None:
        check_false_alarm_rate(false_alarm_rate)
    folder = None if out is None else results_folder(out)
    labels = load_truth(truth)
    preferred = preferred_layers(preset, overrides)
    maps: list[ClipMap] = []

    def add_map(section: Section, vectors: Vectors) -> None:
        if folder and len(maps) < MOST_PLOTS:
            maps.append(map_section(section, vectors))

    with open_caches(cache, layer, preferred) as caches:
        check_same_clips(caches)
        sections, notes = plan_sections(caches[0], labels)
        notes += labels.notes([listing(caches[0])])
        provenances = [opened.provenance for opened in caches]
        keys = list(map(encoder_key, provenances))
        for made in provenances if layer is None else ():
            wanted = preferred(made.encoder)
            if wanted and wanted != made.views and made.layer not in wanted:
                text = (
                    f"the settings are for {name_layers(wanted)}, but layer {made.layer} is scored"
                )
                notes.append(Note(text, "settings").about(made.encoder))
        recipe = Recipe.of(settings := choose(keys), keys)
        notes += pooling_notes(caches, recipe.poolers)
        drawn = recipe.sampling != Sampling()
        scored = []
        steps = len(caches) * sum(len(section.entries) for section in sections)
        with progress("Scoring", steps) as advance:
            for section in sections:
                scores = score_section(
                    caches,
                    section,
                    [recipe],
                    calibrate=false_alarm_rate is not None,
                    on_pooled=advance,
                    on_vectors=partial(add_map, section),
                )
                scored.append(decide(section, scores[recipe], false_alarm_rate, drawn=drawn))
        metrics = summarise([result.scored for result in scored], caches[0].edition)
        results = Results(
            sections=scored,
            metrics=metrics,
            settings=settings,
            provenances=provenances,
            preset=os.path.basename(preset),
            false_alarm_rate=false_alarm_rate,
            skipped={absent.entry.path: str(absent.reason) for absent in caches[0].absent},
            notes=[*notes, *(note for result in scored for note in result.notes), *metrics.notes],
            _maps=maps,
            _own_labels=not truth,
        )
    warn(*results.notes)
    if folder:
        folder.write(results.files())
    return results
