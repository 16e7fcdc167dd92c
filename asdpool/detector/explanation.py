"""Why a window is abnormal: when, in which band, and compared with what."""

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.calibration import Calibrated
from asdpool.detector.events import Reason
from asdpool.detector.windows import Window
from asdpool.extract.encoders.base import Encoder
from asdpool.pool import Preprocessing, pool_frames

_BRIDGED_SECONDS = 0.3
_CLICK_DEVIATIONS = 4.0  # the largest of some hundred frames of steady noise lies near 3


def explain(window: Window, fitted: Calibrated, encoder: Encoder) -> Reason:
    """When in the window, and in which band, it departs from the nearest normal window."""
    match = fitted.match(window)
    nearest, band = match.reference, match.band
    member = 0 if match.pooler.source else match.member  # the frames are the first layer's
    pooled, reference = window.vectors[member][0], nearest.vectors[member][match.window]
    frames, known = window.frames, len(pooled) == encoder.info.bands
    if known:
        frames, pooled, reference = frames[:, band], pooled[band], reference[band]
    contributions = frame_contributions(
        frames.reshape(len(frames), -1),
        pooled.ravel(),
        reference.ravel(),
        match.pooler.preprocessing,
    )
    start, end = strongest_stretch(contributions, encoder.frame_spans(len(contributions)))
    bands = encoder.band_spans() if known and encoder.info.bands > 1 else None
    return Reason(
        start=max(window.start, window.start + start),
        end=min(window.end, window.start + end),
        low_hz=None if bands is None else float(bands[band, 0]),
        high_hz=None if bands is None else float(bands[band, 1]),
        window_start=window.start,
        window_end=window.end,
        nearest=nearest.name,
        nearest_start=float(nearest.spans[match.window, 0]),
        nearest_file=nearest.file,
    )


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
