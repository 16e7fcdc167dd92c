"""Why a window is abnormal: when, in which band, and compared with what."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asdpool.pool import Preprocessing, pool_frames

_BRIDGED_SECONDS = 0.3
_CLICK_DEVIATIONS = 4.0  # the largest of some hundred frames of steady noise lies near 3


@dataclass(frozen=True)
class Reason:
    """Where to listen. Times are seconds from the start of the recording that they are about."""

    start: float
    end: float
    low_hz: float | None  # None for an encoder without frequency bands
    high_hz: float | None
    window_start: float
    window_end: float
    nearest: str  # the normal recording most like this window
    nearest_start: float
    nearest_file: Path | None


def frame_contributions(
    frames: NDArray[np.float32],
    pooled: NDArray[np.float32],
    reference: NDArray[np.float32],
    preprocessing: Preprocessing,
) -> NDArray[np.float64]:
    """How far each frame (time, channels) lies beyond the reference, where the pooled vector does.

    With ``r = pooled - reference``, it is ``sum_c max(0, r_c (x_tc - reference_c))``. That needs
    no knowledge of the operator, and under max pooling picks the frames that set a new maximum.
    Where clicks make the pooled value and it falls short, every frame does, so there the clicks
    are named instead.
    """
    # The mean of a single frame is that frame, after the pre-processing.
    prepared = pool_frames(frames[:, None], "mean", preprocessing=str(preprocessing))
    if len(pooled) != prepared.shape[1]:  # a user's operator: take the least typical frames
        return np.asarray(np.square(prepared - prepared.mean(axis=0), dtype=np.float64).sum(axis=1))
    residual = pooled.astype(np.float64) - reference
    beyond = np.maximum(0.0, residual * (prepared - reference))
    mean = prepared.mean(axis=0)
    weak = (residual < 0) & (pooled - mean > _CLICK_DEVIATIONS * prepared.std(axis=0) + 1e-9)
    height = np.clip((prepared - mean)[:, weak] / (pooled - mean)[weak], 0.0, 1.0)
    if (residual[weak] ** 2).sum() > (residual[~weak] ** 2).sum():
        return np.asarray(((residual[weak] * height) ** 2).sum(axis=1))
    return np.asarray(beyond.sum(axis=1))


def strongest_stretch(
    contributions: NDArray[np.float64], spans: NDArray[np.float64]
) -> tuple[float, float]:
    """Start and end of the run of frames above half the peak that contributes most in all."""
    strong = np.flatnonzero(contributions >= contributions.max() / 2)
    gaps = spans[strong[1:], 0] - spans[strong[:-1], 1]
    runs = np.split(strong, np.flatnonzero(gaps > _BRIDGED_SECONDS) + 1)
    best = max(runs, key=lambda run: contributions[run].sum())
    return float(spans[best[0], 0]), float(spans[best[-1], 1])
