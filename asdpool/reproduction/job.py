"""The library's `reproduce`. After an interruption, it resumes from what is on disk."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Literal

from asdpool.common.cluster import Client, connect
from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.files import StrPath, system_lock
from asdpool.common.outputs import OutputFolder
from asdpool.common.progress import Say, silent
from asdpool.encoders.options import EncoderOptions
from asdpool.evaluation import Truth
from asdpool.extract.destination import Destination
from asdpool.extract.jobs import account_for_bad_clips
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.update import update_cache
from asdpool.fetch.catalogue import select_archives, split_words
from asdpool.reproduction import choices as choose
from asdpool.reproduction import claims
from asdpool.reproduction.caches import (
    PlannedCache,
    drop_audio,
    entry_of,
    fetch_audio,
    frame_files,
    list_clips,
    plan_audio,
)
from asdpool.reproduction.claims import Readings
from asdpool.reproduction.plan import Plan, check_cluster
from asdpool.reproduction.results import Reproduction, output_folders
from asdpool.search.dispatch import score_grids
from asdpool.search.plan import check_labels, plan_systems
from asdpool.search.report.tables import Tables
from asdpool.search.results import SweepResults
from asdpool.search.scores import Results
from asdpool.search.selection import Selection
from asdpool.storage import DamagedCacheError, open_cache
from asdpool.storage.location import Address


def reproduce(
    to: StrPath,
    *,
    editions: int | Iterable[int] = (),
    encoders: choose.Words = (),
    parts: choose.Words = (),
    machines: choose.Words = (),
    weights: choose.Weights = (),
    device: str = EncoderOptions.device,
    precision: str = EncoderOptions.precision,
    dtype: Literal["float32", "float16"] = "float32",
    alpha: str | float | None = None,
    bands: str | None = None,
    band_weights: str | bool | None = None,
    preprocessing: str | None = None,
    drop: choose.Words = (),
    mirror: StrPath | None = None,
    skip_bad: bool = False,
    plan_only: bool = False,
    client: Client | str | None = None,
    say: Say = silent,
    log: Say = silent,
) -> Reproduction | None:
    """Do the paper's study in the folder `to`, and compare its figures with the published ones.

    Returns a row for each published figure. Whatever an earlier call has done there is kept, and
    nothing long starts before all is checked.

    Parameters
    ----------
    editions, encoders, parts, machines
        Only these. By default all of the paper's five editions, with its four encoders.
    weights
        Files by encoder: a mapping, or texts ``"NAME=PATH"``. A bare path is the only encoder's,
        or else that of BEATs.
    device, precision, dtype, skip_bad
        As for `extract_frames`.
    alpha, bands, band_weights, preprocessing
        Other readings of the paper. The pre-processing applies to EAT alone.
    drop
        ``"frames"``, ``"audio"`` or both: delete them once they are scored, if this made them.
    mirror
        As for `download`.
    plan_only
        Stop after the plan and the checks, and return None.
    client
        A Dask client, or its scheduler's address. The workers must see `to` and the weights.
    say, log
        Get the lines of the plan and the verdict, and those on progress: try `print`.
    """
    choices = choose.Choices(
        folder=choose.choose_folder(to),
        archives=choose.choose_archives(editions, machines, parts),
        encoders=choose.choose_encoders(encoders, weights, device, precision),
        dtype=dtype,
        readings=Readings(
            alpha=alpha, bands=bands, band_weights=band_weights, preprocessing=preprocessing
        ),
        drop={word.casefold() for word in split_words(drop)},
        mirror=mirror,
        skip_bad=skip_bad,
    )
    with ExitStack() as stack:
        plan = Plan(choices, log)
        with plan.collecting_problems():
            output_folders(choices.folder)
            OutputFolder(choices.folder / "frames", "reproduce")  # it may be a link to a lost disk
        if not plan_only and not plan.problems:
            _take_over(choices, stack)
        with plan.collecting_problems():
            workers = stack.enter_context(connect(client)) if isinstance(client, str) else client
            if workers is not None:
                log("Waiting for a Dask worker")
                check_cluster(workers, choices.folder)
            plan.client = workers
            plan.check_encoders()
        plan.survey()
        plan.prepare_extraction()
        with plan.collecting_problems():
            for line in plan.describe():
                say(line)
        if len(problems := plan.problems) > 1:
            warn(*(Note(problem, "obstacle") for problem in problems))
            raise AsdpoolError(f"not started, because of the {len(problems)} problems above")
        if problems:
            raise AsdpoolError(problems[0])
        if plan_only:
            say("All checks have passed.")
            return None
        result = _carry_out(plan)
    say(f"Report: {choices.folder / 'report.html'}")
    for line in result.lines():
        say(line)
    return result


def _take_over(choices: choose.Choices, stack: ExitStack) -> None:
    """Lock the folder, as one run could drop what another reads, and finish a killed run's drop."""
    choices.folder.mkdir(parents=True, exist_ok=True)
    with suppress(OSError, NotImplementedError):  # some file systems have no locks
        try:
            stack.enter_context(system_lock(choices.folder / ".asdpool-reproduce.lock", timeout=0))
        except TimeoutError:
            raise AsdpoolError(f"{choices.folder}: another reproduce is at work; wait") from None
    archives = (archive for year in choices.archives for archive in select_archives(year))
    records = choices.made.records
    drop_audio(choices, [a for a in archives if records.get(entry_of(a)) == choose.DROPPING])


def _carry_out(plan: Plan) -> Reproduction:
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
        plan.choices.made.claim({planned.name: choose.MADE})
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
    reproduction = Reproduction(selection, plan, notes)
    folder.write(reproduction.files())
    return reproduction
