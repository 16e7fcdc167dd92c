"""Carrying out a plan. After an interruption, the next plan resumes from what is on disk."""

from collections.abc import Sequence
from contextlib import ExitStack

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.evaluation import Truth
from asdpool.extract.destination import Destination
from asdpool.extract.jobs import account_for_bad_clips
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.update import update_cache
from asdpool.reproduction import claims
from asdpool.reproduction.caches import (
    PlannedCache,
    drop_audio,
    fetch_audio,
    frame_files,
    list_clips,
    plan_audio,
)
from asdpool.reproduction.choices import MADE
from asdpool.reproduction.plan import Plan
from asdpool.reproduction.results import Reproduction, output_folders
from asdpool.reproduction.verdicts import PaperComparer
from asdpool.search.compute import score_grids
from asdpool.search.plan import check_labels, plan_systems
from asdpool.search.report.tables import Tables
from asdpool.search.results import SweepResults
from asdpool.search.scores import Results
from asdpool.search.selection import Selection
from asdpool.storage import DamagedCacheError, open_cache
from asdpool.storage.location import Address


def carry_out(plan: Plan) -> Reproduction:
    """Edition by edition, and then the tables from the stored scores."""
    choices, drops, waiting = plan.choices, "audio" in plan.choices.drop, list(plan.downloads)
    for year, archives in choices.archives.items():
        # Audio that is kept all comes first, so that the network cannot fail days later.
        while waiting and (waiting[0].edition == year or not drops):
            fetch_audio(choices, waiting.pop(0), plan.log)
        for name in choices.encoders:
            _encode(plan, [c for c in plan.caches if (c.source.year, c.encoder) == (year, name)])
        if drops:
            drop_audio(choices, archives)
    return _tabulate(plan)


def _encode(plan: Plan, caches: Sequence[PlannedCache]) -> None:
    """Frames that are to be dropped are scored cache by cache, and others all at once."""
    choices, drops = plan.choices, "frames" in plan.choices.drop
    encoder = choices.recordings(caches[0].encoder)
    try:
        for batch in [[planned] for planned in caches] if drops else [caches]:
            for planned in batch:
                if planned.needs_audio:
                    _extract(plan, encoder, planned)
            if unscored := [planned for planned in batch if planned.step != "nothing"]:
                _score(plan, encoder, unscored)
            if drops and batch[0].name in choices.made:
                for file in frame_files(choices.folder / batch[0].name):
                    file.unlink()
    finally:
        encoder.release()


def _extract(plan: Plan, encoder: RecordingSource, planned: PlannedCache) -> None:
    path, frames = plan.choices.folder / planned.name, plan.provenances[planned.encoder]
    listing = list_clips(plan.choices, planned.source)
    plan.log(f"Extracting {planned.source} with {planned.encoder}: {len(listing.items):,} clips")
    # On a cluster, each worker checks its weights against the cache.
    if plan.client is None and encoder.provenance() != frames:
        raise AsdpoolError(f"{planned.encoder}'s weights have changed since the plan; start again")
    if not path.exists():
        plan.choices.made.claim({planned.name: MADE})
    target = Destination(Address.of(path, None), frames)
    done = update_cache(encoder, target, listing, relist=None, client=plan.client)
    account_for_bad_clips(done, plan.choices.skip_bad)


def _score(plan: Plan, encoder: RecordingSource, batch: Sequence[PlannedCache]) -> None:
    """Damaged frames are extracted again, once."""
    plan.log(f"Scoring {len(batch)} cache(s) of {batch[0].source.year} with {batch[0].encoder}")
    try:
        _sweep(plan, batch)
    except DamagedCacheError:
        for planned in batch:
            with open_cache(plan.choices.folder / planned.name) as cache:
                is_damaged = any(damage.is_clip for damage in cache.verify())
            if is_damaged:
                warn(Note(f"{cache.location} is damaged, and is being repaired", "data"))
                fetch_audio(plan.choices, plan_audio(plan.choices, [planned.source]), plan.log)
                _extract(plan, encoder, planned)
        _sweep(plan, batch)


def _sweep(plan: Plan, batch: Sequence[PlannedCache]) -> tuple[Results, list[Note]]:
    """These caches' results and the notes on their data. Stored scores need no frames."""
    folder = plan.choices.folder
    with ExitStack() as stack:
        caches = [stack.enter_context(open_cache(folder / planned.name)) for planned in batch]
        systems, notes = plan_systems(caches, Truth(), fuse=False, find_leaks=False)
        grids = list(map(plan.choices.readings.grid, systems))
        return score_grids(grids, folder, plan.client, None)[0], notes


def _tabulate(plan: Plan) -> Reproduction:
    plan.log("Making the tables")
    folder, sweep_folder = output_folders(plan.choices.folder)
    results, notes = _sweep(plan, plan.caches)
    notes += check_labels([result.system for result in results])
    notes += [Note(o.text, "weights") for o in plan.origins.values() if o and not o.is_official]
    warn(*notes)
    selection = Selection(claims.GRID, results)
    tables = Tables(selection, beside_paper=False)
    sweep_folder.write(SweepResults(tables, results, selection.grid, 0, notes).files())
    reproduction = Reproduction(PaperComparer(selection, plan.choices, plan.origins), notes)
    folder.write(reproduction.files())
    return reproduction
