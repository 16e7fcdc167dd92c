"""What the benchmark runs on: generated frames of real shapes, or the user's own cache."""

import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from asdpool.bench.measure import Usage, python
from asdpool.common.errors import AsdpoolError
from asdpool.common.threads import thread_count
from asdpool.experiment.sections import plan_sections
from asdpool.extract import import_arrays
from asdpool.storage import open_cache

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


@dataclass
class Workload:
    """`quick` shrinks every size, to see that all works; its ratios mean little."""

    scratch: Path
    cache: str | None
    quick: bool

    def size(self, full: int, small: int) -> int:
        return small if self.quick else full

    @property
    def rounds(self) -> int:
        return self.size(5, 1)

    @cached_property
    def section(self) -> Clips:
        """One DCASE section's worth of clips."""
        count = self.size(1200, 48)
        if self.cache is None:
            return generate(count, BEATS)
        with open_cache(self.cache) as cache:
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
