"""Encoders that run in torch, ours and users': batches, layers, and the way to the device."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import use_threads
from asdpool.encoders.base import ClipLayers, Encoder, EncoderInfo, brief
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.networks.checkpoint import tensor_digest
from asdpool.encoders.networks.runtime import (
    Array,
    Runtime,
    Streams,
    allow_tf32,
    is_out_of_memory,
    serial_torch,
)
from asdpool.encoders.options import EncoderOptions

Forward = Callable[[Tensor], Tensor]

_BATCH_SECONDS, _BATCH_CLIPS = 320, 256
_SHAPES = "(clips, time, dims) or (clips, time, bands, channels)"


class Network(Encoder):
    """An encoder that runs in torch. Its time steps are `span` samples long and `hop` apart."""

    max_seconds = 600.0
    span: int
    lead = 0  # how many samples before the clip the first step starts
    last_layer: int | None = None  # of a transformer, whose later blocks are not kept

    def __init__(self, name: str, options: EncoderOptions, *timing: int) -> None:
        """`timing` is the sample rate and the hop, which the catalogue has for a built-in one."""
        sample_rate, hop = timing or (BUILT_IN[name].sample_rate, BUILT_IN[name].hop)
        if options.layer is not None and not isinstance(self, Transformer):
            raise AsdpoolError(f"{name} is not a transformer, and has no layer to choose")
        if options.sample_rate not in (None, sample_rate):
            raise AsdpoolError(f"{name} runs at {sample_rate} Hz only; leave the sample rate out")
        self.name, self.options, self.sample_rate, self.hop = name, options, sample_rate, hop
        self.runtime = runtime = Runtime.choose(options)
        self.streams = Streams(runtime.device) if runtime.device.type == "cuda" else None
        self.parallel_calls = runtime.on_cpu and runtime.threads == 1
        self._batch_samples = _BATCH_SECONDS * sample_rate

    @abstractmethod
    def forward(self, waves: Tensor) -> Tensor:
        """(clips, samples) on the device to (clips, time, bands, channels)."""

    def describe(self, bands: int, channels: int, digests: list[bytes], **settings: Any) -> None:
        """Set `info`, once the weights are read."""
        self.info = EncoderInfo(
            name=self.name,
            sample_rate=self.sample_rate,
            bands=bands,
            channels=channels,
            frame_rate=self.sample_rate / self.hop,
            weights=f"sha256:{hashlib.sha256(b''.join(digests)).hexdigest()}",
            layer=self.last_layer,
            settings={**settings, "precision": self.options.precision},
        )

    def batch_size(self, samples: int) -> int:
        return max(1, min(_BATCH_CLIPS, self._batch_samples // max(samples, 1)))

    def encode(self, waves: Array) -> Array:
        return self._collect(waves, self.forward)

    def stack_batch(self, waves: Sequence[Array]) -> Array:
        return self.streams.stack(waves) if self.streams else super().stack_batch(waves)

    def start_batch(self, waves: Array, layers: Sequence[int | None]) -> Callable[[], ClipLayers]:
        if not self.streams:
            return super().start_batch(waves, layers)
        results = list(self._in_batches(waves, self._forward_for(layers)))
        return lambda: [clip for wait in results for clip in wait()]

    def _forward_for(self, layers: Sequence[Any]) -> Forward:
        """From waves to (clips, layers, time, bands, channels)."""
        return lambda waves: self.forward(waves)[:, None]

    def _collect(self, waves: Array, forward: Forward) -> Array:
        """The results are copied out of pinned memory, as the caller may keep any number."""
        parts = [np.array(wait()) for wait in self._in_batches(waves, forward)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _in_batches(self, waves: Array, forward: Forward) -> Iterator[Callable[[], Array]]:
        """Run `forward` on batches that fit the device's memory. Each result waits for frames."""
        (clips, samples), done = waves.shape, 0
        while done < clips:
            batch = waves[done : done + self.batch_size(samples)]
            try:
                yield self._run(batch, forward)
                done += len(batch)
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
                if len(batch) == 1:
                    raise ClipError(
                        f"{self.name} ran out of memory on {self.runtime.device} for one clip of "
                        f"{samples / self.sample_rate:.1f} s; free some, or use shorter clips"
                    ) from None
                self._batch_samples = len(batch) // 2 * samples

    def _run(self, waves: Array, forward: Forward) -> Callable[[], Array]:
        runtime = self.runtime
        if self.streams:
            with allow_tf32(runtime.tf32), torch.inference_mode():
                return self.streams.submit(waves, forward)
        with use_threads(runtime.threads), serial_torch(), torch.inference_mode():
            batches = waves[:, None] if runtime.on_cpu else waves[None]
            frames = runtime.join(lambda batch: forward(runtime.table(batch)), batches, 0)
            return frames.float().contiguous().cpu().numpy

    def frame_spans(self, count: int) -> NDArray[np.float64]:
        ends = np.arange(count)[:, None] * self.hop - self.lead + [0, self.span]
        return np.asarray(np.maximum(ends, 0) / self.sample_rate)

    def band_spans(self) -> NDArray[np.float64]:
        return np.array([[0.0, self.sample_rate / 2]])


class Transformer(Network):
    """Layer n is the output of block n, and layer 0 the input of the first."""

    last_layer: int

    def chosen_layer(self, depth: int) -> int:
        """How many of the model's `depth` blocks are to run."""
        layer = depth if self.options.layer is None else self.options.layer
        if not isinstance(layer, Integral) or not 0 <= layer <= depth:
            raise AsdpoolError(f"{self.name} has no layer {layer!r}; choose 0 to {depth}")
        self.last_layer = int(layer)
        return self.last_layer

    @abstractmethod
    def forward_layers(self, waves: Tensor, layers: Sequence[int]) -> Tensor:
        """(clips, samples) on the device to (clips, layers, time, bands, channels)."""

    def forward(self, waves: Tensor) -> Tensor:
        return self.forward_layers(waves, [self.last_layer])[:, 0]

    def encode_layers(self, waves: Array, layers: Sequence[int]) -> Array:
        return self._collect(waves, self._forward_for(layers))

    def _forward_for(self, layers: Sequence[Any]) -> Forward:
        if not layers or not all(0 <= layer <= self.last_layer for layer in layers):
            raise AsdpoolError(f"{self.name} has layers 0 to {self.last_layer}, not {list(layers)}")
        return partial(self.forward_layers, layers=layers)


def run_blocks(
    x: Tensor, blocks: Sequence[Callable[[Tensor], Tensor]], layers: Sequence[int]
) -> list[Tensor]:
    """The tokens at each of `layers`. No block after the deepest one runs."""
    kept = {0: x}
    for layer, block in enumerate(blocks[: max(layers)], 1):
        x = block(x)
        if layer in layers:
            kept[layer] = x
    return [kept[layer] for layer in layers]


class TorchModule(Network):
    """Runs a module from waves (clips, samples) to frames that are `hop` samples apart."""

    def __init__(
        self, name: str, options: EncoderOptions, sample_rate: int, hop: int, model: Any
    ) -> None:
        super().__init__(name, options, sample_rate, hop)
        if not isinstance(model, torch.nn.Module):
            raise AsdpoolError(f"encoder {name} must return a torch.nn.Module or an Encoder")
        self.span = self.min_samples = hop
        self._model = model.eval().to(self.runtime.device)
        # Two lengths show which axis is time, and whether the model pads or cuts its input.
        steps = max(4, sample_rate // hop)
        short, long = (self.encode(np.zeros((1, n * steps * hop), np.float32)) for n in (1, 2))
        if short.shape[2:] != long.shape[2:] or abs(long.shape[1] - short.shape[1] - steps) > 1:
            raise AsdpoolError(
                f"{name} must give {_SHAPES}, with a step every {hop} samples; {steps * hop} "
                f"samples give {short.shape[1:]} and twice as many {long.shape[1:]}"
            )
        tensors = filter(torch.is_tensor, model.state_dict().values())
        self.describe(short.shape[2], short.shape[3], list(map(tensor_digest, tensors)))

    def forward(self, waves: Tensor) -> Tensor:
        try:
            with self.runtime.autocast():
                frames = self._model(waves)
        except Exception as error:  # users' code can raise anything, as for a clip too short for it
            if is_out_of_memory(error):
                raise
            cause = f"{waves.shape[1]} samples ({brief(error)})"
            raise ClipError(f"{self.name} fails on {cause}") from error
        if not isinstance(frames, Tensor) or frames.ndim not in (3, 4) or not frames.numel():
            raise ClipError(f"{self.name} must give a tensor of {_SHAPES} that is not empty")
        return frames if frames.ndim == 4 else frames[:, :, None]
