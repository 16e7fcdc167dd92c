"""Why a window is abnormal: what changed, when, in which band, and compared with what."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.alarms.events import Reason
from asdpool.detector.calibration.calibration import masked
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.reasons.changes import find_changes
from asdpool.detector.reasons.wording import SoundChange, unnamed
from asdpool.detector.signal.summary import mel_summaries
from asdpool.detector.signal.windows import Window
from asdpool.encoders.logmel import LogMel
from asdpool.pool import Preprocessing, pool_frames

_FIGURES = ("kind", "hz", "seconds", "count", "per_second", "percent")
_BRIDGED_SECONDS = 0.3
_CLICK_DEVIATIONS = 4.0  # the largest of some hundred frames of steady noise lies near 3
_PASSBAND = 0.9  # of half the rate: what a resampler leaves alone


def explain(detector: FittedDetector, window: Window) -> Reason:
    """Without stored summaries, the time and the band stay those that the vectors point to."""
    if window.borrowed:  # a reason's times lie in its own recording
        found = explain(detector, replace(window, start=window.start - window.borrowed, borrowed=0))
        start, end = (max(at, window.start) for at in (found.start, found.end))
        return replace(found, start=start, end=end, window_start=window.start)
    (reason, in_decibels), summarised = _locate(detector, window), len(detector.summaries)
    channels = range(len(window.waves) if summarised or in_decibels else 0)
    found = {n: changes for n in channels if (changes := _changes(detector, window, n, reason))}
    if found:
        sizes = {n: changes[0].size * (1 + (n == reason.channel)) for n, changes in found.items()}
        main, *_ = changes = found[channel := max(sizes, key=sizes.__getitem__)]
        alike = [c for c, *_ in found.values() if c.kind == main.kind and 2 * c.size >= main.size]
        if summarised:
            start, end = (min(window.end, window.start + at) for at in (main.start, main.end))
            end = window.end if main.seconds is None else end
            low, high = max(0.0, main.low_hz), main.high_hz
            reason = replace(reason, start=start, end=end, low_hz=low, high_hz=high)
        reason = replace(
            reason,
            **{name: getattr(main, name) for name in _FIGURES},
            text="; also ".join(map(str, changes)),
            db=None if main.percent else main.db,
            channel=channel if len(alike) < len(channels) else None,
        )
    where = f" (clearest on channel {reason.channel}, counted from 0)"
    return reason if reason.channel is None else replace(reason, text=reason.text + where)


def _changes(
    detector: FittedDetector, window: Window, channel: int, located: Reason
) -> list[SoundChange]:
    rate, rates = window.encoder_rate, {*detector.sample_rates, window.rate}
    if len(detector.summaries):
        summary = (sound := window.sound(channel)).summary()
        normal = np.split(detector.summaries, len(window.waves), axis=1)[channel]
    else:
        sound, [summary] = window.sound().in_mels(window.frames), mel_summaries(window.vectors)
        normal = detector.coarse_summaries
    top_hz = min(rate, *rates) / 2 * (_PASSBAND if len(rates) > 1 else 1)
    focus = (located.low_hz or 0.0, located.high_hz or np.inf)
    ignore_gain = detector.front_end.ignore_gain
    return find_changes(sound, summary, normal, top_hz, focus, ignore_gain=ignore_gain)


def _locate(detector: FittedDetector, window: Window) -> tuple[Reason, bool]:
    """Where the deciding vector departs from the nearest one, and whether it is in decibels."""
    calibration, front_end = detector.calibration_at(window.rate), detector.front_end
    match = calibration.model.explain(masked(window.vectors, calibration.masks))
    row, band, encoder = int(match.nearest[0]), int(match.evidence[0].argmax()), front_end.encoder
    pooler = front_end.recipe.poolers[int(match.member[0])]
    member = 0 if pooler.source else int(match.member[0])  # the frames are the first layer's
    pooled, reference = window.vectors[member][0], calibration.windows.members[member][row]
    frames, known = window.frames, len(pooled) == len(window.waves) * encoder.info.bands
    in_decibels = (
        isinstance(encoder, LogMel)
        and pooler.preprocessing.high == "none"
        and all(vectors.shape[1:] == frames.shape[1:] for vectors in window.vectors)
    )
    if known:
        frames, pooled, reference = frames[:, band], pooled[band], reference[band]
    channel, band = divmod(band, encoder.info.bands)  # each channel has bands of its own
    contributions = frame_contributions(
        frames.reshape(len(frames), -1), pooled.ravel(), reference.ravel(), pooler.preprocessing
    )
    start, end = strongest_stretch(contributions, encoder.frame_spans(len(contributions)))
    bands = encoder.band_spans() if known and encoder.info.bands > 1 else None
    low, high = (None, None) if bands is None else map(float, bands[band])
    layer, nearest = front_end.layers[pooler.source], calibration.windows.owners[row]
    if known and (spans := encoder.value_spans(layer)) is not None:  # the layer has other bands
        low, high = float(spans[band].min()), float(spans[band].max())
        start, end = (0.0, np.inf) if pooler.source else (start, end)
    return Reason(
        start=max(window.start, window.start + start),
        end=min(window.end, window.start + end),
        low_hz=low,
        high_hz=high,
        window_start=window.start,
        window_end=window.end,
        nearest=nearest.name,
        nearest_start=float(calibration.windows.spans[row, 0]),
        nearest_file=nearest.file,
        text=unnamed(encoder.subject(layer), low, high),
        channel=channel if known and len(window.waves) > 1 else None,
    ), in_decibels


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
