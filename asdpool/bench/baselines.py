"""What asdpool's pooling is measured against: good plain NumPy, and good plain torch.

Both work in float32 on batches small enough to stay in the processor's cache, avoid needless
temporaries, and use every thread. Like most code of their kind, they take the formulas as they
stand, so a large p or gamma can overflow.
"""

import math
from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.dlpack import from_dlpack

from asdpool.bench.workload import Clips
from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import thread_count, thread_map
from asdpool.pool import Pooling, parse_pooling

NUMPY_BATCH_BYTES = 2 << 20  # for each thread
TORCH_BATCH_BYTES = 6 << 20  # which torch splits among its threads


def numpy_pool(clips: Clips, pooling: str | Pooling) -> NDArray[np.float32]:
    """`pool_frames` in NumPy, with the batches spread over asdpool's threads."""
    setting = parse_pooling(pooling)
    batches = list(_batches(clips, NUMPY_BATCH_BYTES))

    def pool(share: list[NDArray[Any]]) -> list[NDArray[Any]]:
        return [_numpy_batch(batch.astype(np.float32, copy=False), setting) for batch in share]

    size = math.ceil(len(batches) / (4 * thread_count()))
    shares = thread_map(pool, [batches[i : i + size] for i in range(0, len(batches), size)])
    return np.concatenate(list(chain(*shares))).reshape(len(clips), *clips[0].shape[1:])


def torch_pool(clips: Clips, pooling: str | Pooling) -> NDArray[np.float32]:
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


def _rank_weights(r: float, length: int) -> NDArray[np.float32]:
    weights = r ** np.arange(length)
    weights[weights < 1e-20] = 0  # denormals would slow the product down
    return np.asarray(weights / weights.sum(), np.float32)


def _numpy_batch(x: Any, pooling: Pooling) -> Any:
    match pooling.operator:
        case "mean":
            return _numpy_mean(x)
        case "max":
            return x.max(axis=1)
        case "gwrp":
            columns = x.transpose(0, 2, 1).copy()  # only contiguous rows get NumPy's SIMD sort
            columns.sort()
            return columns @ _rank_weights(pooling["r"], x.shape[1])[::-1].copy()
        case "gem":
            return _numpy_mean(_numpy_powers(x, pooling["p"])) ** (1 / pooling["p"])
        case "rdp":
            return (_numpy_weights(x, pooling["gamma"]) @ x)[:, 0]
        case "rdp-gem":
            sums = _numpy_weights(x, pooling["gamma"]) @ _numpy_powers(x, pooling["p"])
            return sums[:, 0] ** (1 / pooling["p"])
    raise AsdpoolError(f"there is no baseline for {pooling}; choose a built-in operator")


def _numpy_mean(x: Any) -> Any:
    return np.full(x.shape[1], 1 / x.shape[1], np.float32) @ x  # BLAS beats x.mean(axis=1)


def _numpy_powers(x: Any, p: float) -> Any:
    powers = np.maximum(x, 0)
    powers **= p
    return powers


def _numpy_weights(x: Any, gamma: float) -> Any:
    centred = x - _numpy_mean(x)[:, np.newaxis]
    deviations = np.sqrt(np.vecdot(centred, centred))
    weights = (1 + deviations / deviations.max(axis=1, keepdims=True).clip(1e-30)) ** gamma
    return (weights / weights.sum(axis=1, keepdims=True))[:, np.newaxis]


def _torch_batch(x: Any, pooling: Pooling, spare: Any) -> Any:
    def powers() -> Any:
        return torch.clamp(x, min=0, out=spare).pow_(pooling["p"])

    def rdp_weights() -> Any:
        deviations = torch.sub(x, x.mean(1, keepdim=True), out=spare).norm(dim=2)
        largest = deviations.amax(1, keepdim=True).clamp(min=1e-30)
        weights = (1 + deviations / largest) ** pooling["gamma"]
        return (weights / weights.sum(1, keepdim=True)).unsqueeze(1)

    match pooling.operator:
        case "mean":
            return x.mean(1)
        case "max":
            return x.amax(1)
        case "gwrp":
            weights = torch.from_numpy(_rank_weights(pooling["r"], x.shape[1]))
            return x.transpose(1, 2).contiguous().sort(descending=True).values @ weights
        case "gem":
            return powers().mean(1).pow_(1 / pooling["p"])
        case "rdp":
            return torch.bmm(rdp_weights(), x)[:, 0]
        case "rdp-gem":
            return torch.bmm(rdp_weights(), powers())[:, 0].pow_(1 / pooling["p"])
    raise AsdpoolError(f"there is no baseline for {pooling}; choose a built-in operator")
