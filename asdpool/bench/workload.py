"""What the benchmark runs on: generated frames, frames of real sound, or a cache's."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray

from asdpool.audio.recording import open_recording
from asdpool.bench.measure import Usage, check_agreement, run_python
from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath
from asdpool.common.threads import thread_count, thread_map
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.data.walk import walk_files
from asdpool.evaluation import Rule, combine_terms, section_terms
from asdpool.experiment.sections import plan_sections
from asdpool.extract import import_arrays, load_encoder
from asdpool.pool import pool_frames
from asdpool.storage import cache_layers, open_cache

BEATS = (62, 8, 768)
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


def from_sound(folder: StrPath, count: int) -> Frames:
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
        draw = np.random.default_rng(seed)
        pair = draw.integers(len(waves), size=2)
        parts = (np.roll(waves[n], draw.integers(160_000)) for n in pair)
        wave = np.sum([draw.uniform(0.2, 1) * part for part in parts], axis=0)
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
    tests = tests or len(clips) // 6
    names = (section_names(f"machine{number}", len(clips), tests) for number in range(sections))
    arrays = {name: clip for part in names for name, clip in zip(part, clips, strict=True)}
    import_arrays(arrays, path, axes="time,bands,dims" if clips[0].ndim == 3 else "time,dims")
    return path


def noise(shape: tuple[int, ...], seed: int = 0) -> Frames:
    return 0.05 * np.random.default_rng(seed).standard_normal(shape, np.float32)


def describe(clips: Clips) -> str:
    """As in ``300 clips of 62 x 6144``."""
    steps = dict.fromkeys(str(pick(map(len, clips))) for pick in (min, max))
    return f"{len(clips)} clips of {'..'.join(steps)} x {clips[0][0].size}"


@dataclass
class Workload:
    """The data that all groups share. `quick` shrinks every size, for a smoke test."""

    scratch: Path
    quick: bool
    cache: StrPath | None = None
    sound: StrPath | None = None

    def size(self, full: int, small: int) -> int:
        return small if self.quick else full

    @property
    def rounds(self) -> int:
        return self.size(5, 1)

    @cached_property
    def section(self) -> Clips:
        """One DCASE section's worth of clips."""
        return self.clips(self.size(1200, 48))

    def clips(self, count: int) -> Clips:
        """So many clips, or as many as the cache's largest section has."""
        if self.cache is None:
            return generate(count, BEATS) if self.sound is None else from_sound(self.sound, count)
        with open_cache(self.cache, layer=max(cache_layers(self.cache), default=None)) as cache:
            sections, _ = plan_sections(cache, None)
            positions = max((section.positions for section in sections), key=len)[:count]
            if len(positions) < 24:
                raise AsdpoolError(f"{cache.location}: the benchmark needs a section of 24 clips")
            clips = [cache.frames(position) for position in positions]
        return np.stack(clips) if len({len(clip) for clip in clips}) == 1 else clips

    def mean_vectors(self) -> tuple[Frames, Frames]:
        """The section's references and tests, mean pooled and with their bands joined."""
        vectors = pool_frames(self.section, "mean").reshape(len(self.section), -1)
        return vectors[len(vectors) // 6 :], vectors[: len(vectors) // 6]

    @cached_property
    def test_entries(self) -> list[Entry]:
        """The test clips, which come first in `section`. A reference's version has no label."""
        with open_cache(self.section_cache) as cache:
            [section], _ = plan_sections(cache, None, [cache])
        return [entry for entry in section.entries if entry.split == "test"]

    def check_figures(self, work: str, ours: ArrayLike, their_scores: ArrayLike) -> None:
        """Stop unless our official figures are those of a baseline's scores of the test clips."""
        terms = section_terms(Rule.ACROSS_DOMAINS, self.test_entries, np.asarray(their_scores))
        theirs = combine_terms(Rule.ACROSS_DOMAINS, [np.asarray(terms)], ["machine0"])
        # The baseline's rounding may swap a pair of nearly equal scores.
        check_agreement(work, ours, theirs, 20 / len(self.test_entries) ** 2)

    @cached_property
    def section_cache(self) -> Path:
        return write_sections(self.scratch / "section.zarr", self.section)

    def asdpool(self, *arguments: object, threads: int | None = None, **variables: str) -> Usage:
        """Run a command as the user does."""
        variables["ASDPOOL_THREADS"] = str(threads or thread_count())
        return run_python("-m", "asdpool", *arguments, environment=os.environ | variables)
