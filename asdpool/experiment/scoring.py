"""The library's `score`: one setting, with decisions and notes, for every section of a cache."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from asdpool.common.errors import Note, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice, name_layers
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import progress
from asdpool.common.threads import thread_map
from asdpool.encoders.views import frames_key
from asdpool.evaluation import summarise
from asdpool.experiment.page import MOST_PLOTS, map_section, scores_page
from asdpool.experiment.results import (
    DECISION_RATE,
    Rate,
    Results,
    SectionResult,
    decide,
    results_folder,
)
from asdpool.experiment.sections import OpenData
from asdpool.pipeline.memory import Memory, sections_at_once, vector_bytes, working_bytes
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.open_section import OpenSection
from asdpool.pipeline.presets import check_members, choose_settings, preferred_layers
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.vectors import Vectors
from asdpool.report.charts import Panel
from asdpool.score.calibration import check_false_alarm_rate
from asdpool.storage.choosing import CacheLike


def score_cache(
    cache: CacheLike | Sequence[CacheLike] | OpenData,
    *,
    out: StrPath | None = None,
    layer: LayerChoice = None,
    preset: StrPath = "auto",
    truth: StrPath | Sequence[StrPath] = (),
    part: str | Sequence[str] | None = None,
    machines: str | Sequence[str] | None = None,
    false_alarm_rate: Rate = "auto",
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
        A preset's name, or the path of a sweep's ``best.json``. One that was chosen on another
        channel needs ``any_channel=True``.
    truth
        The evaluators' ground truth, each as ``"[YEAR=]DIR"``.
    part
        Score only the sections of ``"dev"``, ``"eval"`` or ``"unknown"``, or of a list of them.
    machines
        Score only this machine, or a list of them.
    false_alarm_rate
        The rate for the decisions: by default 0.1, or the lowest that a section's references
        support. None makes no decisions, which saves time in a search.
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
    if false_alarm_rate not in (None, "auto"):
        check_false_alarm_rate(false_alarm_rate)
    folder = None if out is None else results_folder(out)
    preferred = preferred_layers(preset, overrides)
    with ExitStack() as stack:
        data = cache if isinstance(cache, OpenData) else stack.enter_context(OpenData(cache, truth))
        sections, notes = data.sections(layer, preferred, part, machines)
        caches = sections[0].caches
        provenances = [source.provenance for source in caches]
        keys = list(map(frames_key, caches))
        for made in provenances if layer is None else ():
            wanted = preferred(made.encoder)
            if wanted and wanted != made.views and made.layer not in wanted:
                text = (
                    f"the settings are for {name_layers(wanted)}, but layer {made.layer} is scored"
                )
                notes.append(Note(text, "settings").about(made.encoder))
        recipe = Recipe.of(settings := choose(keys), keys)
        for key, chosen in zip(keys, settings, strict=True):
            check_members(chosen.members, keys)
            if key.signed and preset == "auto" and overrides.get("pool") is None:
                text = f"the {key.name} frames are signed, so they are pooled by {chosen.spec}"
                notes.append(Note(f"{text}, without the paper's GeM and its clamp", "clamp"))
        notes += pooling_notes(caches, recipe.poolers)
        mapped = sections[:MOST_PLOTS] if folder else []
        scored, maps = _score_sections(sections, recipe, false_alarm_rate, mapped, data.memory)
        metrics = summarise([result.scored for result in scored], caches[0].edition)
        results = Results(
            sections=scored,
            metrics=metrics,
            settings=settings,
            provenances=provenances,
            preset=os.path.basename(preset),
            false_alarm_rate=DECISION_RATE if false_alarm_rate == "auto" else false_alarm_rate,
            skipped={absent.entry.path: str(absent.reason) for absent in caches[0].absent},
            notes=[*notes, *(note for result in scored for note in result.notes), *metrics.notes],
            _own_labels=not data.has_truth,
        )
    warn(*results.notes)
    if folder:
        folder.write(results.files(scores_page(results, maps)))
    return results


def _score_sections(
    sections: Sequence[OpenSection],
    recipe: Recipe,
    rate: Rate,
    mapped: Sequence[OpenSection],
    memory: Memory | None,
) -> tuple[list[SectionResult], list[Panel]]:
    """The results, and the maps of some. Several are in progress at once, as memory allows."""
    caches = sections[0].caches
    need = max(
        working_bytes(caches, opened.section, [recipe])
        + sum(vector_bytes(caches[pooler.source], opened.section) for pooler in recipe.poolers)
        for opened in sections
    )
    room = memory.working_room if memory else default_limit() - resident()
    at_once, drawn = sections_at_once(len(sections), need, room), recipe.sampling != Sampling()
    if memory:
        memory.make_room(at_once * need)
    steps = len(caches) * sum(len(opened.section.entries) for opened in sections)
    maps = {}

    def score(opened: OpenSection) -> SectionResult:
        def show(vectors: Vectors) -> None:
            if opened in mapped:
                maps[opened] = map_section(opened.section, vectors)

        scores = opened.score([recipe], calibrate=bool(rate), on_pooled=advance, on_vectors=show)
        return decide(opened.section, scores[recipe], rate, drawn=drawn)

    with progress("Scoring", steps) as advance:
        return thread_map(score, sections, at_once=at_once), [maps[opened] for opened in mapped]
