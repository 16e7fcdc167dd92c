"""The study's unit of work: one encoder's frames of one machine in one part of an edition.

Each has a cache of its own, so a wider or narrower study leaves the others alone. A cache whose
frames were dropped keeps its records, by which the sweep finds its stored scores.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from asdpool.common.clips import Part
from asdpool.common.errors import AsdpoolError
from asdpool.evaluation import Truth
from asdpool.fetch.catalogue import DcaseArchive
from asdpool.reproduction.choices import StudyChoices
from asdpool.search.dispatch import collect_scores
from asdpool.search.plan import plan_systems
from asdpool.search.store import SectionStore
from asdpool.storage import Provenance, open_cache
from asdpool.storage.location import locate

if TYPE_CHECKING:
    from distributed import Client

#: What a piece needs next. "restore" is "extract" for frames that were there once.
Step = Literal["extract", "restore", "score", "nothing"]


@dataclass(frozen=True)
class Portion:
    """One machine's clips in one part of an edition, and the archives that hold them."""

    year: int
    part: Part
    machine: str
    archives: tuple[DcaseArchive, ...]

    def __str__(self) -> str:
        return f"{self.year}-{self.part}-{self.machine}"


@dataclass(frozen=True)
class StudyPiece:
    """`name` is its cache's path in the study's folder. `held` counts its frames' bytes there."""

    encoder: str
    portion: Portion
    name: str
    step: Step = "extract"
    held: int = 0

    @property
    def needs_audio(self) -> bool:
        return self.step in ("extract", "restore")


def portions_of(archives: Iterable[DcaseArchive]) -> list[Portion]:
    grouped: dict[tuple[int, Part, str], list[DcaseArchive]] = {}
    for one in archives:
        grouped.setdefault((one.edition, one.part, one.machine), []).append(one)
    return [Portion(*key, tuple(own)) for key, own in sorted(grouped.items())]


def frames_folder(made: Provenance) -> str:
    """Other weights or another precision get another folder, and never mix with these frames.

    The name must outlast any change of the cache's format, or days of extraction would be lost.
    """
    deciding = [made.encoder, made.weights, made.layer, made.dtype, sorted(made.settings.items())]
    digest = hashlib.sha256(json.dumps(deciding).encode()).hexdigest()
    return f"frames/{re.sub(r'[^A-Za-z0-9]+', '-', made.encoder)[:60]}-{digest[:8]}"


def frame_files(cache: Path) -> list[Path]:
    """The files of a cache that hold nothing but frames."""
    container = locate(cache)
    files = (cache / container.frames_key(name) for name in container.names().begun)
    return [file for file in files if file.is_file()]


def survey_piece(
    choices: StudyChoices, encoder: str, made: Provenance, portion: Portion
) -> StudyPiece:
    """What is done, as the disk tells it. No frames are read."""
    piece = StudyPiece(encoder, portion, f"{frames_folder(made)}/{portion}.zarr")
    path = choices.folder / piece.name
    if not path.exists():
        return piece
    piece = replace(piece, held=sum(file.stat().st_size for file in frame_files(path)))
    try:
        cache = open_cache(path)
    except AsdpoolError:  # as a kill leaves it early on; extraction mends it, or says why not
        return piece
    with cache:
        if cache.provenance != made or any(
            one.reason is None or not choices.skip_bad for one in cache.absent
        ):
            return piece
        [system], _ = plan_systems([cache], Truth(), fuse=False)
        if all(
            SectionStore(choices.folder, job).load(recipes).keys() >= set(recipes)
            for job, recipes in choices.readings.trial(system).work
        ):
            return replace(piece, step="nothing")
        whole = sum(clip.n_frames for clip in cache.clips) * made.frame_bytes
    return replace(piece, step="score" if piece.held >= whole else "restore")


def score_pieces(
    choices: StudyChoices, pieces: Sequence[StudyPiece], client: "Client | None"
) -> None:
    """Put into the sweep's store all the scores that the study needs of these pieces."""
    with ExitStack() as stack:
        caches = [stack.enter_context(open_cache(choices.folder / one.name)) for one in pieces]
        systems, _ = plan_systems(caches, Truth(), fuse=False)
        work = [one for system in systems for one in choices.readings.trial(system).work]
        collect_scores(work, out=choices.folder, memory=None, client=client)
