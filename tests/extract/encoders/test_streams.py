"""CUDA's path on a stand-in that works as late as CUDA may, so that a missing wait gives NaN."""

import dataclasses
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
import torch

from asdpool.encoders.networks import network, runtime
from asdpool.encoders.networks.runtime import Streams
from asdpool.extract import extract_frames, jobs, load_encoder
from asdpool.storage import open_cache
from tests.extract.encoders.tiny import NAMES, noise
from tests.support import hum, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


class LazyStream:
    def __init__(self, _device=None):
        self.queue, self.done = [], 0

    def run(self, count):
        while self.done < count:
            self.done += 1
            self.queue[self.done - 1]()

    def wait_stream(self, other):
        self.queue.append(partial(other.run, len(other.queue)))

    def later(self, compute):
        """A tensor of NaN, which gets its values once this stream reaches it."""
        result = torch.full_like(compute(), torch.nan, memory_format=torch.contiguous_format)
        self.queue.append(torch.inference_mode()(lambda: result.copy_(compute())))
        return result


class LazyCuda:
    """`log` has the size of each batch that was started, and "wait" for each that was awaited."""

    Stream, device = LazyStream, nullcontext

    @dataclasses.dataclass
    class Event:
        blocking: bool

        def record(self, stream):
            self.synchronize = partial(stream.run, len(stream.queue))

    def __init__(self):
        self.current, self.log, self.lent, self.room = LazyStream(), [], [], 100

    def current_stream(self):
        return self.current

    @contextmanager
    def stream(self, stream):
        before, self.current = self.current, stream
        yield
        self.current = before


class LazyStreams(Streams):
    def submit(self, waves, forward):
        cuda = self._cuda

        def queued(inputs):
            if len(inputs) > cuda.room:
                raise torch.OutOfMemoryError
            return cuda.current.later(partial(forward, inputs))

        wait = super().submit(waves, queued)
        cuda.log.append(len(waves))
        return lambda: cuda.log.append("wait") or wait()


@pytest.fixture
def cuda(monkeypatch):
    def to(tensor, *arguments, non_blocking=False):
        return cuda.current.later(tensor.clone) if non_blocking else move(tensor, *arguments)

    cuda, move = LazyCuda(), torch.Tensor.to
    monkeypatch.setattr(torch.Tensor, "to", to)
    monkeypatch.setattr(runtime.Runtime, "on_cpu", False)
    monkeypatch.setattr(network, "_BATCH_CLIPS", 4)
    return cuda


@pytest.fixture
def load(tiny, cuda):
    """The encoder on the stand-in, or else with the same batches one after the other."""

    def load(name, overlap=True, **options):
        encoder = load_encoder(name, **options | {"weights": tiny[name], "device": "cpu"})
        if overlap:
            lend = lambda tensor, stream: cuda.lent.append(stream)  # noqa: E731
            encoder.streams = LazyStreams(encoder.runtime.device, cuda, lend)
        return encoder

    return load


@pytest.fixture
def extract(load, tmp_path, monkeypatch):
    """Extracts ten clips, and gives the result and the frames of each layer."""

    def extract(name, overlap=True, **options):
        monkeypatch.setattr(jobs, "load_encoder", partial(load, overlap=overlap))
        cache = tmp_path / f"{overlap}.zarr"
        done = extract_frames(tmp_path / "data", cache, encoder=name, skip_bad=True, **options)
        layers = [open_cache(cache, layer=layer) for layer in done.digests]
        return done, [[layer.frames(n).tobytes() for n in range(len(layer))] for layer in layers]

    for number in range(10):
        wave = np.stack([hum((number, channel), 0.2) for channel in range(2)], 1)
        write(tmp_path / f"data/normal/{number}.wav", wave)
    return extract


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("beats", {}),
        ("openl3", {}),
        ("dasheng", {"layer": "all"}),
        ("eat-base", {"channel": "near-far", "layer": 1}),
    ],
)
def test_overlap_changes_no_bit(extract, name, options):
    done, frames = extract(name, **options)
    assert done.extracted == 10
    assert frames == extract(name, overlap=False, **options)[1]


def test_two_batches_are_in_flight_and_no_more(extract, cuda):
    extract("dasheng")
    assert cuda.log == [4, 4, "wait", 2, "wait", "wait"]


def test_the_allocator_is_told_which_streams_read_a_tensor(load, cuda):
    encoder = load("dasheng")
    encoder.encode(noise(4000))
    assert cuda.lent == [cuda.current, encoder.streams._outward]
    assert not torch.from_numpy(encoder.encode(noise(4000))).isnan().any()


def test_a_batch_that_does_not_fit_is_halved_in_flight(extract, cuda, monkeypatch):
    cuda.room = 3
    frames = extract("dasheng")[1]
    assert [size for size in cuda.log if size != "wait"] == [2] * 5
    monkeypatch.setattr(network, "_BATCH_CLIPS", 2)
    assert frames == extract("dasheng", overlap=False)[1]


def test_clips_that_never_fit_are_named(extract, cuda):
    cuda.room = 0
    done = extract("dasheng")[0]
    assert ["ran out of memory" in reason for reason in done.skipped.values()] == [True] * 10


@pytest.mark.parametrize("name", NAMES)
def test_tf32_is_on_for_the_network_and_off_for_its_front_end(load, monkeypatch, name):
    if not hasattr(torch.backends.cudnn, "conv"):
        pytest.skip("this torch has only the older switches")

    def watched(function):
        def call(*arguments, **options):
            seen.setdefault(function, set()).add(torch.backends.cuda.matmul.fp32_precision)
            return function(*arguments, **options)

        return call

    choose, seen = runtime.Runtime.choose, {}
    monkeypatch.setattr(
        runtime.Runtime, "choose", lambda o: dataclasses.replace(choose(o), tf32=True)
    )
    encoder = load(name, precision="tf32")
    encoder.streams = Streams(torch.device("cpu"), LazyCuda(), lambda tensor, stream: None)
    layer = "conv2d" if name == "openl3" else "linear"
    filters, product = torch.Tensor.__matmul__, getattr(torch.nn.functional, layer)
    monkeypatch.setattr(torch.Tensor, "__matmul__", watched(filters))
    monkeypatch.setattr(torch.nn.functional, layer, watched(product))
    encoder.start_batch(noise(8000), [encoder.info.layer])
    assert seen == {filters: {"ieee"}, product: {"tf32"}}
