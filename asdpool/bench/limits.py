"""What the machine can do at all, with the threads that everything else gets."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import NDArray

from asdpool.bench.measure import race
from asdpool.common.jit import kernel
from asdpool.common.threads import thread_count, thread_map

_STREAMS = 4


@kernel()
def _touch(words: NDArray[np.uint64]) -> int:
    """Several streams at once keep more reads in flight than one does."""
    part, total = len(words) // _STREAMS, np.uint64(0)
    for index in range(part):
        for stream in range(_STREAMS):
            total ^= words[stream * part + index]
    return int(total & np.uint64(1))


def memory_readers(array: NDArray[np.float32]) -> dict[str, Callable[[], object]]:
    """Ways to read all of `array` and compute next to nothing. The fastest is the limit."""
    values = array.ravel()
    pieces = np.array_split(values[: len(values) // 2 * 2].view(np.uint64), 4 * thread_count())
    return {
        "compiled loop": lambda: thread_map(_touch, pieces),
        "NumPy reduction": lambda: thread_map(np.bitwise_or.reduce, pieces),
    }


def product_rate(rounds: int, device: str = "cpu") -> float:
    """Float32 operations per second of a large matrix product, in the fastest library."""
    size = 2048 if device == "cpu" else 8192
    left, right = torch.rand(2, size, size, device=device)
    # Reading one value waits for the device.
    contenders: dict[str, Callable[[], object]] = {"torch": lambda: (left @ right)[0, 0].item()}
    if device == "cpu":
        contenders["NumPy"] = lambda: left.numpy() @ right.numpy()
    return 2 * size**3 / min(race(contenders, rounds).values())
