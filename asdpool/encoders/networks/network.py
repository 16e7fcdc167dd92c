"""What neural encoders share: options, batches, layers, and the way to and from the device."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import use_threads
from asdpool.encoders.base import Encoder, EncoderInfo
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.networks.checkpoint import weights_hash
from asdpool.encoders.networks.runtime import Runtime, is_out_of_memory, serial_torch, without_tf32
from asdpool.encoders.options import EncoderOptions

_GPU_BATCH_SECONDS, _GPU_BATCH_CLIPS = 320, 256
_CPU_THREAD_SECONDS, _CPU_THREAD_CLIPS = 30, 8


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
        self.parallel_calls = runtime.on_cpu and runtime.threads == 1
        seconds, self._batch_clips = (
            (runtime.threads * _CPU_THREAD_SECONDS, runtime.threads * _CPU_THREAD_CLIPS)
            if runtime.on_cpu
            else (_GPU_BATCH_SECONDS, _GPU_BATCH_CLIPS)
        )
        self._batch_samples = seconds * sample_rate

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
            weights=weights_hash(digests),
            layer=self.last_layer,
            settings={**settings, "precision": self.options.precision},
        )

    def batch_size(self, samples: int) -> int:
        size = max(1, min(self._batch_clips, self._batch_samples // max(samples, 1)))
        threads = self.runtime.threads
        return size - size % threads if self.runtime.on_cpu and size > threads else size

    def encode(self, waves: NDArray[np.float32]) -> NDArray[np.float32]:
        return self.in_batches(waves, self.forward)

    def in_batches(
        self, waves: NDArray[np.float32], forward: Callable[[Tensor], Tensor]
    ) -> NDArray[np.float32]:
        """`forward` of all waves, in batches that fit the device's memory."""
        clips, samples = waves.shape
        parts, done = [], 0
        while done < clips:
            batch = waves[done : done + self.batch_size(samples)]
            try:
                parts.append(self._run(batch, forward))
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
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _run(
        self, waves: NDArray[np.float32], forward: Callable[[Tensor], Tensor]
    ) -> NDArray[np.float32]:
        runtime = self.runtime
        if runtime.on_cpu:
            with use_threads(runtime.threads), serial_torch():
                frames = runtime.join(lambda wave: forward(runtime.table(wave[None])), waves, 0)
                return frames.float().contiguous().numpy()
        staged = torch.empty(
            waves.shape, dtype=torch.float32, pin_memory=runtime.device.type == "cuda"
        )
        staged.numpy()[:] = waves
        with without_tf32(), torch.inference_mode():
            frames = forward(staged.to(runtime.device, non_blocking=staged.is_pinned()))
            return frames.float().contiguous().cpu().numpy()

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

    def encode_layers(
        self, waves: NDArray[np.float32], layers: Sequence[int]
    ) -> NDArray[np.float32]:
        if not layers or not all(0 <= layer <= self.last_layer for layer in layers):
            raise AsdpoolError(f"{self.name} has layers 0 to {self.last_layer}, not {list(layers)}")
        return self.in_batches(waves, partial(self.forward_layers, layers=layers))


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
