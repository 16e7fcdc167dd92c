"""What is left of the study, what it will take, and everything that would stop it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.outputs import OutputFolder
from asdpool.common.owned import OwnedFiles
from asdpool.common.progress import Say
from asdpool.encoders.origin import WeightsOrigin
from asdpool.fetch.plan import DownloadPlan
from asdpool.reproduction import probes
from asdpool.reproduction.audio import plan_audio
from asdpool.reproduction.choices import StudyChoices
from asdpool.reproduction.pieces import StudyPiece, frames_folder, portions_of, survey_piece
from asdpool.storage import Provenance
from asdpool.storage.reader import peek

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class StudyPlan:
    """An encoder that could not be loaded has pieces without names, and no provenance."""

    choices: StudyChoices
    made: OwnedFiles[str]
    provenances: dict[str, Provenance] = field(default_factory=dict)
    origins: dict[str, WeightsOrigin | None] = field(default_factory=dict)
    speeds: dict[str, probes.Speed] = field(default_factory=dict)
    pieces: list[StudyPiece] = field(default_factory=list)
    downloads: list[DownloadPlan] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def noting(self) -> Iterator[None]:
        """An error in the block ends only the block, and is kept as a problem."""
        try:
            yield
        except (AsdpoolError, OSError) as error:
            if str(error) not in self.problems:
                self.problems.append(str(error))

    def refuse_problems(self) -> None:
        if len(self.problems) > 1:
            warn(*(Note(problem, "obstacle") for problem in self.problems))
            raise AsdpoolError(
                f"the study has not started, because of the {len(self.problems)} problems that "
                "the warnings name; mend them and run the command again"
            )
        if self.problems:
            raise AsdpoolError(self.problems[0])

    def pieces_of(self, year: int) -> list[StudyPiece]:
        return [piece for piece in self.pieces if piece.portion.year == year]


def output_folders(choices: StudyChoices) -> tuple[OutputFolder, OutputFolder]:
    """The comparison's and the sweep's. A file of somebody else's in either is refused."""

    def tables(*names: str) -> list[str]:
        return [f"tables/{name}.{kind}" for name in names for kind in ("csv", "md", "tex")]

    numbered = [f"table{number}" for number in range(1, 8)]
    ours = ["report.html", *tables(*numbered[:5], "readings")]
    swept = ["report.html", "results.csv", "best.json", "figure1.svg", "figure1.csv"]
    return (
        OutputFolder(choices.folder, "reproduce", ours),
        OutputFolder(choices.folder / "sweep", "sweep", swept + tables(*numbered)),
    )


def check_encoders(plan: StudyPlan, client: "Client | None", log: Say) -> None:
    """Load the weights, and see that the device is there."""
    choices = plan.choices
    for name, options in choices.encoders.items():
        log(f"Loading {name}")
        with plan.noting():
            made, origin = probes.identify(name, options, choices.dtype, client)
            plan.provenances[name], plan.origins[name] = made, origin
            if origin and origin.is_official is False:
                warn(Note(origin.text, "weights"))
            _note_other_frames(choices.folder, made)
        if name not in plan.provenances:
            with plan.noting():
                probes.check_device(name, options, client)


def survey(plan: StudyPlan) -> None:
    """Find what each piece needs, in the order of the work."""
    choices = plan.choices
    for archives in choices.archives.values():
        for name in choices.encoders:
            for portion in portions_of(archives):
                piece = StudyPiece(name, portion, "")
                with plan.noting():
                    if made := plan.provenances.get(name):
                        piece = survey_piece(choices, name, made, portion)
                plan.pieces.append(piece)
    if lost := [piece.name for piece in plan.pieces if piece.step == "restore"]:
        text = (
            f"{some_of(lost, 1)} must be extracted again: the frames are gone, and no scores are "
            "stored for these readings and this version of the scoring"
        )
        warn(Note(text, "disk"))


def time_encoders(plan: StudyPlan, client: "Client | None", log: Say) -> None:
    """Try on its device each encoder that has anything to extract."""
    busy = {piece.encoder for piece in plan.pieces if piece.needs_audio}
    for name in filter(busy.__contains__, plan.provenances):
        log(f"Timing {name}")
        with plan.noting():
            plan.speeds[name] = probes.measure(name, plan.choices.encoders[name], client)


def plan_downloads(plan: StudyPlan) -> None:
    """Fetch the records and the labels of the audio that is needed."""
    for year in plan.choices.archives:
        needed = dict.fromkeys(one.portion for one in plan.pieces_of(year) if one.needs_audio)
        for part in sorted({portion.part for portion in needed}):
            with plan.noting():
                download = plan_audio(plan.choices, [one for one in needed if one.part == part])
                plan.downloads.append(download)
                download.check_labels("--part dev needs no labels")


def _note_other_frames(folder: Path, made: Provenance) -> None:
    """A forgotten option must not start days of extraction in silence."""
    if os.path.exists(own := folder / frames_folder(made)):
        return
    for other in sorted(own.parent.glob(f"{own.name[:-8]}{'?' * 8}")):
        for cache in sorted(other.glob("*.zarr"))[:1]:
            try:
                difference = peek(cache)[0].differences(made)[0]
            except (AsdpoolError, IndexError):
                continue
            text = f"is of other weights or settings, and is left as it is: its {difference}"
            warn(Note(f"{other} {text}", "disk"))
