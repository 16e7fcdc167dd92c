"""The interface between an encoder and the rest of asdpool."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from textwrap import shorten
from typing import cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asdpool.audio.waves import as_wave, resample
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.encoders.catalog import View

ClipLayers = Iterable[Iterable[NDArray[np.float32]]]  # for each clip, the frames of each layer


def brief(error: BaseException) -> str:
    """The start of another library's error, for use inside a one-line message."""
    return shorten(str(error), 160, placeholder=" ...") or type(error).__name__


@dataclass(frozen=True, kw_only=True)
class EncoderInfo:
    """Everything that decides an encoder's frames, and their shape.

    Caches and detectors record it. `weights` is a hash of the weights' content, and `settings`
    holds the front end's settings and the precision, but nothing about paths or devices.
    """

    name: str
    sample_rate: int
    bands: int
    channels: int
    frame_rate: float  # time steps per second
    weights: str | None = None
    layer: int | None = None
    settings: Mapping[str, str | int | float | bool] = field(default_factory=dict)


class Encoder(ABC):
    """A frozen model from mono waves to frames of shape (time, bands, channels)."""

    info: EncoderInfo
    min_samples: int = 1
    max_seconds: float = 3600.0
    #: True if `encode` is serial and thread-safe, so that extraction runs it on several threads.
    parallel_calls: bool = False
    #: Layers 1, 2, ..., if they are used together by default.
    views: Sequence[View] = ()
    #: If all layers are spectra in dB: which one resolves tones, and which one knocks.
    fine_and_fast: tuple[int, ...] = ()

    @abstractmethod
    def encode(self, waves: NDArray[np.float32]) -> NDArray[np.float32]:
        """Prepared waves of one length, (clips, samples), to (clips, time, bands, channels)."""

    def encode_layers(self, waves: NDArray[np.float32], layers: Sequence[int]) -> ClipLayers:
        """As `encode`, for any layers up to its own: for each clip, the frames of each layer."""
        raise AsdpoolError(f"{self.info.name} cannot give several layers in one pass")

    def encode_chosen(self, waves: NDArray[np.float32], layers: Sequence[int | None]) -> ClipLayers:
        """As `encode_layers`, but through `encode` if only the loaded layer is wanted."""
        if list(layers) == [self.info.layer]:
            return [[clip] for clip in self.encode(waves)]
        return self.encode_layers(waves, cast(Sequence[int], layers))

    def stack_batch(self, waves: Sequence[NDArray[np.float32]]) -> NDArray[np.float32]:
        """Waves of one length as a batch for `start_batch`. Any thread may call it."""
        return np.stack(waves) if len(waves) > 1 else waves[0][None]

    def start_batch(
        self, waves: NDArray[np.float32], layers: Sequence[int | None]
    ) -> Callable[[], ClipLayers]:
        """A function that gives `encode_chosen` of these waves. A device begins at once."""
        return partial(self.encode_chosen, waves, layers)

    def check_several_layers(self) -> None:
        """Refuse, before any work, if this encoder has no `encode_layers`."""
        if type(self).encode_layers is Encoder.encode_layers:
            gives = "no layers to choose" if self.info.layer is None else "one layer at a time"
            raise AsdpoolError(f"{self.info.name} gives {gives}")

    def batch_size(self, samples: int) -> int:
        """How many waves of this length `encode` is best given at once."""
        return 1

    def frame_spans(self, count: int) -> NDArray[np.float64]:
        """Start and end of each of a clip's `count` frames in seconds, shape (count, 2)."""
        return np.asarray((np.arange(count)[:, None] + [0.0, 1.0]) / self.info.frame_rate)

    def band_spans(self) -> NDArray[np.float64] | None:
        """Lowest and highest frequency of each band in Hz, shape (bands, 2), if that is known."""
        spans = self.value_spans(self.info.layer)
        return None if spans is None else np.stack([spans[:, 0, 0], spans[:, -1, 1]], axis=1)

    def value_spans(self, layer: int | None) -> NDArray[np.float64] | None:
        """As `band_spans`, for each value of a layer's frames: (bands, channels, 2)."""
        return None

    def layer_shape(self, layer: int) -> tuple[int, float]:
        """The channels and the frame rate of one of the `views`. All have the same bands."""
        return self.info.channels, self.info.frame_rate

    def subject(self, layer: int | None) -> str:
        """What a layer describes: ``sound``, or ``rhythm`` for a view of modulation."""
        return self.views[layer - 1].subject if self.views and layer else "sound"

    def check_duration(self, seconds: float) -> None:
        """Refuse a clip that is too long, before anything large is allocated for it."""
        if seconds > self.max_seconds:
            raise ClipError(
                f"{seconds:.1f} s is longer than the {self.max_seconds:g} s that "
                f"{self.info.name} takes; cut it into clips, or use fit and detect, which stream"
            )

    def prepare(self, wave: ArrayLike, sample_rate: int) -> NDArray[np.float32]:
        """Check a mono wave and bring it to the encoder's rate."""
        samples = as_wave(wave, sample_rate)
        seconds = len(samples) / sample_rate
        self.check_duration(seconds)
        samples = resample(samples, sample_rate, self.info.sample_rate)
        if len(samples) < self.min_samples:
            raise ClipError(
                f"too short: {seconds:.3f} s, where {self.info.name} needs at least "
                f"{self.min_samples / self.info.sample_rate:.3f} s"
            )
        return samples

    def embed(self, wave: ArrayLike, sample_rate: int) -> NDArray[np.float32]:
        """The frames of one mono wave in [-1, 1], at any rate: float32 (time, bands, channels)."""
        return self.frames_of(self.prepare(wave, sample_rate), [self.info.layer])[0]

    def frames_of(
        self, prepared: NDArray[np.float32], layers: Sequence[int | None]
    ) -> list[NDArray[np.float32]]:
        """The checked frames of one prepared wave, in each of the layers."""
        [[*frames]] = self.encode_chosen(prepared[None], layers)
        if not all(np.isfinite(layer).all() for layer in frames):
            raise ClipError(
                f"{self.info.name} overflowed; scale the wave to [-1, 1], and avoid precision fp16"
            )
        return frames
