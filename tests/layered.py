"""An encoder of four layers that needs no torch. The fixture `stack` makes every job load it."""

from typing import ClassVar

import numpy as np
import pytest

from asdpool.extract import Encoder, EncoderInfo, jobs


class Stack(Encoder):
    """Layer n is n times the magnitudes of a quarter of the spectrum; layer 2's has the whistle."""

    passes: ClassVar = []  # the layers that each clip was encoded for
    gain = 1

    def __init__(self, name="stack", layer=None, **_):
        layer = 4 if layer is None else layer
        self.info = EncoderInfo(
            name="stack", sample_rate=16_000, bands=2, channels=4, frame_rate=250, layer=layer
        )

    def encode(self, waves):
        return self.encode_layers(waves, [self.info.layer])[:, 0]

    def encode_layers(self, waves, layers):
        self.passes.extend([list(layers)] * len(waves))
        spectra = np.abs(np.fft.rfft(waves.reshape(len(waves), -1, 64)))[..., :32] / 32
        quarters = spectra.reshape(len(waves), -1, 4, 2, 4).astype(np.float32)
        return np.stack([self.gain * n * quarters[:, :, n - 1] for n in layers], 1)


@pytest.fixture
def stack(monkeypatch):
    monkeypatch.setattr(jobs, "load_encoder", Stack)
    monkeypatch.setattr("asdpool.detector.signal.frontend.load_encoder", Stack)
    monkeypatch.setattr(Stack, "passes", [])
