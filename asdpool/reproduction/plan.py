"""What is left of the study, and everything that would stop it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING

from asdpool.common.clips import group_by
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.progress import Say
from asdpool.encoders.origin import WeightsOrigin
from asdpool.fetch.plan import DownloadPlan
from asdpool.reproduction import probes
from asdpool.reproduction.audio import clips_on_disk, plan_audio
from asdpool.reproduction.caches import PlannedCache, machine_parts, survey_cache
from asdpool.reproduction.choices import Choices
from asdpool.storage import Provenance

if TYPE_CHECKING:
    from distributed import Client


class Plan:
    """The work that is left. An encoder that did not load has no provenance, nor cache names."""

    def __init__(self, choices: Choices, log: Say) -> None:
        self.choices, self.log = choices, log
        self.client: Client | None = None
        self.provenances: dict[str, Provenance] = {}
        self.origins: dict[str, WeightsOrigin | None] = {}
        self.speeds: dict[str, list[tuple[float, str]]] = {}  # each worker's, with its device
        self.caches: list[PlannedCache] = []
        self.downloads: list[DownloadPlan] = []
        self.problems: list[str] = []

    @contextmanager
    def collecting_problems(self) -> Iterator[None]:
        """An error in the block ends only the block, and is kept as a problem."""
        try:
            yield
        except (AsdpoolError, OSError) as error:
            self.problems += {str(error)}.difference(self.problems)

    def check_encoders(self) -> None:
        """Load the weights, and see that the device is there."""
        for name, options in self.choices.encoders.items():
            self.log(f"Loading {name}")
            with self.collecting_problems():
                probes.everywhere(self.client, probes.check_device, name, options.device)
            with self.collecting_problems():
                source = self.choices.recordings(name, device="cpu")  # whatever ails the device
                found = probes.everywhere(self.client, probes.identify, source, options.weights)
                if any(frames != found[0][0] for frames, _ in found):
                    raise AsdpoolError(f"the Dask workers' weights of {name} differ; match them")
                self.provenances[name], self.origins[name] = found[0]

    def survey(self) -> None:
        """Find what each cache needs, in the order of the work."""
        audio = cache(partial(clips_on_disk, self.choices))
        for archives, name in product(self.choices.archives.values(), self.choices.encoders):
            for source in machine_parts(archives):
                planned = PlannedCache(name, source, "")
                with self.collecting_problems():
                    if frames := self.provenances.get(name):
                        planned = survey_cache(self.choices, name, frames, source, audio)
                self.caches.append(planned)
        if lost := [planned.name for planned in self.caches if planned.step == "restore"]:
            cause = "the frames are gone, and no scores are stored for these readings"
            warn(Note(f"{some_of(lost, 1)} must be extracted again: {cause}", "disk"))

    def prepare_extraction(self) -> None:
        """Fetch the records and labels of the audio that is needed, and time its encoders."""
        busy = [planned for planned in self.caches if planned.needs_audio]
        needed = dict.fromkeys(planned.source for planned in busy)
        for sources in group_by(needed, lambda source: (source.year, source.part)).values():
            with self.collecting_problems():
                self.downloads.append(plan_audio(self.choices, sources))
                self.downloads[-1].check_labels("--part dev needs no labels")
        tasks = min(self.client.nthreads().values(), default=1) if self.client else 1
        for name in filter({planned.encoder for planned in busy}.__contains__, self.provenances):
            self.log(f"Timing {name}")
            with self.collecting_problems():
                options = self.choices.encoders[name]
                found = probes.everywhere(self.client, probes.measure, name, options, tasks)
                self.speeds[name] = found
