"""Gather decoded waves into batches, and keep an encoder's device supplied with them."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import repeat, takewhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.channels import FAR_WEIGHT
from asdpool.common.errors import ClipError
from asdpool.common.threads import map_ahead
from asdpool.encoders.base import ClipLayers, Encoder
from asdpool.extract.sources import Layer, Outcome, Stopwatch
from asdpool.storage import Encoded

_WAITING_SAMPLES = 2**25  # decoded samples that may wait for others of their length: 128 MiB
_BATCHES_AHEAD = 2  # that are ready, beside the two on the device

_device = threading.Lock()  # a worker may run several tasks at once, but has one device


class Wave(NamedTuple):
    """A decoded clip. `samples` has its one wave, or under near-far the near and the far one."""

    path: str
    fingerprint: str
    sample_rate: int
    channels: int
    note: str | None
    samples: Sequence[NDArray[np.float32]]


class Batch:
    """Waves of one length, as padding would leak into the frames, stacked for the encoder."""

    def __init__(self, waves: Sequence[Wave], encoder: Encoder) -> None:
        self._stacks = list(map(encoder.stack, zip(*(wave.samples for wave in waves), strict=True)))
        self._waves, self._encoder = [wave._replace(samples=()) for wave in waves], encoder

    def start(self, layers: Sequence[Layer]) -> Callable[[], list[Outcome]]:
        """Begin to encode. The result waits for the outcomes."""
        try:
            return partial(self._finish, [self._encoder.start(s, layers) for s in self._stacks])
        except ClipError as error:
            return partial(self._refuse, str(error))

    def _finish(self, results: Sequence[Callable[[], ClipLayers]]) -> list[Outcome]:
        try:
            with within_memory():
                frames = results[0]()
                for far in results[1:]:
                    frames = [
                        [near - FAR_WEIGHT * noise for near, noise in zip(*pair, strict=True)]
                        for pair in zip(frames, far(), strict=True)
                    ]
        except ClipError as error:
            return self._refuse(str(error))
        return [
            Outcome(wave.path, [Encoded(*wave[:4], layer) for layer in layers], wave.note)
            for wave, layers in zip(self._waves, frames, strict=True)
        ]

    def _refuse(self, reason: str) -> list[Outcome]:
        return [Outcome(wave.path, (), reason) for wave in self._waves]


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise ClipError("it is too large for the free memory; cut it, or use detect") from None


def encode_batches(
    decoded: Iterable[Wave | Outcome], encoder: Encoder, layers: Sequence[Layer], watch: Stopwatch
) -> Iterator[Outcome]:
    """Another thread gathers the batches. This one starts each before it waits for the last."""
    next_batch = partial(next, _gather(decoded, encoder))
    finish: Callable[[], list[Outcome]] = list
    with closing(map_ahead(next_batch, repeat(None), ahead=_BATCHES_AHEAD, threads=1)) as batches:
        for batch in takewhile(bool, batches):
            if isinstance(batch, Outcome):
                yield batch
                continue
            with _device, watch.stage("the model"):
                following = batch.start(layers)
                outcomes, finish = finish(), following
            yield from outcomes
    with _device, watch.stage("the model"):
        outcomes = finish()
    yield from outcomes


def _gather(decoded: Iterable[Wave | Outcome], encoder: Encoder) -> Iterator[Batch | Outcome]:
    waiting: dict[int, list[Wave]] = {}
    for wave in decoded:
        if isinstance(wave, Outcome):
            yield wave
            continue
        length = len(wave.samples[0])
        waiting.setdefault(length, []).append(wave)
        if len(waiting[length]) >= encoder.batch_size(length):
            yield Batch(waiting.pop(length), encoder)
        while sum(size * len(waves) for size, waves in waiting.items()) > _WAITING_SAMPLES:
            yield Batch(waiting.pop(next(iter(waiting))), encoder)
    while waiting:
        yield Batch(waiting.pop(next(iter(waiting))), encoder)
