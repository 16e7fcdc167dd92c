"""What asdpool's pooling is measured against: the machine's limits, and good NumPy and torch.

Both work in float32 on batches small enough to stay in the processor's cache, avoid needless
temporaries, and use every thread. Like most code of their kind, they take the formulas as they
stand, so a large p or gamma can overflow.
"""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from asdpool.bench.measure import race
from asdpool.bench.workload import Clips, Frames
from asdpool.common.errors import AsdpoolError
from asdpool.common.jit import kernel
from asdpool.common.threads import thread_count, thread_map
from asdpool.pool import Pooling, parse_pooling

NUMPY_BATCH_BYTES = 2 << 20  # for each thread
TORCH_BATCH_BYTES = 6 << 20  # which torch splits among its threads
_STREAMS = 4


def numpy_pool(clips: Clips, pooling: str | Pooling) -> Frames:
    """`pool_frames` in NumPy, with the batches spread over asdpool's threads."""
    setting, batches = parse_pooling(pooling), list(_batches(clips, NUMPY_BATCH_BYTES))

    def pool(share: list[NDArray[Any]]) -> list[NDArray[Any]]:
        return [_numpy_batch(batch.astype(np.float32, copy=False), setting) for batch in share]

    size = math.ceil(len(batches) / (4 * thread_count()))
    shares = thread_map(pool, [batches[i : i + size] for i in range(0, len(batches), size)])
    return np.concatenate(list(chain(*shares))).reshape(len(clips), *clips[0].shape[1:])


def torch_pool(clips: Clips, pooling: str | Pooling) -> Frames:
    """`pool_frames` in torch on the CPU, with as many threads as asdpool uses."""
    setting = parse_pooling(pooling)
    torch.set_num_threads(thread_count())
    with torch.inference_mode():
        # DLPack shares read-only memory too, such as a cache's, without a warning.
        batches = [from_dlpack(batch) for batch in _batches(clips, TORCH_BATCH_BYTES)]
        # One buffer serves all batches. New ones fragment the heap, and triple the time.
        room = torch.empty(max(batch.numel() for batch in batches))
        parts = [
            _torch_batch(x.float(), setting, room[: x.numel()].view(x.shape)).numpy()
            for x in batches
        ]
    return np.concatenate(parts).reshape(len(clips), *clips[0].shape[1:])


def _batches(clips: Clips, size: int) -> Iterator[NDArray[Any]]:
    """Views ``(clips, time, values)``. A list goes clip by clip: stacking it would cost a copy."""
    if isinstance(clips, np.ndarray):
        step = max(1, size // clips[0].nbytes)
        flat = clips.reshape(*clips.shape[:2], -1)
        return (flat[first : first + step] for first in range(0, len(flat), step))
    return (clip.reshape(1, len(clip), -1) for clip in clips)


def _rank_weights(r: float, length: int) -> Frames:
    weights = r ** np.arange(length)
    weights[weights < 1e-20] = 0  # denormals would slow the product down
    return np.asarray(weights / weights.sum(), np.float32)


def _numpy_batch(x: Any, pooling: Pooling) -> Any:
    if pooling.operator == "max":
        return x.max(axis=1)
    if pooling.operator == "gwrp":
        columns = x.transpose(0, 2, 1).copy()  # only contiguous rows get NumPy's SIMD sort
        columns.sort()
        return columns @ _rank_weights(pooling["r"], x.shape[1])[::-1].copy()
    gamma, p = _exponents(pooling)
    weights: Any = np.full(x.shape[1], 1 / x.shape[1], np.float32)  # BLAS beats x.mean(axis=1)
    if gamma is not None:
        centred = x - (weights @ x)[:, np.newaxis]
        deviations = np.sqrt(np.vecdot(centred, centred))
        del centred  # so that the powers take its place in the cache
        weights = (1 + deviations / deviations.max(axis=1, keepdims=True).clip(1e-30)) ** gamma
        weights = (weights / weights.sum(axis=1, keepdims=True))[:, np.newaxis]
    if p is not None:
        x = np.maximum(x, 0)
        x **= p
    means = (weights @ x).reshape(len(x), -1)
    return means if p is None else means ** (1 / p)


def _torch_batch(x: Any, pooling: Pooling, spare: Any) -> Any:
    if pooling.operator == "max":
        return x.amax(1)
    if pooling.operator == "gwrp":
        weights = torch.from_numpy(_rank_weights(pooling["r"], x.shape[1]))
        return x.transpose(1, 2).contiguous().sort(descending=True).values @ weights
    gamma, p = _exponents(pooling)
    if gamma is not None:
        deviations = torch.sub(x, x.mean(1, keepdim=True), out=spare).norm(dim=2)
        weights = (1 + deviations / deviations.amax(1, keepdim=True).clamp(min=1e-30)) ** gamma
        weights = (weights / weights.sum(1, keepdim=True)).unsqueeze(1)
    values = x if p is None else torch.clamp(x, min=0, out=spare).pow_(p)
    means = values.mean(1) if gamma is None else torch.bmm(weights, values)[:, 0]
    return means if p is None else means.pow_(1 / p)


def _exponents(pooling: Pooling) -> tuple[float | None, float | None]:
    """RDP's gamma and GeM's p, where it has them. With neither it is the mean."""
    if pooling.operator not in ("mean", "gem", "rdp", "rdp-gem"):
        raise AsdpoolError(f"there is no baseline for {pooling}; choose a built-in operator")
    return pooling.parameters.get("gamma"), pooling.parameters.get("p")


@kernel()
def _touch(words: NDArray[np.uint64]) -> int:
    """Several streams at once keep more reads in flight than one does."""
    part, total = len(words) // _STREAMS, np.uint64(0)
    for index in range(part):
        for stream in range(_STREAMS):
            total ^= words[stream * part + index]
    return int(total & np.uint64(1))


def memory_readers(array: Frames) -> dict[str, Callable[[], object]]:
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
