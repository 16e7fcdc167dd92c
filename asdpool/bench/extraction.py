"""Encoders against the matrix-product rate, and whole extractions against the host's limits.

Speed does not depend on the weights' values, so they are random and nothing is downloaded.
"""

import math
import os
import pkgutil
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
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from asdpool.bench.baselines import product_rate
from asdpool.bench.measure import Row, race, speedup
from asdpool.bench.workload import BEATS, Frames, Workload, noise, section_names
from asdpool.common.threads import thread_count, thread_map, use_threads
from asdpool.encoders import filterbanks
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.networks.checkpoint import Checkpoint
from asdpool.encoders.networks.network import Network
from asdpool.encoders.networks.runtime import Streams, allow_tf32
from asdpool.encoders.options import EncoderOptions
from asdpool.extract.destination import Destination
from asdpool.extract.jobs import list_files
from asdpool.extract.recordings import RecordingSource
from asdpool.extract.tasks import WRITERS
from asdpool.extract.update import update_cache
from asdpool.storage import PART_BYTES
from asdpool.storage.location import Address

_ENCODERS = ("beats", "eat-base", "eat-large", "dasheng", "openl3")
# The official lengths that a network reads from its file, where they are not the model's width.
_LENGTHS = {
    "patch_embedding.weight": [512],
    "encoder.pos_conv.0.weight_v": [48, 128],
    "encoder.layers.0.self_attn.relative_attention_bias.weight": [320],
    "model.fixed_positional_encoder.positions": [6144],
    "time_pos_embed": [768, 252],
    **{f"conv2d_{number + 1}.weight": [64 << number // 2] for number in range(7)},
}
_RATE, _SECONDS, _DEVICE_SECONDS = 16_000, 10, 0.002


class _RandomCheckpoint(Checkpoint):
    """Makes up each tensor that a network asks for, scaled so that activations stay near 1."""

    def __init__(self, name: str, *_: object, depth: int | None) -> None:
        self._encoder, self._depth = BUILT_IN[name], depth or BUILT_IN[name].layers or 0
        self._random = torch.Generator().manual_seed(0)
        self.tensors, self.digests = {}, []
        self.config = {"max_distance": 800, "deep_norm": True}

    def count_blocks(self, prefix: str, width: int) -> int:
        return self._depth

    def take(self, name: str, *shape: int | None) -> torch.Tensor:
        free = iter(_LENGTHS.get(name, [self._encoder.channels]))
        lengths = [length or next(free) for length in shape]
        tensor = torch.empty(lengths).uniform_(-1.0, 1.0, generator=self._random)
        if name.endswith("mel_basis"):
            return tensor.copy_(torch.from_numpy(filterbanks.htk_filters(128, 2048, 48_000).T))
        if name in ("init_bn.1.running_var", "batch_normalization_1.running_var"):  # fed with dB
            return tensor + 400.0
        if tensor.ndim == 1:
            return 0.1 * tensor + float(name.endswith(("weight", "running_var")))
        return tensor / math.sqrt(tensor[0].numel()) if name.endswith("weight") else tensor


def standin_encoder(name: str, device: str = "cpu", depth: int | None = None) -> Any:
    """A built-in network with random weights, at full size or with only `depth` blocks."""
    network = pkgutil.resolve_name(f"asdpool.encoders.networks.{BUILT_IN[name].factory}")
    return network(name, EncoderOptions(device=device), partial(_RandomCheckpoint, depth=depth))


def clip_flops(encoder: Any, wave: Frames) -> int:
    """Twice the multiply-adds in a network's products and convolutions, less its front end's."""
    packed = {torch.ops.mkldnn._linear_pointwise: lambda x, w, *_, **__: 2 * math.prod(x) * w[0]}
    waves = encoder.runtime.table(wave[None])
    # The counter sees only its own thread, and no fused attention on the CPU.
    with use_threads(1), sdpa_kernel(SDPBackend.MATH):
        with FlopCounterMode(display=False) as front:
            encoder.front_end(encoder.windows(waves)[0] if encoder.name == "openl3" else waves)
        with FlopCounterMode(display=False, custom_mapping=packed) as whole:
            encoder.forward(waves)
    return int(whole.get_total_flops() - front.get_total_flops())


def encoders(workload: Workload) -> Iterator[Row]:
    """Full-size models, on a GPU too where there is one."""
    seconds = workload.size(10, 1)
    for device in ["cpu", *(["cuda"] if torch.cuda.is_available() else [])]:
        for name in ["dasheng"] if workload.quick else _ENCODERS:
            encoder = standin_encoder(name, device)
            samples = seconds * encoder.info.sample_rate
            clips = 3 * thread_count() if device == "cpu" else encoder.batch_size(samples)
            waves = noise((clips, samples))
            encoder.encode(waves[:, : samples // 4])
            rounds = workload.size(1 if name == "openl3" else 3, 1)
            taken = race({name: partial(encoder.encode, waves)}, rounds)[name]
            rate = product_rate(workload.size(3, 1), device)
            limit = {f"its FLOPs at {rate / 1e9:.0f} GFLOP/s": clip_flops(encoder, waves[0]) / rate}
            yield speedup(f"{name} on {device}, a clip of {seconds} s", taken / clips, limit)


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
    for name in _ENCODERS if torch.cuda.is_available() else ():
        encoder = standin_encoder(name, "cuda")
        yield busy_share(f"{name} on {encoder.runtime.name}", encoder, _device_seconds(encoder))
