"""What the benchmark runs on: generated frames, frames of real sound, or a cache's."""

import io
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from asdpool.audio.recording import open_recording
from asdpool.bench.measure import Usage, python
from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import thread_count, thread_map
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.data.walk import walk_files
from asdpool.experiment.sections import plan_sections
from asdpool.extract import import_arrays, load_encoder
from asdpool.storage import cache_layers, open_cache

BEATS = (62, 8, 768)
RATE = 16_000
_LATENT = 24

Frames = NDArray[np.float32]
Clips = Frames | list[Frames]


def generate(count: int, shape: tuple[int, ...], seed: int = 0) -> Frames:
    """Clips that differ along a few directions, as one machine's do, with noise in every frame."""
    random = np.random.default_rng(seed)
    width = int(np.prod(shape[1:]))
    clips = random.standard_normal((count, shape[0], width), np.float32)
    directions = random.standard_normal((_LATENT + 1, width), np.float32)
    centres = random.standard_normal((count, _LATENT), np.float32) @ directions[1:]
    clips *= random.uniform(0.2, 0.4, (count, shape[0], 1)).astype(np.float32)
    clips += (0.3 * directions[0] + 0.03 * centres)[:, None]
    return clips.reshape(count, *shape)


def from_sound(folder: str, count: int) -> Frames:
    """Frames of BEATs' shape from real recordings, for which no weights are needed.

    Each clip mixes two recordings at random offsets and levels. Five of its `logmel` frames in a
    row make one frame, which a fixed random matrix spreads to BEATs' width.
    """
    encoder, random = load_encoder(), np.random.default_rng(0)
    waves = []
    for file in walk_files(folder, AUDIO_SUFFIXES)[:count]:
        with open_recording(file) as recording:
            wave = recording.read(10 * recording.sample_rate)[:, 0]
            waves.append(np.resize(encoder.prepare(wave, recording.sample_rate), 160_000))
    if len(waves) < 2:
        raise AsdpoolError(f"{folder}: the benchmark needs at least two recordings")

    def mixture(seed: int) -> Frames:
        own = np.random.default_rng(seed)
        parts = (np.roll(waves[n], own.integers(160_000)) for n in own.integers(len(waves), size=2))
        wave = np.sum([own.uniform(0.2, 1) * part for part in parts], axis=0)
        return encoder.embed(wave, 16_000)[: 5 * BEATS[0]].reshape(BEATS[0], -1)

    mels = np.stack(thread_map(mixture, range(count)))
    mels = (mels - mels.mean()) / (mels.std() * mels.shape[2] ** 0.5)
    spread = random.standard_normal((mels.shape[2], BEATS[1] * BEATS[2]), np.float32)
    return np.asarray(mels @ spread).reshape(count, *BEATS)


def section_names(machine: str, count: int, tests: int) -> list[str]:
    """DCASE names in the order of their paths: `tests` test clips, then the train clips."""
    kinds = [
        f"{machine}/test/section_00_{domain}_test_{label}"
        for domain in ("source", "target")
        for label in ("anomaly", "normal")
        for _ in range(tests // 4)
    ]
    kinds += [f"{machine}/train/section_00_source_train_normal"] * (count - len(kinds))
    return [f"{kind}_{number:06d}_noAttribute.wav" for number, kind in enumerate(kinds)]


def write_sections(path: Path, clips: Clips, sections: int = 1, tests: int | None = None) -> Path:
    """A cache whose sections all hold these clips, a sixth of them as tests."""
    arrays: dict[str, Frames] = {}
    for number in range(sections):
        names = section_names(f"machine{number}", len(clips), tests or len(clips) // 6)
        arrays |= dict(zip(names, clips, strict=True))
    import_arrays(arrays, path)
    return path


def noise(shape: tuple[int, ...], seed: int = 0) -> Frames:
    return 0.05 * np.random.default_rng(seed).standard_normal(shape, np.float32)


def write_recordings(folder: Path, count: int, samples: int) -> Path:
    """A DCASE folder in which every clip is the same noise."""
    buffer = io.BytesIO()
    soundfile.write(buffer, noise((samples,)), RATE, format="WAV")
    for split in ("train", "test"):
        (folder / "machine" / split).mkdir(parents=True)
    for name in section_names("machine", count, count // 6):
        (folder / name).write_bytes(buffer.getvalue())
    return folder


@dataclass
class Workload:
    """`quick` shrinks every size, to see that all works; its ratios mean little."""

    scratch: Path
    cache: str | None
    quick: bool
    sound: str | None = None

    def size(self, full: int, small: int) -> int:
        return small if self.quick else full

    @property
    def is_generated(self) -> bool:
        return self.cache is None and self.sound is None

    @property
    def rounds(self) -> int:
        return self.size(5, 1)

    @cached_property
    def section(self) -> Clips:
        """One DCASE section's worth of clips."""
        count = self.size(1200, 48)
        if self.cache is None:
            return generate(count, BEATS) if self.sound is None else from_sound(self.sound, count)
        with open_cache(self.cache, layer=max(cache_layers(self.cache), default=None)) as cache:
            sections, _ = plan_sections(cache, None)
            positions = max((one.positions for one in sections), key=len)[:count]
            if len(positions) < 24:
                raise AsdpoolError(f"{cache.location}: the benchmark needs a section of 24 clips")
            clips = [cache.frames(position) for position in positions]
        return np.stack(clips) if len({len(clip) for clip in clips}) == 1 else clips

    @cached_property
    def section_cache(self) -> Path:
        return write_sections(self.scratch / "section.zarr", self.section)

    def describe(self, clips: Clips) -> str:
        """As in ``300 x (62 x 6144)``."""
        steps = sorted({len(clip) for clip in clips})
        time = f"{steps[0]}" if len(steps) == 1 else f"{steps[0]}..{steps[-1]}"
        return f"{len(clips)} clips of {time} x {clips[0][0].size}"

    def asdpool(self, *arguments: object, threads: int | None = None, **variables: str) -> Usage:
        """Run a command as the user does."""
        variables["ASDPOOL_THREADS"] = str(threads or thread_count())
        return python("-m", "asdpool", *arguments, environment=os.environ | variables)
