"""Whole extractions, from WAV files to a committed cache, against the host's and device's rates."""

import os
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from timeit import timeit
from types import SimpleNamespace
from typing import Any

import soundfile
import torch

from asdpool.bench.extraction import ENCODERS, standin_encoder
from asdpool.bench.measure import Row
from asdpool.bench.workload import BEATS, Workload, noise, section_names
from asdpool.common.threads import thread_map, use_threads
from asdpool.encoders.networks.network import Network
from asdpool.encoders.networks.runtime import allow_tf32
from asdpool.encoders.networks.streams import Streams
from asdpool.encoders.options import EncoderOptions
from asdpool.extract.destination import Destination
from asdpool.extract.jobs import list_files
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.tasks import WRITERS
from asdpool.extract.update import update_cache
from asdpool.storage import PART_BYTES
from asdpool.storage.location import Address

_RATE, _SECONDS, _DEVICE_SECONDS = 16_000, 10, 0.002


class StandInDevice(Network):
    """Takes CUDA's path, and gives fixed frames after so many seconds a clip in the background."""

    def __init__(self, seconds: float, bands: int = BEATS[1]) -> None:
        super().__init__("stand-in", EncoderOptions(device="cpu"), _RATE, 2560)
        self._seconds, self._busy_until, self.parallel_calls = seconds, 0.0, False
        shape = (self.batch_size(_SECONDS * _RATE), BEATS[0], bands, BEATS[2])
        self._frames = torch.from_numpy(noise(shape))
        cuda = SimpleNamespace(**vars(torch.cpu) | {"device": nullcontext, "Event": self._event})
        self.streams = Streams(self.runtime.device, cuda, lambda tensor, stream: None)
        self.describe(bands, BEATS[2], [])

    def _event(self, blocking: bool) -> SimpleNamespace:
        def synchronize(end: float = self._busy_until) -> None:
            time.sleep(max(0.0, end - time.perf_counter()))

        return SimpleNamespace(record=lambda stream: None, synchronize=synchronize)

    def forward(self, waves: torch.Tensor) -> torch.Tensor:
        self._busy_until = max(self._busy_until, time.perf_counter()) + len(waves) * self._seconds
        return self._frames[: len(waves)]


def _extract(data: Path, encoder: Network, cache: Path) -> None:
    source = RecordingSource(lambda: encoder, "0", "float32")
    target = Destination(Address.of(cache, None), source.provenance())
    update_cache(source, target, list_files(data, [".wav"], None), relist=None)
    source.release()


def _write(frames: Any, clips: int, writers: int, folder: Path) -> None:
    def write_part(start: int) -> None:
        with (folder / str(start)).open("wb") as file:
            file.writelines([frames.data] * min(step, clips - start))
            file.flush()
            os.fsync(file.fileno())

    step = PART_BYTES // frames.nbytes
    with use_threads(writers):
        thread_map(write_part, range(0, clips, step))


def _race(workload: Workload, jobs: Mapping[str, Callable[[Path], object]]) -> dict[str, float]:
    """Each job's best time in an empty folder. They take turns."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for name in [*jobs] * workload.size(3, 1):
        with tempfile.TemporaryDirectory(dir=workload.scratch) as folder:
            times[name].append(timeit(partial(jobs[name], Path(folder)), number=1))
    return {name: min(taken) for name, taken in times.items()}


def _device_seconds(encoder: Any) -> float:
    """The time for a clip, where batches already lie on the device and follow each other."""
    samples, rounds = _SECONDS * encoder.sample_rate, 8
    waves = encoder.runtime.table(noise((encoder.batch_size(samples), samples)))

    def run() -> None:
        [encoder.forward(waves).sum() for _ in range(rounds)][-1].item()  # which waits

    with allow_tf32(encoder.runtime.tf32), torch.inference_mode():
        return min(timeit(run, number=1) for _ in range(2)) / (rounds * len(waves))


def extraction(workload: Workload) -> Iterator[Row]:
    """The first row's ratio is ``extraction_share``. The others' is the device's busy share."""
    data, clips, frames = workload.scratch / "recordings", workload.size(1200, 40), noise(BEATS)
    files, wave = [data / n for n in section_names("fan", clips, 0)], noise((_SECONDS * _RATE,))
    files[0].parent.mkdir(parents=True)
    thread_map(lambda file: soundfile.write(file, wave, _RATE), files)

    def decode(_: Path) -> None:
        thread_map(lambda file: len(soundfile.read(file, dtype="float32")), files)

    def row(name: str, encoder: Network, taken: float, against: str, limit: float) -> Row:
        size = _SECONDS * encoder.info.frame_rate * encoder.info.bands * encoder.info.channels * 4
        rates = {"clips_per_second": clips / taken, "bytes_per_second": clips * size / taken}
        work = f"extract, {clips} clips of {_SECONDS} s, {name}"
        return Row(work, taken, against, limit, limit / taken, rates=rates)

    def busy_share(name: str, encoder: Network, seconds: float) -> Row:
        taken = _race(workload, {name: partial(_extract, data, encoder)})[name]
        return row(name, encoder, taken, "the device's work", clips * seconds)

    instant = StandInDevice(0.0)
    writes = {f"bare writing, {n} at once": partial(_write, frames, clips, n) for n in (1, WRITERS)}
    ours = partial(_extract, data, instant)
    taken = _race(workload, {"ours": ours, "bare decoding": decode, **writes})
    limit = max("bare decoding", min(writes, key=taken.__getitem__), key=taken.__getitem__)
    yield row("BEATs' shape in no time", instant, taken["ours"], limit, taken[limit])
    # With one band too, for a disk that cannot take BEATs' 760 MB/s.
    for bands in (BEATS[1], 1):
        name = f"{bands} x {BEATS[2]} on a stand-in device of {1000 * _DEVICE_SECONDS:g} ms a clip"
        yield busy_share(name, StandInDevice(_DEVICE_SECONDS, bands), _DEVICE_SECONDS)
    for name in ENCODERS if torch.cuda.is_available() else ():
        encoder = standin_encoder(name, "cuda")
        yield busy_share(f"{name} on {encoder.runtime.name}", encoder, _device_seconds(encoder))
