"""Why a window is abnormal: what changed, when, in which band, and compared with what."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from asdpool.detector.alarms.events import Reason
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.reasons.changes import find_changes
from asdpool.detector.reasons.wording import Novelty, unnamed
from asdpool.detector.signal.layers import Ears
from asdpool.detector.signal.summary import Sound, mel_summaries
from asdpool.detector.signal.windows import Window
from asdpool.encoders.logmel import LogMel
from asdpool.pool import Preprocessing, pool_frames

_BRIDGED_SECONDS = 0.3
_CLICK_DEVIATIONS = 4.0  # the largest of some hundred frames of steady noise lies near 3
_PASSBAND = 0.9  # of half the rate: what a resampler leaves alone


class Explainer:
    """Gives the reasons of one detector."""

    def __init__(self, fitted: Calibrated, ears: Ears) -> None:
        self._fitted, self._ears, self._encoder = fitted, ears, ears.encoder
        self._rates = {one.sample_rate for one in fitted.references}
        self._summarised = all(one.summaries is not None for one in fitted.references)

    def explain(self, window: Window) -> Reason:
        """Without summaries, the time and the band stay those that the vectors point to."""
        if window.borrowed:  # a reason's times lie in its own recording
            found = self.explain(replace(window, start=window.start - window.borrowed, borrowed=0))
            start, end = (max(at, window.start) for at in (found.start, found.end))
            return replace(found, start=start, end=end, window_start=window.start)
        reason, in_decibels = self._locate(window)
        changes = self._changes(window, reason) if self._summarised or in_decibels else []
        if not changes:
            return reason
        change = changes[0]
        if self._summarised:
            start, end = (min(window.end, window.start + at) for at in (change.start, change.end))
            end = window.end if change.seconds is None else end
            low, high = max(0.0, change.low_hz), change.high_hz
            reason = replace(reason, start=start, end=end, low_hz=low, high_hz=high)
        return replace(
            reason,
            kind=change.kind,
            text="; also ".join(map(str, changes)),
            db=change.db,
            hz=change.hz,
            seconds=change.seconds,
            count=change.count,
        )

    @cached_property
    def _normal(self) -> NDArray[np.float16]:
        return np.concatenate(
            [
                mel_summaries(one.vectors)
                if one.summaries is None or not self._summarised
                else one.summaries
                for one in self._fitted.references
            ]
        )

    def _changes(self, window: Window, located: Reason) -> list[Novelty]:
        rate, rates = self._encoder.info.sample_rate, self._rates | {window.rate}
        if self._summarised:
            sound = window.sound()
            summary = sound.summary()
        else:
            sound, [summary] = Sound.of_mels(window.frames, rate), mel_summaries(window.vectors)
        top_hz = min(rate, *rates) / 2 * (_PASSBAND if len(rates) > 1 else 1)
        focus = (located.low_hz or 0.0, located.high_hz or np.inf)
        return find_changes(
            sound, summary, self._normal, top_hz, focus, ignore_gain=self._ears.ignore_gain
        )

    def _locate(self, window: Window) -> tuple[Reason, bool]:
        """Where the deciding vector departs from the nearest one, and whether it is in decibels."""
        encoder, match = self._encoder, self._fitted.match(window)
        nearest, band = match.reference, match.band
        member = 0 if match.pooler.source else match.member  # the frames are the first layer's
        pooled, reference = window.vectors[member][0], nearest.vectors[member][match.window]
        frames, known = window.frames, len(pooled) == encoder.info.bands
        in_decibels = (
            isinstance(encoder, LogMel)
            and match.pooler.preprocessing.high == "none"
            and all(one.shape[1:] == frames.shape[1:] for one in window.vectors)
        )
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
        low, high = (None, None) if bands is None else map(float, bands[band])
        layer = self._ears.layers[match.pooler.source]
        if known and (spans := encoder.value_spans(layer)) is not None:  # bands of its own
            low, high = float(spans[band].min()), float(spans[band].max())
            start, end = (0.0, np.inf) if match.pooler.source else (start, end)
        return Reason(
            start=max(window.start, window.start + start),
            end=min(window.end, window.start + end),
            low_hz=low,
            high_hz=high,
            window_start=window.start,
            window_end=window.end,
            nearest=nearest.name,
            nearest_start=float(nearest.spans[match.window, 0]),
            nearest_file=nearest.file,
            text=unnamed(encoder.subject(layer), low, high),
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
