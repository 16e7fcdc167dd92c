"""Reading clips' frames and verifying them: straight from a disk, or ahead from an object store."""

import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import overload

from asdpool.common.progress import progress
from asdpool.common.threads import thread_map
from asdpool.storage.container import Container
from asdpool.storage.log import REMOTE_REQUESTS, Stored
from asdpool.storage.model import DamagedCacheError, Frames, Provenance
from asdpool.storage.objects import Bytes
from asdpool.storage.records import checksum

BLOCK_BYTES = 4 << 20  # neighbouring clips are fetched in one request of up to this size
AHEAD_BYTES = 32 << 20
KEPT_BYTES = 128 << 20
_CLIPS_A_CHECK = 16


@dataclass(frozen=True)
class Source:
    """A cache's frames. Those recorded before `horizon` are in doubt."""

    container: Container
    provenance: Provenance
    horizon: str = ""

    def read(self, part: str, start: int, n_frames: int) -> Bytes | None:
        container, size = self.container, self.provenance.frame_bytes
        offset = container.frames_offset + start * size
        return container.objects.read(container.frames_key(part), offset, n_frames * size)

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


class View(Sequence[Frames]):
    """Clips that are read and verified when indexed, from any thread."""

    def __init__(self, source: Source, clips: Sequence[Stored], *, ahead: bool = True) -> None:
        self._source, self._clips = source, clips
        self._dtype = source.provenance.stored_dtype
        self._shape = (-1, source.provenance.bands, source.provenance.channels)
        remote = source.container.objects.remote
        self._prefetcher = _Prefetcher(source, clips) if remote and ahead else None

    def __len__(self) -> int:
        return len(self._clips)

    def __iter__(self) -> Iterator[Frames]:
        return map(self.__getitem__, range(len(self)))

    @overload
    def __getitem__(self, position: int) -> Frames: ...
    @overload
    def __getitem__(self, position: slice) -> "View": ...
    def __getitem__(self, position: int | slice) -> "Frames | View":
        if isinstance(position, slice):
            return View(self._source, self._clips[position])
        frames = self.verified(position)
        frames.flags.writeable = False
        return frames

    def verified(self, position: int) -> Frames:
        clip, data = self._clips[position], self._bytes(position)
        if (fault := self._source.fault(clip, data)) or data is None:
            raise DamagedCacheError(
                f"{self._source.container.location}: the frames of {clip.path} are damaged "
                f"({fault}); extract or import again to repair the cache"
            )
        return data.view(self._dtype).reshape(self._shape)

    def _bytes(self, position: int) -> Bytes | None:
        if self._prefetcher:
            return self._prefetcher.read(position)
        clip = self._clips[position]
        return self._source.read(clip.record, clip.start, clip.n_frames)

    def fault(self, position: int) -> str | None:
        return self._source.fault(self._clips[position], self._bytes(position))


def find_faults(source: Source, clips: Sequence[Stored]) -> dict[str, str]:
    """Read all of `clips`, and return what is wrong with the damaged ones, by path."""
    source.container.objects.release()  # a file that is still open may have been deleted since
    ordered = sorted(clips, key=lambda clip: (clip.record, clip.start))
    view = View(source, ordered)
    with progress("Verifying the cache", len(ordered)) as advance:

        def check(first: int) -> list[tuple[str, str]]:
            batch = range(first, min(first + _CLIPS_A_CHECK, len(ordered)))
            faults = [(ordered[i].path, fault) for i in batch if (fault := view.fault(i))]
            advance(len(batch))
            return faults

        batches = thread_map(check, range(0, len(ordered), _CLIPS_A_CHECK))
    return dict(sorted(fault for batch in batches for fault in batch))


@dataclass
class _Block:
    part: str
    start: int
    n_frames: int


class _Prefetcher:
    """Fetches runs of neighbouring clips before they are asked for, and keeps the latest few."""

    def __init__(self, source: Source, clips: Sequence[Stored]) -> None:
        self._source, self._clips = source, clips
        self._frame_bytes = source.provenance.frame_bytes
        self._blocks: list[_Block] = []
        self._block_of: list[int] = []
        for clip in clips:
            if not self._extends_last_block(clip):
                self._blocks.append(_Block(clip.record, clip.start, 0))
            self._blocks[-1].n_frames += clip.n_frames
            self._block_of.append(len(self._blocks) - 1)
        self._kept: OrderedDict[int, Future[Bytes | None]] = OrderedDict()
        self._kept_bytes = 0
        self._lock = threading.Lock()
        # Its threads start on demand and end when the view is dropped.
        self._executor = ThreadPoolExecutor(REMOTE_REQUESTS, "asdpool-prefetch")

    def _extends_last_block(self, clip: Stored) -> bool:
        if not self._blocks:
            return False
        last = self._blocks[-1]
        follows = (last.part, last.start + last.n_frames) == (clip.record, clip.start)
        return follows and (last.n_frames + clip.n_frames) * self._frame_bytes <= BLOCK_BYTES

    def _size(self, number: int) -> int:
        return self._blocks[number].n_frames * self._frame_bytes

    def _request(self, number: int) -> Future[Bytes | None]:
        if number not in self._kept:
            block = self._blocks[number]
            self._kept[number] = self._executor.submit(
                self._source.read, block.part, block.start, block.n_frames
            )
            self._kept_bytes += self._size(number)
        self._kept.move_to_end(number)
        return self._kept[number]

    def _forget(self, number: int) -> None:
        if self._kept.pop(number, None):
            self._kept_bytes -= self._size(number)

    def read(self, position: int) -> Bytes | None:
        number, clip = self._block_of[position], self._clips[position]
        with self._lock:
            wanted, budget = self._request(number), AHEAD_BYTES
            for later in range(number + 1, min(number + REMOTE_REQUESTS, len(self._blocks))):
                if (budget := budget - self._size(later)) < 0:
                    break
                self._request(later)
            while self._kept_bytes > KEPT_BYTES:
                self._forget(next(iter(self._kept)))
        if wanted.exception():
            with self._lock:
                self._forget(number)  # so that asking again tries again
        data = wanted.result()
        first = (clip.start - self._blocks[number].start) * self._frame_bytes
        return None if data is None else data[first : first + clip.n_frames * self._frame_bytes]
