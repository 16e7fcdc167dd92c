"""The study's unit of work: one encoder's frames of one machine in one part of an edition.

Each has a cache of its own, so a wider or narrower study leaves the others alone. A cache whose
frames were dropped keeps its records, by which the sweep finds its stored scores.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Literal, NamedTuple

from asdpool.common.clips import Part, group_by
from asdpool.common.errors import AsdpoolError
from asdpool.evaluation import Truth
from asdpool.fetch.catalogue import DcaseArchive
from asdpool.reproduction.choices import Choices
from asdpool.search.plan import plan_systems
from asdpool.storage import Provenance, open_cache
from asdpool.storage.location import locate

#: The content hash, label and domain of a machine's clips by their paths, read only if asked for.
ClipsOnDisk = Callable[["MachinePart"], Mapping[str, tuple[str, ...]]]
#: What a cache needs next. "restore" is "extract" for frames that were there once.
Step = Literal["extract", "restore", "score", "nothing"]


class MachinePart(NamedTuple):
    """One machine's clips in one part of an edition, and the archives that hold them."""

    year: int
    part: Part
    machine: str
    archives: tuple[DcaseArchive, ...]

    def __str__(self) -> str:
        return f"{self.year}-{self.part}-{self.machine}"


class PlannedCache(NamedTuple):
    """A cache and its next `step`. `name` is its path, and `held` counts its frames' bytes."""

    encoder: str
    source: MachinePart
    name: str
    step: Step = "extract"
    held: int = 0

    @property
    def needs_audio(self) -> bool:
        return self.step in ("extract", "restore")


def machine_parts(archives: Iterable[DcaseArchive]) -> list[MachinePart]:
    groups = group_by(archives, lambda archive: (archive.edition, archive.part, archive.machine))
    return [MachinePart(*key, tuple(group)) for key, group in sorted(groups.items())]


def frames_folder(frames: Provenance) -> str:
    """Other weights or another precision get another folder, and never mix with these frames.

    The name must outlast any change of the cache's format, or days of extraction would be lost.
    """
    settings = sorted(frames.settings.items())
    deciding = [frames.encoder, frames.weights, frames.layer, frames.dtype, settings]
    digest = hashlib.sha256(json.dumps(deciding).encode()).hexdigest()
    return f"frames/{re.sub(r'[^A-Za-z0-9]+', '-', frames.encoder)[:60]}-{digest[:8]}"


def frame_files(cache: Path) -> list[Path]:
    """The files of a cache that hold nothing but frames."""
    container = locate(cache)
    files = (cache / container.frames_key(name) for name in container.names().begun)
    return [file for file in files if file.is_file()]


def survey_cache(
    choices: Choices, encoder: str, frames: Provenance, source: MachinePart, audio: ClipsOnDisk
) -> PlannedCache:
    """The next step, from what is on disk. No frames are read."""
    planned = PlannedCache(encoder, source, f"{frames_folder(frames)}/{source}.zarr")
    path = choices.folder / planned.name
    if not path.exists():
        return planned
    planned = planned._replace(held=sum(file.stat().st_size for file in frame_files(path)))
    try:
        cache = open_cache(path)
    except AsdpoolError:  # a kill left it half made; extraction mends it, or says why not
        return planned
    with cache:
        is_incomplete = any(clip.reason is None or not choices.skip_bad for clip in cache.absent)
        held = {clip.path: (clip.fingerprint, clip.label, clip.domain) for clip in cache.clips}
        is_outdated = any(held.get(path, now) != now for path, now in audio(source).items())
        if cache.provenance != frames or is_incomplete or is_outdated:
            return planned
        [system], _ = plan_systems([cache], Truth(), fuse=False, find_leaks=False)
        if choices.readings.grid(system).is_stored(choices.folder):
            return planned._replace(step="nothing")
        whole = sum(clip.n_frames for clip in cache.clips) * frames.frame_bytes
    return planned._replace(step="score" if planned.held >= whole else "restore")
