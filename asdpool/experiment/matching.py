"""Which clips are the same recording: in several caches, or as versions of it in one.

For versions, take whether the step between neighbouring values rises or falls from frame to frame.
Gain, timbre and the machine's steady sound cancel in those signs. What is left is the noise of that
very moment, which survives another format or rate, and which no other recording shares.
"""

from collections.abc import Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import by_section
from asdpool.common.errors import AsdpoolError, some_of
from asdpool.common.threads import even_slices
from asdpool.data.layouts.editions import official_parts
from asdpool.data.layouts.names import file_stem
from asdpool.score.arrays import Ints, sample
from asdpool.storage import Cache, Clip

_BRIEF, _LONG = 1024, 16384  # signs of a clip: the first find suspects, and the second judge them
_ALIKE = 0.3  # the signs of versions correlate by 0.5 or more, and those of strangers by about 0
_CHANCE = 8  # standard errors
_MOST_VALUES = 512  # of a frame
_OFFICIAL_SIZE = 400  # references; every section of DCASE has more
_FOUND: WeakKeyDictionary[Cache, list[tuple[str, str]]] = WeakKeyDictionary()


def check_same_clips(caches: Sequence[Cache], positions: Sequence[Sequence[int]] = ()) -> None:
    """Refuse caches whose clips, or those at each one's `positions`, are not the same."""
    clips = [cache.clips for cache in caches]
    for number, chosen in enumerate(positions):
        clips[number] = [clips[number][at] for at in chosen]
    for other, theirs in zip(caches[1:], clips[1:], strict=True):
        if cause := _mismatch(clips[0], theirs):
            raise AsdpoolError(
                f"{caches[0].location} and {other.location} do not match: {cause}; extract both "
                "from the same data"
            )


def _mismatch(ours: Sequence[Clip], theirs: Sequence[Clip]) -> str | None:
    """Why two lists of clips are not the same recordings in the same roles, if they are not."""
    if unmatched := sorted({*map(clip_stem, ours)} ^ {*map(clip_stem, theirs)}):
        return f"only one of them has {some_of(unmatched)}"
    if len(ours) != len(theirs):
        return f"they have {len(ours)} and {len(theirs)} clips"
    for clip, other in zip(ours, theirs, strict=True):
        if not same_recording(clip, other):
            return f"{clip.path} is another recording in each"
        for field in ("machine", "section", "split", "domain", "label", "part"):
            if getattr(clip, field) != getattr(other, field):
                return f"{clip.path} has another {field} in each"
    return None


def clip_stem(clip: Clip) -> str:
    """A clip's path without its extension, which an imported array shares with its recording."""
    return "".join(clip.path.rpartition("/")[:2]) + file_stem(clip.path)


def same_recording(clip: Clip, other: Clip) -> bool:
    """Imported arrays have no sample rate, and can be matched by name alone."""
    comparable = clip.sample_rate and other.sample_rate
    return clip_stem(clip) == clip_stem(other) and (
        not comparable or clip.fingerprint == other.fingerprint
    )


def versions(cache: Cache) -> list[tuple[str, str]]:
    """Pairs of a scored clip and a reference of its section that is the same recording, by stem."""
    if cache not in _FOUND:
        stems = list(map(clip_stem, cache.clips))
        _FOUND[cache] = [(stems[clip], stems[reference]) for clip, reference in _versions(cache)]
    return _FOUND[cache]


def _versions(cache: Cache) -> Iterator[tuple[int, int]]:
    clips = cache.clips
    for key, positions in by_section(clips).items():
        train = [at for at in positions if clips[at].split == "train"]
        tests = [at for at in positions if clips[at].split in ("test", "")]
        references = train or [at for at in tests if clips[at].label == "normal"]
        originals = {cache.checksum(at): at for at in references}
        for at in tests:
            if (original := originals.get(cache.checksum(at), at)) != at:
                yield at, original
        # The organisers mix their clips from shared noise, and their split defines the figure.
        if len(train) >= _OFFICIAL_SIZE and official_parts(*key):
            continue
        scored = [at for at in tests if clips[at].label != "anomaly"] if train else references
        if suspects := _alike(cache, scored, references, _BRIEF):
            among = [*(pair[1] for pair in suspects), *sample(np.array(references), 32).tolist()]
            yield from _alike(cache, [pair[0] for pair in suspects], among, _LONG)


def _alike(
    cache: Cache, scored: Sequence[int], references: Sequence[int], size: int
) -> list[tuple[int, int]]:
    """The pairs whose signs correlate far more than by chance, or than with most references."""
    if not (scored and references):
        return []
    everyone = np.union1d(scored, references)
    signs = _signs(cache, everyone, size)
    usual = signs.sum(axis=0, dtype=np.float32) / np.maximum(np.count_nonzero(signs, axis=0), 1)
    rows, columns = (np.flatnonzero(np.isin(everyone, side)) for side in (scored, references))

    def directions(chosen: Ints) -> NDArray[np.float32]:
        """Less what all clips share, such as a test cycle or a transformer's positions."""
        centred = (signs[chosen] - usual.astype(np.float32)) * (signs[chosen] != 0)
        return np.asarray(centred / np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1))

    pairs = []
    blocks = [columns[block] for block in even_slices(len(columns), (1 << 22) // size)]
    for block in even_slices(len(rows), (1 << 24) // max(len(columns), size)):
        ours = directions(rows[block])
        likeness = np.hstack([ours @ directions(theirs).T for theirs in blocks])
        likeness[rows[block, None] == columns] = 0
        counts = np.maximum(np.count_nonzero(signs[rows[block]], axis=1), 1)
        least = np.maximum(_CHANCE / np.sqrt(counts), _ALIKE)
        for row in np.flatnonzero(likeness.max(axis=1) > least):
            # What a quarter of the references share is a way of running, not a recording.
            others = likeness[row, columns != rows[block][row]]
            low, high = np.quantile(others, 0.25), np.quantile(others, 0.75, method="lower")
            fence = max(max(high, 0) + least[row], high + 4 * (high - low))
            found = everyone[columns[likeness[row] > fence]]
            pairs += [(int(everyone[rows[block][row]]), int(other)) for other in found]
    return pairs


def _signs(cache: Cache, positions: Ints, size: int) -> NDArray[np.int8]:
    """Up to `size` signs of each clip. Those that a short or silent clip lacks are 0."""
    width = cache.provenance.bands * cache.provenance.channels
    stride = -(-width // _MOST_VALUES)
    count = 1 + -(-size // max(-(-width // stride) - 1, 1))
    signs = np.zeros((len(positions), size), np.int8)
    for row, frames in enumerate(cache.excerpts(positions.tolist(), count)):
        with np.errstate(all="ignore"):
            steps = np.diff(frames.reshape(-1, width)[:, ::stride].astype(np.float32))
        found = ((steps[1:] > steps[:-1]).view(np.int8) - (steps[1:] < steps[:-1])).ravel()[:size]
        signs[row, : len(found)] = found
    return signs
