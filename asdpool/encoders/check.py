"""Check an encoder's weights, compare its device with the CPU, and measure its speed."""

import statistics
import time
from dataclasses import asdict, dataclass, replace

import numpy as np
from numpy.typing import NDArray

from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import thread_count, thread_map
from asdpool.encoders.base import Encoder, EncoderInfo, brief
from asdpool.encoders.options import EncoderOptions
from asdpool.encoders.registry import load_encoder
from asdpool.encoders.weights import WeightsOrigin, weights_origin

CLIP_SECONDS = 10.0
_LEAST_TIMED_SECONDS = 1.0
#: By precision: the most that a frame may lie from the CPU's, as a share of a usual frame's norm.
LIMITS = {"fp32": 2e-4, "tf32": 0.02, "fp16": 0.02, "bf16": 0.1}
_REMEDY = "use --precision fp32, another build of torch, or --device cpu"

Waves = NDArray[np.float32]


@dataclass(frozen=True)
class EncoderCheck:
    """What `check_encoder` found. `speed` is in seconds of sound for each second."""

    info: EncoderInfo
    origin: WeightsOrigin | None
    device: str
    precision: str
    clips: int  # in the timed batch
    difference: float
    speed: float

    def verify(self) -> None:
        """Raise if the device's frames are not the CPU's."""
        if not self.difference <= (limit := LIMITS[self.precision]):
            raise AsdpoolError(
                f"{self.info.name} on {self.device} in {self.precision} disagrees with the CPU in "
                f"fp32: a frame is off by {self.difference:.2g} of its size, and the limit is "
                f"{limit:g}; {_REMEDY}"
            )


def check_encoder(name: str, options: EncoderOptions) -> EncoderCheck:
    """Time a batch of generated clips as extraction runs it, and compare it with the CPU's frames.

    The CPU takes the batch's first and last clip, each alone and in fp32.
    """
    encoder = load_encoder(name, **asdict(options))
    runtime = getattr(encoder, "runtime", None)
    device = runtime.name if runtime else "cpu" if options.device == "auto" else options.device
    is_plain = device == "cpu" and options.precision == "fp32"
    seconds = min(CLIP_SECONDS, encoder.max_seconds)
    samples = int(seconds * encoder.info.sample_rate)
    clips = thread_count() if device == "cpu" else encoder.batch_size(samples)
    # Noise fills every band, as an empty one holds only rounding.
    waves = np.random.default_rng(0).normal(0.0, 0.05, (clips, samples)).astype(np.float32)
    try:
        frames, taken = _timed(encoder, waves)
    except RuntimeError as error:  # as from a build of torch that has no code for this GPU
        raise AsdpoolError(f"{name} cannot run on {device} ({brief(error)}); {_REMEDY}") from error
    if not np.isfinite(frames).all():
        raise AsdpoolError(f"{name} gives NaN or infinity on {device}; {_REMEDY}")
    plain = replace(options, device="cpu", precision="fp32")
    reference = encoder if is_plain else load_encoder(name, **asdict(plain))
    difference = max(
        _difference(frames[clip], reference.encode(waves[clip][None])[0])
        for clip in {clips - 1} | (set() if is_plain else {0})
    )
    origin = weights_origin(encoder.info, options.weights)
    speed = clips * seconds / taken
    return EncoderCheck(encoder.info, origin, device, options.precision, clips, difference, speed)


def _timed(encoder: Encoder, waves: Waves) -> tuple[Waves, float]:
    """The frames, and the median time for them."""

    def encode(batch: Waves) -> Waves:
        if encoder.parallel_calls:
            return np.concatenate(thread_map(encoder.encode, batch[:, None]))
        return encoder.encode(batch)

    encode(waves[:, : max(encoder.min_samples, waves.shape[1] // 20)])  # starts the device
    times: list[float] = []
    while sum(times) < _LEAST_TIMED_SECONDS:
        started = time.perf_counter()
        frames = encode(waves)
        times.append(time.perf_counter() - started)
    return frames, statistics.median(times)


def _difference(frames: Waves, expected: Waves) -> float:
    """The worst frame's distance from its expected value, over the root mean square norm."""
    worst = np.square(frames - expected, dtype=np.float64).sum((1, 2)).max()
    usual = np.square(expected, dtype=np.float64).sum((1, 2)).mean()
    return float(np.sqrt(worst / max(usual, np.finfo(np.float64).tiny)))
