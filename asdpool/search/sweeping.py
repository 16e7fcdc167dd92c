"""The library's `sweep`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from asdpool.common.cluster import Client
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import Layers
from asdpool.common.memory import parse_size
from asdpool.encoders.views import encoder_key
from asdpool.evaluation import load_truth
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.presets import EncoderKey, check_members, choose_settings, ignored_settings
from asdpool.pipeline.settings import FIELDS, parse_members
from asdpool.search.dispatch import score_grids
from asdpool.search.grid import combine_axes, members_of, parse_baseline, read_axes
from asdpool.search.plan import are_all_views, assign_parts, check_labels, plan_systems
from asdpool.search.report.figures import cost_figure
from asdpool.search.report.tables import Tables
from asdpool.search.results import SweepResults, sweep_folder
from asdpool.search.scores import plan_rows
from asdpool.search.selection import Selection
from asdpool.storage import Cache
from asdpool.storage.choosing import CacheLike, CacheSet

MAX_RESULTS = 5_000_000  # settings times sections


def sweep(
    caches: CacheLike | Sequence[CacheLike],
    *,
    out: StrPath | None = None,
    grid: StrPath | None = None,
    preset: StrPath | Sequence[StrPath] | None = None,
    baseline: StrPath = "mean",
    select_on: StrPath | Sequence[StrPath] = (),
    truth: StrPath | Sequence[StrPath] = (),
    fuse: bool = False,
    any_channel: bool = False,
    cost: bool = False,
    memory: int | str | None = None,
    client: Client | None = None,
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
        Gives the fields that are no axis. Several are an axis, and then keep their own poolings
        unless `pool` is given; there, ``"preset"`` stands for those.
    baseline
        The pooling or the preset that differences refer to.
    select_on
        The caches, data sets or machines that choose the settings. All else is held out.
    truth
        The evaluators' ground truth, each as ``"[YEAR=]DIR"``.
    fuse
        Also score all the encoders fused, as one more system. Members that name different
        encoders or layers imply it.
    any_channel
        Use a ``best.json`` that was chosen on another channel.
    cost
        Also time each pooling, and show its score against that in the report.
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
    values = read_axes(grid, axes | {"preset": preset})
    presets = (
        values["preset"] if len(values.get("preset", ())) > 1 else values.pop("preset", ["auto"])
    )
    points = combine_axes(values)
    default = choose_settings(presets[0], {"any_channel": any_channel})
    against = parse_baseline(baseline)
    # Settings are chosen with all the references: a lucky draw must not pass for a good setting.
    undrawn = list(dict.fromkeys(point.undrawn for point in points))
    limit = None if memory is None else parse_size(memory)
    folder = None if out is None else sweep_folder(out)
    labels = load_truth(truth)
    with CacheSet(caches) as named:
        opened = named.choose(values.get("layer"), partial(_named_layers, values))
        systems, notes = plan_systems(opened, labels, fuse=_needs_fusing(opened, values) or fuse)
        notes += check_labels(systems)
        if None not in values.get("far_weight", [None]):  # no channel is scored alone
            systems = systems[-1:]
        assign_parts(systems, select_on)
        if (size := len(points) * sum(len(system.jobs) for system in systems)) > MAX_RESULTS:
            raise AsdpoolError(
                f"the sweep would have {size} rows, and the limit is {MAX_RESULTS}; narrow the grid"
            )
        grids = [plan_rows(s, undrawn, points, default, against, any_channel) for s in systems]
        for planned in grids:  # not on the baselines, which come after the rows that were asked for
            poolers = {p for recipe in planned.recipes[: len(undrawn)] for p in recipe.poolers}
            for sources in dict.fromkeys(job.caches for job in planned.system.jobs):
                notes += [note for note in pooling_notes(sources, poolers) if note not in notes]
        asked = [g.settings[g.rows[point]] for g in grids for point in points]
        notes += ignored_settings([name for name in values if name in FIELDS], asked)
        warn(*notes)
        results, computed = score_grids(grids, folder.path if folder else None, client, limit)
        selection = Selection(undrawn, [r for r in results if r.scored], baseline=against)
        tables = Tables(selection.with_best_layers(is_axis="layer" in values))
        timed = cost_figure(tables.chosen) if cost else None
        rows = SweepResults(tables, results, points, computed, notes, timed)
        warn(*rows.notes[len(notes) :])
        if folder:
            folder.write(rows.files())
    return rows


def _named_layers(axes: Mapping[str, list[Any]], encoder: str) -> Layers:
    """The layers that the members of every ensemble name, or else all."""
    members = [m for m in members_of(axes) if EncoderKey(encoder, m.get("layer")).is_chosen_by(m)]
    are_named = members and all("layer" in member for member in members)
    return tuple(member["layer"] for member in members) if are_named else "all"


def _needs_fusing(caches: Sequence[Cache], axes: Mapping[str, list[Any]]) -> bool:
    """An encoder's views, and members that take different frames, meet only in the fused system."""
    provenances = [cache.provenance for cache in caches]
    keys, needed = list(map(encoder_key, provenances)), are_all_views(provenances)
    needed |= axes.get("far_weight", [None]) != [None]
    for members in axes.get("members", ()):
        check_members(members, keys)
        taken = {tuple(key.is_chosen_by(m) for key in keys) for m in parse_members(members)}
        needed |= len(taken) > 1
    return needed
