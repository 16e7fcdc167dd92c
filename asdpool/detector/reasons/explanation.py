"""Why a window is abnormal: what changed, when, in which band, and compared with what."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from asdpool.detector.alarms.events import Reason
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.reasons.changes import find_changes
from asdpool.detector.reasons.comparison import Comparison
from asdpool.detector.reasons.wording import SoundChange, band_text
from asdpool.detector.signal.loudness import FLAT_SHARE
from asdpool.detector.signal.summary import Floats, mel_summaries
from asdpool.detector.signal.windows import Window
from asdpool.encoders.logmel import LogMel
from asdpool.pipeline.recipes import Pooler
from asdpool.pipeline.vectors import Vectors
from asdpool.pool import pool_frames

_FIGURES = ("kind", "hz", "seconds", "count", "per_second", "percent")
_BRIDGED_SECONDS = 0.3


def explain(detector: FittedDetector, window: Window) -> Reason:
    """Without a plain change or stored summaries, the vectors give the time and the band."""
    reason, find_times = _locate(detector, window)
    channels = range(len(window.waves))
    changes = {n: named for n in channels if (named := _changes(detector, window, n, reason))}
    if changes:
        channel = max(changes, key=lambda n: changes[n][0].size * (1 + (n == reason.channel)))
        main, text = changes[channel][0], "; also ".join(map(str, changes[channel]))
        same = (c for c, *_ in changes.values() if c.kind == main.kind and c.db * main.db >= 0)
        alike = sum(2 * change.size >= main.size for change in same)
        reason = replace(reason, **{name: getattr(main, name) for name in _FIGURES}, text=text)
        reason = replace(reason, db=None if main.percent else main.db)
        reason = replace(reason, channel=channel if alike < len(channels) else None)
    if changes and len(detector.summaries):
        start, end = main.start, np.inf if main.seconds is None else main.end
        reason = replace(reason, low_hz=max(0.0, main.low_hz), high_hz=main.high_hz)
    else:
        start, end = find_times()
    origin = window.start - window.cut.borrowed / window.cut.rate  # perhaps in an earlier recording
    start, end = (max(window.start, min(window.end, origin + at)) for at in (start, end))
    where = f" (clearest on channel {reason.channel}, counted from 0)"
    text = reason.text if reason.channel is None else reason.text + where
    return replace(reason, start=start, end=end, text=text)


def _changes(
    detector: FittedDetector, window: Window, channel: int, located: Reason
) -> list[SoundChange]:
    front_end, rates = detector.front_end, {*detector.sample_rates, window.cut.rate}
    sound, known = window.sound(channel), detector.calibration.windows
    if len(detector.summaries):
        summary, normal = sound.summary(), np.hsplit(detector.summaries, len(window.waves))[channel]
    elif (
        isinstance(front_end.encoder, LogMel)
        and all(pooler.preprocessing.high == "none" for pooler in front_end.recipe.poolers)
        and all(vectors.shape[1:] == window.frames.shape[1:] for vectors in window.vectors)
    ):  # the vectors are in decibels
        sound.coarsen(window.frames)
        summary, normal = mel_summaries(window.vectors)[0], mel_summaries(known.members)
    else:
        return []
    top_hz = min(window.encoder_rate, *rates) / 2 * (FLAT_SHARE if len(rates) > 1 else 1)
    focus = (located.low_hz or 0.0, located.high_hz or np.inf)
    return find_changes(Comparison(sound, summary, normal, top_hz, front_end.ignore_gain), focus)


def _locate(
    detector: FittedDetector, window: Window
) -> tuple[Reason, Callable[[], tuple[float, float]]]:
    """The band in which the deciding vector departs from the nearest, and how to find when."""
    calibration, front_end = detector.calibration_at(window.cut.rate), detector.front_end
    match = calibration.model.explain(calibration.compared(window.vectors))
    row, place, encoder = int(match.nearest[0]), int(match.evidence[0].argmax()), front_end.encoder
    pooler = front_end.recipe.poolers[int(match.member[0])]
    member = 0 if pooler.source else int(match.member[0])  # the frames are the first layer's
    pooled, reference = window.vectors[member][0], calibration.windows.members[member][row]
    banded = len(pooled) == len(window.waves) * encoder.info.bands
    channel, band = divmod(place, encoder.info.bands)  # each channel has bands of its own
    layer, nearest = front_end.layers[pooler.source], calibration.windows.owners[row]
    values = encoder.value_spans(layer) if banded else None  # a layer may have other bands
    spans = encoder.band_spans() if values is None and banded and len(pooled) > 1 else values
    low, high, text = None, None, f"an unusual {encoder.subject(layer)}"
    if spans is not None:
        low, high = float(spans[band].min()), float(spans[band].max())
        if calibration.masks:  # nothing higher was compared
            high = min(high, FLAT_SHARE * min(window.cut.rate, *detector.sample_rates) / 2)
        text += f", mostly at {band_text(low, high)}"

    def find_times() -> tuple[float, float]:
        if pooler.source and values is not None:
            return 0.0, np.inf
        part = place if banded else slice(None)
        frames = window.frames[:, part].reshape(len(window.frames), -1)
        shares = _contributions(frames, pooled[part].ravel(), reference[part].ravel(), pooler)
        times, strong = encoder.frame_spans(len(shares)), np.flatnonzero(shares >= shares.max() / 2)
        gaps = times[strong[1:], 0] - times[strong[:-1], 1]
        runs = np.split(strong, np.flatnonzero(gaps > _BRIDGED_SECONDS) + 1)
        best = max(runs, key=lambda run: shares[run].sum())
        return max(0.0, float(times[best[0], 0])), float(times[best[-1], 1])

    return Reason(
        *(window.start, window.end, low, high, window.start, window.end),
        nearest=nearest.name,
        nearest_start=float(calibration.windows.spans[row, 0]),
        nearest_file=nearest.file,
        text=text,
        channel=channel if banded and len(window.waves) > 1 else None,
    ), find_times


def _contributions(frames: Vectors, pooled: Vectors, reference: Vectors, pooler: Pooler) -> Floats:
    """How far each frame (time, channels) lies beyond the reference, where the pooled vector does.

    With ``r = pooled - reference``, it is ``sum_c max(0, r_c (x_tc - reference_c))``. That needs
    no knowledge of the operator, and under max pooling picks the frames that set a new maximum.
    """
    # The mean of a single frame is that frame, after the pre-processing.
    prepared = pool_frames(frames[:, None], "mean", preprocessing=str(pooler.preprocessing))
    if len(pooled) != prepared.shape[1]:  # a user's operator: take the least typical frames
        return np.asarray(np.square(prepared - prepared.mean(axis=0), dtype=np.float64).sum(axis=1))
    residual = pooled.astype(np.float64) - reference
    return np.asarray(np.maximum(0.0, residual * (prepared - reference)).sum(axis=1))
