"""What the study keeps on disk: each machine's audio, and a cache of it for each encoder.

Each machine of each part has a cache of its own, so a wider or narrower study leaves the others
alone. A cache whose frames were dropped keeps its records, by which the sweep finds its scores.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from asdpool.common.clips import Part, columns_of, entries_of
from asdpool.common.errors import AsdpoolError
from asdpool.common.progress import Say
from asdpool.common.threads import thread_map
from asdpool.data.dataset import find_dataset
from asdpool.evaluation import Truth
from asdpool.extract.sources import Item, file_fingerprint
from asdpool.extract.update import Inventory
from asdpool.fetch.catalogue import DcaseArchive
from asdpool.fetch.job import DownloadPlan
from asdpool.reproduction.choices import DROPPING, MADE, Choices
from asdpool.search.plan import plan_systems
from asdpool.search.store import SectionStore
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
        recipes = choices.readings.grid(system).recipes
        stored = (SectionStore(choices.folder, job).load(recipes) for job in system.jobs)
        if all(scores.keys() >= set(recipes) for scores in stored):
            return planned._replace(step="nothing")
        whole = sum(clip.n_frames for clip in cache.clips) * frames.frame_bytes
    return planned._replace(step="score" if planned.held >= whole else "restore")


def entry_of(archive: DcaseArchive) -> str:
    """An archive's name in the list of owned files."""
    return f"data/{archive.edition}/{archive.key}"


def plan_audio(choices: Choices, sources: Sequence[MachinePart]) -> DownloadPlan:
    """For machines of one edition and part."""
    year, archives = sources[0].year, [archive for source in sources for archive in source.archives]
    return DownloadPlan(year, choices.audio(year).path, archives, choices.mirror)


def fetch_audio(choices: Choices, plan: DownloadPlan, log: Say) -> None:
    """Download, and record as ours the archives that nobody has unpacked there before."""
    folder = choices.audio(plan.edition)
    new = (file.archive for file in plan.missing if not folder.contents(file.archive))
    choices.made.claim(dict.fromkeys(map(entry_of, new), MADE))
    plan.run(lambda line: log(f"DCASE {plan.edition}: {line}"))


def list_clips(choices: Choices, source: MachinePart) -> Inventory:
    """The train and test clips that its archives brought, with their labels."""
    folder = choices.audio(source.year)
    brought = {name for archive in source.archives for name in folder.contents(archive)}
    dataset = find_dataset(folder.path / source.machine)
    files = {
        replace(entry, path=f"{source.machine}/{entry.path}"): str(dataset.file(entry))
        for entry in dataset.entries
        if entry.path in brought and entry.split in ("train", "test")
    }
    if not files or not all(entry.label for entry in files if entry.split == "test"):
        raise AsdpoolError(f"{source} lacks clips or labels; run the command again to fetch them")
    items = [Item(entry.path, file) for entry, file in files.items()]
    return Inventory(columns_of(files), items, source.year)


def clips_on_disk(choices: Choices, source: MachinePart) -> dict[str, tuple[str, ...]]:
    """The content hash, label and domain of each clip that is there, by its path."""
    with suppress(AsdpoolError):  # the audio was dropped, or has not come yet
        listing = list_clips(choices, source)
        hashes = thread_map(file_fingerprint, [item.file_name for item in listing.items])
        known = dict(zip((item.path for item in listing.items), hashes, strict=True))
        return {e.path: (known[e.path], e.label, e.domain) for e in entries_of(listing.columns)}
    return {}


def drop_audio(choices: Choices, archives: Iterable[DcaseArchive]) -> None:
    """Delete what these archives brought, if they are ours."""
    ours = [archive for archive in archives if entry_of(archive) in choices.made]
    choices.made.claim(dict.fromkeys(map(entry_of, ours), DROPPING))
    for archive in ours:
        choices.audio(archive.edition).remove(archive)
        choices.made.release([entry_of(archive)])
