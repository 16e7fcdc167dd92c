"""Four views of the sound that need no weights, as the layers of one encoder.

One spectrogram resolves neither close tones nor short clicks, and shows no rhythm.
"""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from asdpool.audio.waves import MIN_RATE
from asdpool.common.errors import AsdpoolError
from asdpool.encoders import filterbanks
from asdpool.encoders.base import Encoder, EncoderInfo
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.logmel import BANDS, DEFAULT_RATE, chosen_rate, decibels, mel_frames, powers
from asdpool.encoders.options import EncoderOptions
from asdpool.storage.model import layer_shapes

Floats = NDArray[np.float64]

MEL, FINE, FAST, MODULATION = 1, 2, 3, 4
VIEWS = {layer: view.name for layer, view in enumerate(BUILT_IN["spectra"].views, 1)}

_UNIT = 16  # samples in a millisecond at 16 kHz. All windows are multiples of it
_AVERAGED_SECONDS = 10.0  # one frame of the fine and of the modulation view
_ENVELOPE_FRAMES = 256
# The first bin of each modulation rate: steps of about 35%, from 1 to 125 Hz at 16 kHz.
_RATE_EDGES = np.unique(np.geomspace(1, _ENVELOPE_FRAMES // 2 + 1, 17).round().astype(np.intp))


class Spectra(Encoder):
    """Layer 1 is a mel spectrogram, 2 a fine spectrum, 3 a fast spectrogram, 4 its modulation.

    From 16 kHz up, windows keep their duration. Below, there are fewer samples to resolve anything
    with, and time and frequency share that loss: windows shrink with the root of the rate.
    """

    parallel_calls = True
    views = BUILT_IN["spectra"].views
    fine_and_fast = FINE, FAST

    def __init__(self, options: EncoderOptions) -> None:
        self._rate = rate = chosen_rate("spectra", options, MIN_RATE)
        self._layer = _checked(MEL if options.layer is None else options.layer)
        unit = round(_UNIT * max(rate / DEFAULT_RATE, math.sqrt(rate / DEFAULT_RATE)))
        self._sizes = {MEL: 64 * unit, FINE: 256 * unit, FAST: 16 * unit}
        self._hops = {MEL: 32 * unit, FINE: 128 * unit, FAST: 4 * unit}
        self.min_samples = 2 * self._sizes[FAST]
        mels = min(unit, _UNIT)
        channels = {MEL: mels, FINE: 16 * unit, FAST: max(1, mels // 4)}
        channels[MODULATION] = len(_RATE_EDGES) - 1
        self._filters = {
            view: filterbanks.htk_filters(BANDS * channels[view], self._sizes[view], rate)
            for view in (MEL, FAST)
        }
        frame_rates = dict.fromkeys(VIEWS, 1 / _AVERAGED_SECONDS)
        frame_rates |= {view: rate / self._hops[view] for view in (MEL, FAST)}
        self.info = EncoderInfo(
            name="spectra",
            sample_rate=rate,
            bands=BANDS,
            channels=channels[self._layer],
            frame_rate=frame_rates[self._layer],
            layer=self._layer,
            settings={
                **{f"{VIEWS[view]}_window": size for view, size in self._sizes.items()},
                **layer_shapes([(channels[view], frame_rates[view]) for view in VIEWS]),
            },
        )

    def encode(self, waves: NDArray[np.float32]) -> NDArray[np.float32]:
        return np.stack([frames for (frames,) in self.encode_layers(waves, [self._layer])])

    def encode_layers(
        self, waves: NDArray[np.float32], layers: Sequence[int]
    ) -> list[list[NDArray[np.float32]]]:
        return [self._views(wave, [_checked(layer) for layer in layers]) for wave in waves]

    def _views(self, wave: NDArray[np.float32], layers: list[int]) -> list[NDArray[np.float32]]:
        views: dict[int, NDArray[np.floating]] = {}
        for view in {FAST if layer == MODULATION else layer for layer in layers} - {FINE}:
            views[view] = mel_frames(wave, self._filters[view], self._hops[view])
        parts = max(1, round(len(wave) / self._rate / _AVERAGED_SECONDS))
        if FINE in layers:
            size, hop = self._sizes[FINE], self._hops[FINE]
            power = [_mean_power(part, size, hop)[1:] for part in np.array_split(wave, parts)]
            views[FINE] = decibels(np.array(power))
        if MODULATION in layers:
            views[MODULATION] = np.array(list(map(_modulation, np.array_split(views[FAST], parts))))
        return [views[n].astype(np.float32).reshape(len(views[n]), BANDS, -1) for n in layers]

    def value_spans(self, layer: int | None) -> Floats:
        if layer == FINE:
            bins = np.arange(1, self._sizes[FINE] // 2 + 1)[:, None] + [-1, 1]
            spans = np.minimum(bins / self._sizes[FINE], 0.5) * self._rate
            return np.asarray(spans.reshape(BANDS, -1, 2))
        filters = self._filters[MEL if layer == MEL else FAST].shape[1]
        corners = filterbanks.htk_corners(filters, 0.0, self._rate / 2)
        width = filters // BANDS if layer == MODULATION else 1
        spans = filterbanks.band_spans(corners, width, width).reshape(BANDS, -1, 2)
        return spans.repeat(len(_RATE_EDGES) - 1 if layer == MODULATION else 1, axis=1)

    def frame_spans(self, count: int) -> Floats:
        hops = {MEL: 2.0, FAST: 4.0}.get(self._layer, 1.0)
        return np.asarray((np.arange(count)[:, None] + [0.0, hops]) / self.info.frame_rate)


def _checked(layer: int) -> int:
    if layer not in VIEWS:
        known = ", ".join(f"{number} ({name})" for number, name in VIEWS.items())
        raise AsdpoolError(f"spectra has no layer {layer!r}; choose {known}")
    return int(layer)


def _mean_power(
    signal: NDArray[np.floating], size: int, hop: int, *, centred: bool = False
) -> Floats:
    total, count = np.zeros(()), 0
    for power in powers(signal, size, hop, centred=centred):
        total, count = total + power.sum(axis=0), count + len(power)
    return total / count


def _modulation(levels: NDArray[np.floating]) -> Floats:
    """The depth to which each band's amplitude swings at each rate: (bands, rates), in dB.

    `levels` is (time, mels) in dB. Amplitudes are relative to their mean, so gain has no effect.
    """
    envelopes = 10.0 ** (levels / 20.0)
    envelopes /= envelopes.mean(axis=0, dtype=np.float64)
    power = _mean_power(envelopes, _ENVELOPE_FRAMES, _ENVELOPE_FRAMES // 2, centred=True)
    rates = np.add.reduceat(power, _RATE_EDGES[:-1], axis=1) / np.diff(_RATE_EDGES)
    return decibels(rates.reshape(BANDS, -1, rates.shape[1]).mean(axis=1))
