"""Whether caches hold the same recordings, so that their scores can be compared or fused."""

from collections.abc import Sequence

from asdpool.common.errors import AsdpoolError, some_of
from asdpool.data.layouts.names import file_stem
from asdpool.storage import Cache, Clip


def check_same_clips(caches: Sequence[Cache]) -> None:
    """Refuse to fuse caches that do not hold the same recordings in the same roles."""
    first, *others = caches
    for other in others:
        if cause := mismatch(first.clips, other.clips):
            raise AsdpoolError(
                f"{first.location} and {other.location} do not match: {cause}; extract both from "
                "the same data"
            )


def mismatch(ours: Sequence[Clip], theirs: Sequence[Clip]) -> str | None:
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
