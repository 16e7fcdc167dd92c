"""What is left of the study, and everything that would stop it."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from itertools import product
from operator import call
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from asdpool.common.clips import group_by
from asdpool.common.cluster import run_tasks
from asdpool.common.code import code_digest
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import nearest_existing
from asdpool.common.progress import Say
from asdpool.common.threads import MAX_THREADS, thread_count, use_threads
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.check import check_encoder
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.weights import WeightsOrigin, weights_origin
from asdpool.extract.recordings import RecordingSource
from asdpool.fetch.plan import DownloadPlan
from asdpool.reproduction.caches import (
    PlannedCache,
    clips_on_disk,
    machine_parts,
    plan_audio,
    survey_cache,
)
from asdpool.reproduction.choices import Choices
from asdpool.storage import Provenance

if TYPE_CHECKING:
    from distributed import Client

R = TypeVar("R")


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

    def _everywhere(self, probe: Callable[..., R], *arguments: object) -> list[R]:
        """A probe's result on each worker, or here without a cluster."""
        task = partial(probe, *arguments)
        if self.client is None:
            return [task()]
        # On a thread, so that a worker still answers its scheduler. Without one, a task waits.
        found = list(self.client.run(asyncio.to_thread, task).values())
        return found or [result for _, result in run_tasks(self.client, call, [task])]

    def check_encoders(self) -> None:
        """Load the weights, and see that the device is there."""
        for name, options in self.choices.encoders.items():
            self.log(f"Loading {name}")
            with self.collecting_problems():
                self._everywhere(check_device, name, options.device)
            with self.collecting_problems():
                source = self.choices.recordings(name, device="cpu")  # whatever ails the device
                found = self._everywhere(identify, source, options.weights)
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
                self.speeds[name] = self._everywhere(
                    measure, name, self.choices.encoders[name], tasks
                )


def identify(source: RecordingSource, file: Path | None) -> tuple[Provenance, WeightsOrigin | None]:
    """Load an encoder, and tell its frames and where its weights are from."""
    try:
        return source.provenance(), weights_origin(source.encoder.info, file)
    finally:
        source.release()


def check_device(name: str, device: str) -> None:
    """Refuse a device that is not there. This needs no weights."""
    if name in BUILT_IN and BUILT_IN[name].weights:
        with suppress(ImportError):  # loading the weights says what to install
            from asdpool.encoders.networks.runtime import choose_device

            choose_device(device)


def measure(name: str, options: EncoderOptions, tasks: int) -> tuple[float, str]:
    """Seconds of sound for each second, and the device, whose frames must be the CPU's."""
    with use_threads(min(tasks * thread_count(), MAX_THREADS)):
        found = check_encoder(name, options)
    found.verify()
    return found.speed, found.device


def check_cluster(client: "Client", folder: Path) -> None:
    """Wait for a worker, and see that each has this asdpool and can write where `folder` lies."""
    list(run_tasks(client, bool, [True]))  # only a task makes an adaptive cluster start a worker
    with tempfile.TemporaryDirectory(prefix=".asdpool-", dir=nearest_existing(folder)) as mark:
        answers = client.run(_describe_worker, mark, on_error="return")
    if unfit := [name for name, found in answers.items() if found != (code_digest("."), True)]:
        raise AsdpoolError(
            f"the Dask worker {some_of(unfit)} lacks this version of asdpool, or cannot write to "
            f"{folder}; install it there, and put --to on storage that all share under one name"
        )


def _describe_worker(mark: str) -> tuple[str, bool]:
    return code_digest("."), os.access(mark, os.W_OK)
