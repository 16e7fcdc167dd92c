"""What all neural encoders share: options, batches, and the way to and from the device."""

from abc import abstractmethod
from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.common.threads import use_threads
from asdpool.encoders.base import Encoder, EncoderInfo
from asdpool.encoders.networks.runtime import Runtime, is_out_of_memory, serial_torch, without_tf32
from asdpool.encoders.options import EncoderOptions

_GPU_BATCH_SECONDS, _GPU_BATCH_CLIPS = 320, 256
_CPU_THREAD_SECONDS, _CPU_THREAD_CLIPS = 30, 8


class Network(Encoder):
    """An encoder that runs in torch. Its time steps are `span` samples long and `hop` apart."""

    max_seconds = 600.0
    span: int
    lead = 0  # how many samples before the clip the first step starts

    def __init__(self, name: str, options: EncoderOptions, sample_rate: int, hop: int) -> None:
        if options.sample_rate not in (None, sample_rate):
            raise AsdpoolError(
                f"{name} runs at {sample_rate} Hz only, and resamples what it is given; "
                "leave the sample rate out"
            )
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

    def describe(
        self,
        bands: int,
        channels: int,
        weights: object,
        layer: int | None,
        **settings: str | int | float | bool,
    ) -> None:
        """Set `info`, once the weights are read."""
        self.info = EncoderInfo(
            name=self.name,
            sample_rate=self.sample_rate,
            bands=bands,
            channels=channels,
            frame_rate=self.sample_rate / self.hop,
            weights=str(weights),
            layer=layer,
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
                frames = runtime.join(
                    lambda wave: forward(runtime.table(wave[None])).float(), waves, 0
                )
                return frames.contiguous().numpy()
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
