"""Reading clips' frames and verifying them: straight from a disk, or ahead from an object store."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from operator import attrgetter
from typing import overload

import numpy as np

from asdpool.common.progress import progress
from asdpool.common.threads import map_ahead, thread_count
from asdpool.storage.containers.base import Container
from asdpool.storage.containers.objects import Bytes
from asdpool.storage.log import REMOTE_REQUESTS, Stored
from asdpool.storage.model import DamagedCacheError, Frames, Provenance
from asdpool.storage.records import checksum

BLOCK_BYTES = 4 << 20  # neighbouring clips are read together, up to this size
AHEAD_BYTES = 32 << 20
KEPT_BYTES = 128 << 20


@dataclass(frozen=True)
class FrameReader:
    """A cache's frames. Those recorded before `horizon` are in doubt."""

    container: Container
    provenance: Provenance
    horizon: str = ""

    def read(self, part: str, start: int, n_frames: int) -> Bytes | None:
        container, size = self.container, self.provenance.frame_bytes
        offset = container.frames_offset + start * size
        return container.objects.read(container.frames_key(part), offset, n_frames * size)

    def read_block(self, clips: Sequence[Stored]) -> Sequence[Bytes | None]:
        """Each one's data, of clips that follow each other in a part, and so take one read."""
        ends = np.cumsum([clip.n_frames for clip in clips])
        if (data := self.read(clips[0].record, clips[0].start, int(ends[-1]))) is None:
            return [None] * len(clips)
        return np.split(data, ends[:-1] * self.provenance.frame_bytes)

    def fault(self, clip: Stored, data: Bytes | None) -> str | None:
        """Why `data` is not this clip's frames, if it is not."""
        if clip.record < self.horizon:
            return "both copies of a later record are lost, so it may be out of date"
        if data is None:
            problem = "is missing"
        elif len(data) != clip.n_frames * self.provenance.frame_bytes:
            problem = "is cut short"
        elif checksum(data) != clip.checksum:
            problem = "fails its checksum"
        else:
            return None
        return f"{self.container.frames_key(clip.record)} {problem}"

    def frames(self, clip: Stored, data: Bytes | None) -> Frames:
        """`data` as this clip's frames, once it is verified."""
        provenance = self.provenance
        if (fault := self.fault(clip, data)) or data is None:
            raise DamagedCacheError(
                f"{self.container.location}: the frames of {clip.path} are damaged "
                f"({fault}); extract or import again to repair the cache"
            )
        shape = (clip.n_frames, provenance.bands, provenance.channels)
        return np.ndarray(shape, provenance.stored_dtype, data)


class View(Sequence[Frames]):
    """Clips that are read and verified when indexed, from any thread."""

    def __init__(self, source: FrameReader, clips: Sequence[Stored]) -> None:
        self._source, self._clips = source, clips
        self._prefetcher = _Prefetcher(source, clips) if source.container.objects.remote else None

    def __len__(self) -> int:
        return len(self._clips)

    @overload
    def __getitem__(self, position: int) -> Frames: ...
    @overload
    def __getitem__(self, position: slice) -> "View": ...
    def __getitem__(self, position: int | slice) -> "Frames | View":
        if isinstance(position, slice):
            return View(self._source, self._clips[position])
        clip = self._clips[position]
        if self._prefetcher:
            data = self._prefetcher.read(position)
        else:
            data = self._source.read(clip.record, clip.start, clip.n_frames)
        frames = self._source.frames(clip, data)
        frames.setflags(write=False)
        return frames


def _blocks(source: FrameReader, clips: Iterable[Stored]) -> list[list[Stored]]:
    blocks: list[list[Stored]] = []
    end, room = ("", 0), 0
    for clip in clips:
        if (clip.record, clip.start) != end or clip.n_frames > room:
            blocks.append([])
            room = BLOCK_BYTES // source.provenance.frame_bytes
        blocks[-1].append(clip)
        end, room = (clip.record, clip.start + clip.n_frames), room - clip.n_frames
    return blocks


def find_faults(source: FrameReader, clips: Sequence[Stored]) -> dict[str, str]:
    """Read all of `clips`, and return what is wrong with the damaged ones, by path."""
    objects = source.container.objects
    objects.release()  # a file that is still open may have been deleted since
    blocks = _blocks(source, sorted(clips, key=attrgetter("record", "start")))
    threads = REMOTE_REQUESTS if objects.remote else thread_count()

    def check(block: list[Stored]) -> list[tuple[str, str | None]]:
        pairs = zip(block, source.read_block(block), strict=True)
        return [(clip.path, source.fault(clip, data)) for clip, data in pairs]

    faults: dict[str, str] = {}
    with progress("Verifying the cache", len(clips)) as advance:
        for found in map_ahead(check, blocks, ahead=2 * threads, threads=threads):
            faults |= {path: fault for path, fault in found if fault}
            advance(len(found))
    return dict(sorted(faults.items()))


class _Prefetcher:
    """Fetches blocks before they are asked for, and keeps the latest few."""

    def __init__(self, source: FrameReader, clips: Sequence[Stored]) -> None:
        blocks, self._lock = _blocks(source, clips), threading.Lock()
        self._places = [(at, n) for at, block in enumerate(blocks) for n in range(len(block))]
        longest = max((sum(clip.n_frames for clip in block) for block in blocks), default=1)
        size = longest * source.provenance.frame_bytes
        self._ahead = min(REMOTE_REQUESTS, AHEAD_BYTES // size)
        # Its threads start on demand and end when the view is dropped.
        executor, read = ThreadPoolExecutor(REMOTE_REQUESTS, "asdpool-prefetch"), source.read_block
        self._request = lru_cache(KEPT_BYTES // size)(lambda at: executor.submit(read, blocks[at]))

    def read(self, position: int) -> Bytes | None:
        block, within = self._places[position]
        last = min(block + self._ahead, self._places[-1][0])
        with self._lock:
            wanted, *_ = map(self._request, range(block, last + 1))
        if wanted.exception():
            self._request.cache_clear()  # so that asking again tries again
        return wanted.result()[within]
