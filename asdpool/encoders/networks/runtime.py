"""Where a network runs, in what precision, and how its work is shared among threads.

torch's own threads cut an operation by their number, which changes the rounding. So on the CPU
the work is cut by the clip's length alone, and each piece runs on one thread, as everywhere in
asdpool. Frames then have the same bits in any batch and on any number of threads.
"""

import re
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import thread_count, thread_map
from asdpool.encoders.options import EncoderOptions

T = TypeVar("T")
Array = NDArray[np.float32]

_DTYPES = {"fp32": torch.float, "tf32": torch.float, "bf16": torch.bfloat16, "fp16": torch.half}
# cuBLAS, cuDNN and cuFFT allocate past torch, and end in ALLOC_FAILED or ALLOCATION_FAILED.
_NO_MEMORY = "out of memory|can't allocate memory|not enough memory|_ALLOC(ATION)?_FAILED"
_tf32_lock = threading.RLock()


def choose_device(text: str) -> torch.device:
    """The device that ``auto``, ``cpu``, ``cuda``, ``cuda:N`` or ``mps`` stands for."""
    if not re.fullmatch(r"auto|cpu|mps|cuda(:[0-9]{1,3})?", text):
        raise AsdpoolError(f"unknown device {text!r}; choose auto, cpu, cuda, cuda:N or mps")
    if text == "cpu":
        return torch.device("cpu")
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    has_mps = torch.backends.mps.is_available()
    if text == "auto":
        text = "cuda" if gpus else "mps" if has_mps else "cpu"
    kind, _, number = text.partition(":")
    if (kind == "mps" and not has_mps) or (kind == "cuda" and int(number or 0) >= gpus):
        seen = f"{gpus} CUDA device(s)" if kind == "cuda" else "no Apple GPU"
        raise AsdpoolError(f"{text} is not available: torch sees {seen}; use --device auto")
    if kind == "cuda":  # the current device belongs to a thread, and encoding may run on another
        return torch.device(kind, int(number) if number else torch.cuda.current_device())
    return torch.device(kind)


@dataclass(frozen=True)
class Runtime:
    """A device, the type of the matrix products on it, and the CPU threads to use."""

    device: torch.device
    dtype: torch.dtype
    threads: int
    tf32: bool  # CUDA may round the factors of float32 products to 10 bits

    @classmethod
    def choose(cls, options: EncoderOptions) -> "Runtime":
        if (precision := options.precision) not in _DTYPES:
            raise AsdpoolError(f"no precision {precision!r}; choose fp32, tf32, bf16 or fp16")
        device = choose_device(options.device)
        tf32 = precision == "tf32" and device.type == "cuda"
        return cls(device, _DTYPES[precision], thread_count(), tf32)

    @property
    def on_cpu(self) -> bool:
        return self.device.type == "cpu"

    @property
    def name(self) -> str:
        """The device as a person would call it."""
        if self.device.type == "cuda":
            return f"{self.device} ({torch.cuda.get_device_name(self.device)})"
        return str(self.device)

    def autocast(self) -> torch.autocast:
        """Run the products of another library's model in the chosen type."""
        return torch.autocast(self.device.type, self.dtype, enabled=self.dtype != torch.float32)

    def table(self, values: NDArray[Any]) -> Tensor:
        """A constant of a front end, in float32 on the device."""
        return torch.tensor(np.asarray(values, np.float32, order="C"), device=self.device)

    def filters(self, weights: NDArray[Any]) -> Callable[[Tensor], Tensor]:
        """A front end's product with `weights`, (bins, mels), which is never rounded to TF32."""
        table = self.table(weights)

        def apply(spectra: Tensor) -> Tensor:
            with allow_tf32(False) if self.tf32 else nullcontext():
                return spectra @ table

        return apply

    def join(self, function: Callable[[T], Tensor], pieces: Iterable[T], dim: int) -> Tensor:
        """The results for all pieces, concatenated. On the CPU they are shared among threads."""

        def task(piece: T) -> Tensor:
            with serial_torch(), torch.inference_mode():
                return function(piece)

        results = thread_map(task, pieces) if self.on_cpu else list(map(function, pieces))
        return results[0] if len(results) == 1 else torch.cat(results, dim)


@contextmanager
def serial_torch() -> Iterator[None]:
    """Hold torch to one thread, for the calling thread and those that start meanwhile."""
    before = torch.get_num_threads()
    if before != 1:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        if before != 1:
            torch.set_num_threads(before)


@contextmanager
def allow_tf32(allowed: bool) -> Iterator[None]:
    """Choose TF32 for what is queued on CUDA meanwhile. By default only cuDNN uses it."""
    matmul: Any = torch.backends.cuda.matmul
    cudnn: Any = torch.backends.cudnn
    # From 2.9 on torch has new switches, and refuses to read the old ones once those were used.
    owners, switch, value = (
        ((matmul, cudnn.conv, cudnn.rnn), "fp32_precision", "tf32" if allowed else "ieee")
        if hasattr(cudnn, "conv")
        else ((matmul, cudnn), "allow_tf32", allowed)
    )
    with _tf32_lock, ExitStack() as restore:  # the switches are process-wide
        for owner in owners:
            restore.callback(setattr, owner, switch, getattr(owner, switch))
            setattr(owner, switch, value)
        yield


def is_out_of_memory(error: BaseException) -> bool:
    """Only torch's CUDA allocator has an error class for it. All others say it in words."""
    words = re.search(_NO_MEMORY, str(error))
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or words is not None


class Streams:
    """Keeps a CUDA device busy, by copying batches in and out on streams of their own.

    The model stays on the caller's stream, so it runs one batch at a time and needs no more memory.
    A stand-in for a device brings its `cuda` and `record_stream`.
    """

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
