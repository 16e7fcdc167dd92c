"""What is left of the study, the disk and time that it will take, and all that would stop it."""

import asyncio
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from itertools import product
from operator import call
from pathlib import Path
from typing import TypeVar

from humanize import naturalsize

from asdpool.common.clips import group_by
from asdpool.common.cluster import Client, run_tasks
from asdpool.common.code import code_digest
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import free_bytes, nearest_existing
from asdpool.common.progress import Say
from asdpool.common.threads import MAX_THREADS, thread_count, use_threads
from asdpool.common.units import duration
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.check import check_encoder
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.weights import WeightsOrigin, weights_origin
from asdpool.extract.recordings import RecordingSource
from asdpool.fetch.catalogue import DcaseArchive
from asdpool.fetch.job import GROWTH, DownloadPlan
from asdpool.reproduction.caches import (
    MachinePart,
    PlannedCache,
    clips_on_disk,
    plan_audio,
    survey_cache,
)
from asdpool.reproduction.choices import Choices
from asdpool.storage import Provenance

R = TypeVar("R")
_AUDIO_BYTES = 32_000  # in a second: the paper's editions are mono, at 16 kHz and 16 bits
_KEPT_BYTES = 200  # of records and scores, for each second of sound and each encoder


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
        self._audio: dict[DcaseArchive, float] = {}  # bytes, which are exact once unpacked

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
        """Load the weights. The device is checked later, if there is anything to extract."""
        for name, options in self.choices.encoders.items():
            self.log(f"Loading {name}")
            with self.collecting_problems():
                source = self.choices.recordings(name, device="cpu")
                found = self._everywhere(identify, source, options.weights)
                if any(frames != found[0][0] for frames, _ in found):
                    raise AsdpoolError(f"the Dask workers' weights of {name} differ; match them")
                self.provenances[name], self.origins[name] = found[0]

    def survey(self) -> None:
        """Find what each cache needs, in the order of the work."""
        audio = cache(partial(clips_on_disk, self.choices))
        for archives, name in product(self.choices.archives.values(), self.choices.encoders):
            groups = group_by(archives, lambda a: (a.edition, a.part, a.machine))
            for key, group in sorted(groups.items()):
                planned = PlannedCache(name, source := MachinePart(*key, tuple(group)), "")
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
                self.downloads.append(download := plan_audio(self.choices, sources))
                folder = self.choices.audio(download.edition)
                for file in download.files:
                    held = {} if file in download.missing else folder.contents(file.archive)
                    self._audio[file.archive] = sum(held.values()) or GROWTH * file.size
                download.check_labels("--part dev needs no labels")
        tasks = min(self.client.nthreads().values(), default=1) if self.client else 1
        for name, options in self.choices.encoders.items():
            if name in self.provenances and any(planned.encoder == name for planned in busy):
                self.log(f"Timing {name}")
                with self.collecting_problems():
                    self.speeds[name] = self._everywhere(measure, name, options, tasks)

    def _left(self, planned: PlannedCache) -> tuple[float, float]:
        """The seconds of sound that are still to be encoded, and the bytes of their frames."""
        if not planned.needs_audio:
            return 0.0, 0.0
        if frames := self.provenances.get(planned.encoder):
            rate = frames.frame_bytes * (frames.frame_rate or 1.0)
        else:  # its weights did not load
            listed = BUILT_IN.get(planned.encoder, BUILT_IN["logmel"])
            rate = listed.bytes_per_hour / 3600 / (2 if self.choices.dtype == "float16" else 1)
        whole = sum(self._audio.get(a, 0.0) for a in planned.source.archives) / _AUDIO_BYTES
        seconds = max(0.0, whole - planned.held / rate)
        return seconds, seconds * rate

    def _peaks(self) -> dict[Path, float]:
        """The most that is added, by a folder on each disk, as links may lead to several.

        Of what is dropped, only the largest edition's audio and the largest cache count.
        """
        root, drop = self.choices.folder, self.choices.drop
        disks = {nearest_existing(root).stat().st_dev: root}
        sizes: dict[tuple[Path, str], dict[object, float]] = defaultdict(lambda: defaultdict(float))

        def add(place: Path, kind: str, batch: object, size: float) -> None:
            disk = disks.setdefault(nearest_existing(place).stat().st_dev, place)
            sizes[disk, kind][batch if kind in drop else 0] += size

        for download in self.downloads:
            add(download.folder, "audio", download.edition, download.disk_needed)
        for planned in self.caches:
            seconds, size = self._left(planned)
            is_ours = planned.name in self.choices.made or not planned.held
            add(root / "frames", "frames" if is_ours else "kept", planned, size)
            add(root, "kept", planned, seconds * _KEPT_BYTES)
        return {
            disk: sum(max(batches.values()) for key, batches in sizes.items() if key[0] == disk)
            for disk in disks.values()
        }

    def describe(self) -> Iterator[str]:
        """The licences, the extent, the time and the disk. What does not fit is then refused."""
        downloads = [download for download in self.downloads if download.missing]
        yield from dict.fromkeys(line for download in downloads for line in download.credits())
        done, choices = sum(planned.step == "nothing" for planned in self.caches), self.choices
        yield (
            f"Plan: DCASE {', '.join(map(str, choices.archives))} with "
            f"{', '.join(choices.encoders)}; {done} of {len(self.caches)} caches are scored already"
        )
        yield from (f"Weights of {name}: {o.text}" for name, o in self.origins.items() if o)
        if downloads:
            yield f"Download: {naturalsize(sum(download.missing_size for download in downloads))}"
        needed = {a for c in self.caches if c.needs_audio for a in c.source.archives}
        if not needed <= self._audio.keys():  # the archives' sizes could not be fetched
            return
        if not needed:
            yield "Time: nothing is left to extract"
        for name, speeds in self.speeds.items():
            sound = sum(self._left(cache)[0] for cache in self.caches if cache.encoder == name)
            rate, devices = sum(rate for rate, _ in speeds), Counter(device for _, device in speeds)
            yield (
                f"Time for {name}: about {duration(sound / rate)} to extract {duration(sound)} of "
                f"sound, measured on {', '.join(f'{n} x {kind}' for kind, n in devices.items())}"
            )
        for folder, peak in self._peaks().items():
            free = free_bytes(folder)
            text = f"about {naturalsize(peak)} more in {folder}, where {naturalsize(free)} are free"
            yield f"Disk: up to {text}"
            if peak > free:
                raise AsdpoolError(f"the study needs {text}; make room, narrow it, or see --drop")


def identify(source: RecordingSource, file: Path | None) -> tuple[Provenance, WeightsOrigin | None]:
    """Load an encoder, and tell its frames and where its weights are from."""
    try:
        return source.provenance(), weights_origin(source.encoder.info, file)
    finally:
        source.release()


def measure(name: str, options: EncoderOptions, tasks: int) -> tuple[float, str]:
    """Seconds of sound for each second, and the device, whose frames must be the CPU's."""
    with use_threads(min(tasks * thread_count(), MAX_THREADS)):
        found = check_encoder(name, options)
    found.verify()
    return found.speed, found.device


def check_cluster(client: Client, folder: Path) -> None:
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
