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
from asdpool.reproduction.audio import drop_audio, fetch_audio, list_portion, plan_audio
from asdpool.reproduction.owned import MADE
from asdpool.reproduction.pieces import StudyPiece, frame_files, score_pieces
from asdpool.reproduction.plan import StudyPlan, output_folders
from asdpool.reproduction.probes import recordings
from asdpool.reproduction.readings import GRID
from asdpool.reproduction.results import Reproduction
from asdpool.reproduction.verdicts import Referee
from asdpool.search.dispatch import collect_scores
from asdpool.search.outputs import SweepResults
from asdpool.search.plan import plan_systems
from asdpool.search.study import Study
from asdpool.search.sweeping import check_labels, study_notes
from asdpool.storage import DamagedCacheError, open_cache
from asdpool.storage.location import Address

if TYPE_CHECKING:
    from distributed import Client


class StudyWork:
    """Each step leaves on the disk what the next plan needs to go on from there."""

    def __init__(self, plan: StudyPlan, client: "Client | None", log: Say) -> None:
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
                self._encode(name, [one for one in plan.pieces_of(year) if one.encoder == name])
            if drops_audio:
                drop_audio(self._choices, archives, plan.made)
        return self._tabulate()

    def _fetch(self, year: int) -> None:
        for download in self._plan.downloads:
            if download.edition == year:
                fetch_audio(download, self._plan.made, self._log)

    def _encode(self, name: str, pieces: Sequence[StudyPiece]) -> None:
        """Frames that are to be dropped are scored piece by piece, and others all at once."""
        choices, drops = self._choices, "frames" in self._choices.drop
        source = recordings(name, choices.encoders[name], choices.dtype)
        try:
            for batch in [[piece] for piece in pieces] if drops else [pieces]:
                for piece in batch:
                    if piece.needs_audio:
                        self._extract(source, piece)
                self._score(source, [piece for piece in batch if piece.step != "nothing"])
                for piece in batch:
                    if drops and piece.name in self._plan.made:
                        for file in frame_files(choices.folder / piece.name):
                            file.unlink()
        finally:
            source.release()

    def _extract(self, source: RecordingSource, piece: StudyPiece) -> None:
        path, made = self._choices.folder / piece.name, self._plan.provenances[piece.encoder]
        listing = list_portion(self._choices, piece.portion)
        self._log(f"Extracting {piece.portion} with {piece.encoder}: {len(listing.items):,} clips")
        # A worker holds its own against the cache's.
        if self._client is None and source.provenance() != made:
            raise AsdpoolError(
                f"the weights of {piece.encoder} have changed since the plan; put them back, or "
                "run the command again"
            )
        if not path.exists():
            self._plan.made.claim({piece.name: MADE})
        target = Destination(Address.of(path, None), made)
        done = update_cache(source, target, listing, relist=None, client=self._client)
        account_for_bad_clips(done, self._choices.skip_bad)

    def _score(self, source: RecordingSource, pieces: Sequence[StudyPiece]) -> None:
        """Damaged frames are extracted again, once."""
        if not pieces:
            return
        what = pieces[0].portion if len(pieces) == 1 else pieces[0].portion.year
        self._log(f"Scoring {what} with {pieces[0].encoder}")
        try:
            score_pieces(self._choices, pieces, self._client)
        except DamagedCacheError:
            for piece in pieces:
                with open_cache(self._choices.folder / piece.name) as cache:
                    is_damaged = any(one.is_clip for one in cache.verify())
                if is_damaged:
                    warn(Note(f"{cache.location} is damaged, and is being repaired", "data"))
                    download = plan_audio(self._choices, [piece.portion])
                    fetch_audio(download, self._plan.made, self._log)
                    self._extract(source, piece)
            score_pieces(self._choices, pieces, self._client)

    def _tabulate(self) -> Reproduction:
        choices, plan = self._choices, self._plan
        self._log("Making the tables")
        ours, sweeps = output_folders(choices)
        with ExitStack() as stack:
            caches = [stack.enter_context(open_cache(choices.folder / p.name)) for p in plan.pieces]
            systems, notes = plan_systems(caches, Truth(), fuse=False)
            rules = check_labels(systems, notes)
            trials = list(map(choices.readings.trial, systems))
            work = [one for trial in trials for one in trial.work]
            done, _ = collect_scores(work, out=choices.folder, memory=None, client=self._client)
            scores = iter(done)
            runs = [trial.run(rules, scores) for trial in trials]
            study = Study(GRID, runs, beside_paper=False)
            doubted = (one for one in plan.origins.values() if one and not one.is_official)
            notes += [Note(one.text, "weights") for one in doubted]
            warn(*notes)
            # These are about our own choice of settings, which only the sweep's report shows.
            later = study_notes(study, GRID)
            sweeps.write(SweepResults(study, runs, GRID, 0, notes + later).files())
            referee = Referee(study, choices, plan.origins)
            answers = list(map(referee.answer, choices.readings.claims))
            result = Reproduction(choices, answers, list(referee.attempts(answers)), notes)
        ours.write(result.files())
        return result
