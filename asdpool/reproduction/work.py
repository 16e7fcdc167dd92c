"""Carrying out a plan: edition by edition, and then the tables from the stored scores."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from asdpool.common.errors import AsdpoolError, Note, warn
from asdpool.common.progress import Say
from asdpool.evaluation import Truth
from asdpool.extract.destination import Destination
from asdpool.extract.jobs import account_for_bad_clips
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.update import update_cache
from asdpool.reproduction import readings
from asdpool.reproduction.audio import drop_audio, fetch_audio, list_clips, plan_audio
from asdpool.reproduction.caches import PlannedCache, frame_files
from asdpool.reproduction.owned import MADE
from asdpool.reproduction.plan import Plan, output_folders
from asdpool.reproduction.probes import recordings
from asdpool.reproduction.results import Reproduction
from asdpool.reproduction.verdicts import PaperComparer
from asdpool.search.compute import score_grids
from asdpool.search.plan import check_labels, plan_systems
from asdpool.search.report.tables import Tables
from asdpool.search.results import SweepResults
from asdpool.search.scores import Results
from asdpool.search.selection import Selection
from asdpool.storage import DamagedCacheError, open_cache
from asdpool.storage.location import Address

if TYPE_CHECKING:
    from distributed import Client


class Runner:
    """Carries out a plan. After an interruption, the next plan resumes from what is on disk."""

    def __init__(self, plan: Plan, client: "Client | None", log: Say) -> None:
        self._plan, self._choices, self._client, self._log = plan, plan.choices, client, log

    def run(self) -> Reproduction:
        plan, years = self._plan, self._choices.archives
        drops_audio = "audio" in self._choices.drop
        for year in () if drops_audio else years:  # so that the network cannot fail days later
            self._fetch(year)
        for year, archives in years.items():
            if drops_audio:
                self._fetch(year)
            for name in self._choices.encoders:
                self._encode(name, [c for c in plan.caches_of(year) if c.encoder == name])
            if drops_audio:
                drop_audio(self._choices, archives, plan.made)
        return self._tabulate()

    def _fetch(self, year: int) -> None:
        for download in self._plan.downloads:
            if download.edition == year:
                fetch_audio(download, self._plan.made, self._log)

    def _encode(self, name: str, caches: Sequence[PlannedCache]) -> None:
        """Frames that are to be dropped are scored cache by cache, and others all at once."""
        choices, drops = self._choices, "frames" in self._choices.drop
        encoder = recordings(name, choices.encoders[name], choices.dtype)
        try:
            for batch in [[planned] for planned in caches] if drops else [caches]:
                for planned in batch:
                    if planned.needs_audio:
                        self._extract(encoder, planned)
                self._score(encoder, [planned for planned in batch if planned.step != "nothing"])
                for planned in batch:
                    if drops and planned.name in self._plan.made:
                        for file in frame_files(choices.folder / planned.name):
                            file.unlink()
        finally:
            encoder.release()

    def _extract(self, encoder: RecordingSource, planned: PlannedCache) -> None:
        path, frames = self._choices.folder / planned.name, self._plan.provenances[planned.encoder]
        listing = list_clips(self._choices, planned.source)
        clips = f"{len(listing.items):,} clips"
        self._log(f"Extracting {planned.source} with {planned.encoder}: {clips}")
        # On a cluster, each worker checks its weights against the cache.
        if self._client is None and encoder.provenance() != frames:
            raise AsdpoolError(
                f"the weights of {planned.encoder} have changed since the plan; put them back, or "
                "run the command again"
            )
        if not path.exists():
            self._plan.made.claim({planned.name: MADE})
        target = Destination(Address.of(path, None), frames)
        done = update_cache(encoder, target, listing, relist=None, client=self._client)
        account_for_bad_clips(done, self._choices.skip_bad)

    def _score(self, encoder: RecordingSource, batch: Sequence[PlannedCache]) -> None:
        """Damaged frames are extracted again, once."""
        if not batch:
            return
        what = batch[0].source if len(batch) == 1 else batch[0].source.year
        self._log(f"Scoring {what} with {batch[0].encoder}")
        try:
            self._sweep(batch)
        except DamagedCacheError:
            for planned in batch:
                with open_cache(self._choices.folder / planned.name) as cache:
                    is_damaged = any(damage.is_clip for damage in cache.verify())
                if is_damaged:
                    warn(Note(f"{cache.location} is damaged, and is being repaired", "data"))
                    download = plan_audio(self._choices, [planned.source])
                    fetch_audio(download, self._plan.made, self._log)
                    self._extract(encoder, planned)
            self._sweep(batch)

    def _sweep(self, batch: Sequence[PlannedCache]) -> tuple[Results, list[Note]]:
        """These caches' results and the notes on their data. Stored scores need no frames."""
        folder = self._choices.folder
        with ExitStack() as stack:
            caches = [stack.enter_context(open_cache(folder / planned.name)) for planned in batch]
            systems, notes = plan_systems(caches, Truth(), fuse=False)
            grids = list(map(self._choices.readings.grid, systems))
            return score_grids(grids, folder, self._client, None)[0], notes

    def _tabulate(self) -> Reproduction:
        choices, origins = self._choices, self._plan.origins
        self._log("Making the tables")
        folder, sweep_folder = output_folders(choices)
        results, notes = self._sweep(self._plan.caches)
        notes += check_labels([result.system for result in results])
        notes += [Note(o.text, "weights") for o in origins.values() if o and not o.is_official]
        warn(*notes)
        selection = Selection(readings.GRID, results)
        tables = Tables(selection, beside_paper=False)
        sweep_folder.write(SweepResults(tables, results, selection.grid, 0, notes).files())
        comparer = PaperComparer(selection, choices, origins)
        checks = list(map(comparer.check, choices.readings.claims))
        reproduction = Reproduction(choices, checks, list(comparer.reading_results(checks)), notes)
        folder.write(reproduction.files())
        return reproduction
