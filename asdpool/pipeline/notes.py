"""What the frames of a cache call for, and notes on those that the settings do not suit."""

from collections.abc import Iterable, Iterator, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from asdpool.common.clips import by_section
from asdpool.common.errors import Note
from asdpool.pipeline.presets import is_papers_encoder
from asdpool.pipeline.recipes import Pooler
from asdpool.storage import Cache
from asdpool.storage.model import USUAL_BANDS

_CLAMPING = ("gem", "rdp-gem")
_SAMPLED_CLIPS, _SAMPLED_FRAMES = 8, 64
_NEGATIVE_SHARE = 0.25  # midway between a rectified and a centred value
_SIGNED: WeakKeyDictionary[Cache, bool] = WeakKeyDictionary()  # a study asks at every trial


def pooling_notes(caches: Sequence[Cache], poolers: Iterable[Pooler]) -> Iterator[Note]:
    """What these poolers leave unheard. At most a few clips of each section are read."""
    clamped = {
        pooler.source
        for pooler in poolers
        if pooler.pooling.operator in _CLAMPING and pooler.preprocessing.low == "none"
    }
    count = max((clip.audio_channels for clip in caches[0].clips), default=0)
    channel, *others = {cache.provenance.channel for cache in caches}
    if channel.isdecimal() and not others and (which := caches[0].provenance.channel_among(count)):
        yield Note(f"the frames are of channel {which}; --channel chooses another", "channel")
    for source, cache in enumerate(caches):
        origin = cache.provenance
        is_unpooled = origin.imported and all(clip.n_frames == 1 for clip in cache.clips)
        if is_unpooled and origin.bands > USUAL_BANDS:
            text = (
                f"each imported clip is one frame of {origin.bands} bands, so no pooling has an "
                "effect; if that axis is time, import into a new cache with --axes batch,time,dims"
            )
            yield Note(text, "axes")
        # The paper's figures were measured with the clamp, so its encoders get no note.
        if source in clamped and not is_papers_encoder(origin.encoder) and is_signed(cache):
            text = (
                f"the {origin.encoder} frames are signed, and GeM pooling (gem, rdp-gem) clamps "
                "them at zero, which can hide faults; compare --pool mean or --pool rdp"
            )
            yield Note(text, "clamp")


def is_signed(cache: Cache) -> bool:
    """Whether some value of the frames is often negative in a section's references."""
    if cache not in _SIGNED:
        sections = by_section(cache.clips).values()
        _SIGNED[cache] = any(_negative_share(cache, rows) > _NEGATIVE_SHARE for rows in sections)
    return _SIGNED[cache]


def _negative_share(cache: Cache, positions: Sequence[int]) -> float:
    clips = cache.clips
    untested = (at for at in positions if clips[at].split != "test")
    references = [at for at in untested if clips[at].label == "normal"]
    chosen = references[:: -(-len(references) // _SAMPLED_CLIPS) or 1]
    excerpts = filter(len, cache.excerpts(chosen, _SAMPLED_FRAMES))
    shares = [np.mean(frames < 0, axis=0) for frames in excerpts]
    return float(np.mean(shares, axis=0).max()) if shares else 0.0
