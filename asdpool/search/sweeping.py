"""The library's `sweep`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import Layers
from asdpool.common.memory import parse_size
from asdpool.common.outputs import OutputFolder
from asdpool.encoders.views import encoder_key
from asdpool.evaluation import Rule, ScoredSection, load_truth, summarise
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.presets import EncoderKey, check_members, choose_settings, ignored_settings
from asdpool.pipeline.settings import parse_members
from asdpool.search.dispatch import collect_scores
from asdpool.search.grid import Point, combine_axes, read_axes
from asdpool.search.layers import are_all_views, choose_layers
from asdpool.search.outputs import SweepResults
from asdpool.search.plan import System, plan_systems
from asdpool.search.study import Study, is_held_out
from asdpool.search.tables import SAME_DATA, extra_points
from asdpool.search.trials import Trial
from asdpool.storage import Cache
from asdpool.storage.choosing import CacheLike, open_caches

if TYPE_CHECKING:
    from distributed import Client

MAX_RESULTS = 5_000_000  # settings times sections


def sweep(
    caches: CacheLike | Sequence[CacheLike],
    *,
    out: StrPath | None = None,
    grid: StrPath | None = None,
    preset: StrPath = "paper",
    truth: StrPath | Sequence[StrPath] = (),
    fuse: bool = False,
    memory: int | str | None = None,
    client: "Client | None" = None,
    **axes: object,
) -> SweepResults:
    """Score every section of the caches under every setting of a grid, and choose the best.

    Parameters
    ----------
    caches
        Paths or open caches, of any encoders and data sets.
    out
        A folder for ``results.csv``, ``best.json``, the tables and the report. Finished work is
        kept there too, so that a later sweep computes only what is new.
    grid
        A TOML file of axes.
    preset
        Gives the fields that are no axis.
    truth
        The evaluators' ground truth, each as ``"[YEAR=]DIR"``.
    fuse
        Also score all the encoders fused, as one more system. Members that name different
        encoders or layers imply it.
    memory
        The most that the process may hold, in bytes or as ``"8G"``. With `client`, each worker.
    client
        A Dask client, whose workers read the caches and take a section each.
    **axes
        A value, a range or a list for any setting, such as ``pool=["max", "rdp:gamma=0..20"]`` or
        ``alpha="0..1:0.25"``. Without `pool`, the paper's 75 poolings are tried. Without
        `layer`, all the caches' layers are.

    Returns
    -------
    SweepResults
        One row for each cache, section and setting.
    """
    values = read_axes(grid, axes)
    points, choose = combine_axes(values), choose_settings(preset, {})
    # Settings are chosen with all the references: a lucky draw must not pass for a good setting.
    whole = list(dict.fromkeys(point.whole for point in points))
    limit = None if memory is None else parse_size(memory)
    expected = ["results.csv", "best.json", "report.html"]
    folder = None if out is None else OutputFolder(out, "sweep", expected)
    labels = load_truth(truth)
    with open_caches(caches, values.get("layer"), partial(_named_layers, values)) as opened:
        keys = [encoder_key(cache.provenance) for cache in opened]
        for members in values.get("members", ()):
            check_members(members, keys)
            # Members that take different frames meet only in the fused system.
            fuse |= (
                len(
                    {tuple(key.is_chosen_by(one) for key in keys) for one in parse_members(members)}
                )
                > 1
            )
        fuse |= are_all_views([cache.provenance for cache in opened])
        systems, notes = plan_systems(opened, labels, fuse=fuse)
        rules = check_labels(systems, notes)
        if (size := len(points) * sum(len(system.jobs) for system in systems)) > MAX_RESULTS:
            raise AsdpoolError(
                f"the sweep would have {size} rows, and the limit is {MAX_RESULTS}; narrow the grid"
            )
        trials = [
            Trial.of(system, [*whole, *points, *extra_points(system, whole)], choose)
            for system in systems
        ]
        for trial in trials:
            # Not the baselines beside the grid, which the user did not ask for.
            poolers = {one for recipe in trial.recipes[: len(whole)] for one in recipe.poolers}
            for group in dict.fromkeys(job.caches for job in trial.system.jobs):
                notes += [note for note in pooling_notes(group, poolers) if note not in notes]
        asked = [trial.settings[trial.rows[point]] for trial in trials for point in points]
        notes += ignored_settings([name for name in values if name != "layer"], asked)
        warn(*notes)
        work = [one for trial in trials for one in trial.work]
        done, computed = collect_scores(
            work, out=folder.path if folder else None, memory=limit, client=client
        )
        scores = iter(done)
        runs = [trial.run(rules, scores) for trial in trials]
        study = choose_layers(whole, [run for run in runs if run.units], asked="layer" in values)
        later = study_notes(study, points)
        results = SweepResults(study, runs, points, computed, notes + later)
        warn(*later)
        if folder:
            folder.write(results.files())
    return results


def _named_layers(values: Mapping[str, list[Any]], encoder: str) -> Layers:
    """The layers that the members of every ensemble name, or else all."""
    members = [m for text in values.get("members", ["none"]) for m in parse_members(text) or [{}]]
    own = [one for one in members if EncoderKey(encoder, one.get("layer")).is_chosen_by(one)]
    return tuple(one["layer"] for one in own) if own and all("layer" in m for m in own) else "all"


def check_labels(systems: Sequence[System], notes: list[Note]) -> dict[Cache, Rule]:
    """Each cache's metric. Before any work, note the sections that can give no figure."""
    by_cache: dict[tuple[Cache, str], dict[str, ScoredSection]] = {}
    for job in (job for system in systems for job in system.jobs):
        own = job.section
        blank = ScoredSection(own.machine, own.section, own.tests, np.zeros(len(own.tests)))
        by_cache.setdefault((job.caches[0], job.dataset), {})[own.name] = blank
    rules, causes, any_figure = {}, [], False
    for (cache, dataset), sections in by_cache.items():
        metrics = summarise(list(sections.values()), cache.edition)
        rules[cache] = metrics.rule
        causes += [note.about(dataset) for note in metrics.notes]
        any_figure |= metrics.official_score is not None
    causes = list(dict.fromkeys(causes))
    if not any_figure:
        raise AsdpoolError(
            "a sweep needs normal and anomalous test clips to compare settings; "
            + some_of(causes, 2)
        )
    notes += causes
    return rules


def study_notes(study: Study, points: Sequence[Point]) -> list[Note]:
    notes = []
    for run in study.runs:
        best, name = run.points[study.best([run])], run.system.name
        for one in run.sections:
            where = f"{one.job.dataset}: {one.job.section.name}"
            notes += [
                n.about(f"{where}, under the best setting for {name}") for n in one.notes[best]
            ]
            if failures := [text for point in points if (text := one.failures[run.points[point]])]:
                text = f"{len(failures)} settings cannot be scored with {name} and have no figure"
                notes.append(Note(f"{where}: {text}: {failures[0]}", "failure"))
    if unchecked := [run.system.name for run in study.runs if not is_held_out([run])]:
        text = (
            f"no evaluation part is held out for {some_of(unchecked)}, so the best figures are "
            f"{SAME_DATA} and optimistic"
        )
        notes.append(Note(text, "selection"))
    return notes
