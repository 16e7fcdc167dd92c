"""Keep a CUDA device busy: copy batches in and out on their own streams while it computes.

The model stays on the caller's stream, so it runs one batch at a time and needs no more memory.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[np.float32]


class Streams:
    """The way to and from a device. A stand-in for one brings its `cuda` and `record_stream`."""

    def __init__(
        self,
        device: torch.device,
        cuda: Any = torch.cuda,
        record_stream: Any = Tensor.record_stream,
    ) -> None:
        self._device, self._cuda, self._record_stream = device, cuda, record_stream
        self._inward, self._outward = cuda.Stream(device), cuda.Stream(device)

    def stack(self, waves: Sequence[Array]) -> Array:
        """A batch in pinned memory, which the device reads without the host's help."""
        shape, pinned = (len(waves), len(waves[0])), self._device.type == "cuda"
        with self._cuda.device(self._device):
            staged = torch.empty(shape, dtype=torch.float32, device="cpu", pin_memory=pinned)
        return np.stack(waves, out=staged.numpy())

    def submit(self, waves: Array, forward: Callable[[Tensor], Tensor]) -> Callable[[], Array]:
        """Queue the copy in, `forward` and the copy out. The result waits for the frames."""
        cuda, staged = self._cuda, torch.from_numpy(np.require(waves, np.float32, ["C", "W"]))
        with cuda.device(self._device):
            model = cuda.current_stream()
            with cuda.stream(self._inward):
                inputs = staged.to(self._device, non_blocking=True)
            self._hand_over(inputs, self._inward, model)
            frames = forward(inputs).float().contiguous()
            self._hand_over(frames, model, self._outward)
            with cuda.stream(self._outward):
                result = frames.to("cpu", non_blocking=True)  # torch pins it
            # A blocking event sleeps, where another would spin on a core that decoders need.
            copied = cuda.Event(blocking=True)
            copied.record(self._outward)

        def wait(_in_use: Tensor = staged) -> Array:
            copied.synchronize()
            return result.numpy()

        return wait

    def _hand_over(self, tensor: Tensor, maker: Any, reader: Any) -> None:
        """Let `reader` wait until the tensor is made, and keep its memory until it is read."""
        reader.wait_stream(maker)
        self._record_stream(tensor, reader)
