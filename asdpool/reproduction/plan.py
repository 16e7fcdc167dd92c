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
from asdpool.report.tables import table_names
from asdpool.reproduction import probes
from asdpool.reproduction.audio import plan_audio
from asdpool.reproduction.caches import PlannedCache, frames_folder, machine_parts, survey_cache
from asdpool.reproduction.choices import Choices
from asdpool.search.results import sweep_folder
from asdpool.storage import Provenance
from asdpool.storage.reader import peek

if TYPE_CHECKING:
    from distributed import Client


@dataclass
class Plan:
    """The work that is left. An encoder that did not load has no provenance, nor cache names."""

    choices: Choices
    made: OwnedFiles[str]
    provenances: dict[str, Provenance] = field(default_factory=dict)
    origins: dict[str, WeightsOrigin | None] = field(default_factory=dict)
    speeds: dict[str, probes.Speed] = field(default_factory=dict)
    caches: list[PlannedCache] = field(default_factory=list)
    downloads: list[DownloadPlan] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    @contextmanager
    def collecting_problems(self) -> Iterator[None]:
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

    def caches_of(self, year: int) -> list[PlannedCache]:
        return [planned for planned in self.caches if planned.source.year == year]


def output_folders(choices: Choices) -> tuple[OutputFolder, OutputFolder]:
    """The comparison's and the sweep's. A file of somebody else's in either is refused."""
    tables = table_names([*(f"table{number}" for number in range(1, 6)), "readings"])
    comparison = OutputFolder(choices.folder, "reproduce", ["report.html", *tables])
    return comparison, sweep_folder(choices.folder / "sweep", "figure1.svg", "figure1.csv")


def check_encoders(plan: Plan, client: "Client | None", log: Say) -> None:
    """Load the weights, and see that the device is there."""
    choices = plan.choices
    for name, options in choices.encoders.items():
        log(f"Loading {name}")
        with plan.collecting_problems():
            frames, origin = probes.identify(name, options, choices.dtype, client)
            plan.provenances[name], plan.origins[name] = frames, origin
            if origin and origin.is_official is False:
                warn(Note(origin.text, "weights"))
            _note_other_frames(choices.folder, frames)
        if name not in plan.provenances:
            with plan.collecting_problems():
                probes.check_device(name, options, client)


def survey(plan: Plan) -> None:
    """Find what each cache needs, in the order of the work."""
    choices = plan.choices
    for archives in choices.archives.values():
        for name in choices.encoders:
            for source in machine_parts(archives):
                planned = PlannedCache(name, source, "")
                with plan.collecting_problems():
                    if frames := plan.provenances.get(name):
                        planned = survey_cache(choices, name, frames, source)
                plan.caches.append(planned)
    if lost := [planned.name for planned in plan.caches if planned.step == "restore"]:
        text = (
            f"{some_of(lost, 1)} must be extracted again: the frames are gone, and no scores are "
            "stored for these readings and this version of the scoring"
        )
        warn(Note(text, "disk"))


def time_encoders(plan: Plan, client: "Client | None", log: Say) -> None:
    """Try on its device each encoder that has anything to extract."""
    busy = {planned.encoder for planned in plan.caches if planned.needs_audio}
    for name in filter(busy.__contains__, plan.provenances):
        log(f"Timing {name}")
        with plan.collecting_problems():
            plan.speeds[name] = probes.measure(name, plan.choices.encoders[name], client)


def plan_downloads(plan: Plan) -> None:
    """Fetch the records and the labels of the audio that is needed."""
    for year in plan.choices.archives:
        needed = dict.fromkeys(p.source for p in plan.caches_of(year) if p.needs_audio)
        for part in sorted({source.part for source in needed}):
            with plan.collecting_problems():
                download = plan_audio(plan.choices, [p for p in needed if p.part == part])
                plan.downloads.append(download)
                download.check_labels("--part dev needs no labels")


def _note_other_frames(folder: Path, frames: Provenance) -> None:
    """Name the encoder's frames under other settings: an option may have been forgotten."""
    if os.path.exists(wanted := folder / frames_folder(frames)):
        return
    for other in sorted(wanted.parent.glob(f"{wanted.name[:-8]}{'?' * 8}")):
        for cache in sorted(other.glob("*.zarr"))[:1]:
            try:
                difference = peek(cache)[0].differences(frames)[0]
            except (AsdpoolError, IndexError):
                continue
            text = f"is of other weights or settings, and is left as it is: its {difference}"
            warn(Note(f"{other} {text}", "disk"))
