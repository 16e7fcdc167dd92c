"""Synthetic machine sounds, laid out as a DCASE data set."""

import io
import zlib
from collections.abc import Callable
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from asdpool.common.files import StrPath
from asdpool.common.outputs import OutputFolder

RATE, SECONDS = 16_000, 4
_TIME = np.arange(RATE * SECONDS) / RATE
_CLIPS = {
    ("train", "source", "normal"): 40,
    ("train", "target", "normal"): 6,
    **{
        ("test", domain, label): 12
        for domain in ("source", "target")
        for label in ("normal", "anomaly")
    },
}

Wave = NDArray[np.float64]
Machine = Callable[[np.random.Generator, float, bool], Wave]  # from its speed, and if it is faulty


def _ring(at: float, hertz: float, decay: float) -> Wave:
    """A tone that starts at second `at` and dies away."""
    since = np.maximum(_TIME - at, 0.0)
    return np.asarray(np.sin(2 * np.pi * hertz * since) * np.exp(-np.minimum(since / decay, 30)))


def _fan(random: np.random.Generator, speed: float, faulty: bool) -> Wave:
    """A hum of blade harmonics. A worn bearing adds a steady whine."""
    base = 110 * speed * random.normal(1, 0.002)
    wave = sum(
        0.08 / n * np.sin(2 * np.pi * (n * base * _TIME + random.random())) for n in range(1, 9)
    )
    whine = random.uniform(0.001, 0.004) * np.sin(2 * np.pi * random.uniform(2000, 3500) * _TIME)
    return np.asarray(wave + faulty * whine)


def _valve(random: np.random.Generator, speed: float, faulty: bool) -> Wave:
    """Regular clicks. Dirt in it adds one brief squeak."""
    times = random.uniform(0.1, 0.3) + np.arange(7) * 0.5 / speed
    wave = sum(0.1 * _ring(at, 900, 0.03) + 0.05 * _ring(at, 2400, 0.03) for at in times)
    squeak = _ring(random.uniform(0.5, SECONDS - 0.5), random.uniform(4000, 6000), 0.05)
    return np.asarray(wave + faulty * random.uniform(0.1, 0.3) * squeak)


_MACHINES: dict[str, Machine] = {"synthetic_fan": _fan, "synthetic_valve": _valve}


def write_demo_data(folder: StrPath) -> Path:
    """Write the sounds, which are the same each time. The target domain runs faster."""
    output, files = OutputFolder(folder, "demo"), {}
    for machine, sound in _MACHINES.items():
        for (split, domain, label), count in _CLIPS.items():
            for index in range(count):
                name = f"{machine}/{split}/section_00_{domain}_{split}_{label}_{index:04d}.wav"
                random = np.random.default_rng(zlib.crc32(name.encode()))
                wave = sound(random, 1.0 if domain == "source" else 1.2, label == "anomaly")
                wave = wave + random.normal(0, 0.01, len(wave))
                soundfile.write(buffer := io.BytesIO(), wave, RATE, format="WAV")
                files[name] = buffer.getvalue()
    output.write(files)
    return Path(folder)
