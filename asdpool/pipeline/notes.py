"""Notes on frames that the chosen pooling does not suit."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from weakref import WeakKeyDictionary

import numpy as np

from asdpool.common.errors import Note
from asdpool.pipeline.presets import is_papers_encoder
from asdpool.pipeline.recipes import Pooler
from asdpool.storage import Cache, DamagedCacheError
from asdpool.storage.model import USUAL_BANDS

_CLAMPING = ("gem", "rdp-gem")
_SAMPLED_CLIPS, _SAMPLED_FRAMES = 8, 64
_NEGATIVE_SHARE = 0.25  # midway between rectified and centred values
_SHARES: WeakKeyDictionary[Cache, float] = WeakKeyDictionary()  # a study asks at every trial


def pooling_notes(caches: Sequence[Cache], poolers: Iterable[Pooler]) -> Iterator[Note]:
    """What these poolers lose of the caches' frames. At most a few clips of each are read."""
    clamped = {
        pooler.source
        for pooler in poolers
        if pooler.pooling.operator in _CLAMPING and pooler.preprocessing.low == "none"
    }
    for source, cache in enumerate(caches):
        origin = cache.provenance
        is_foreign = origin.imported or origin.encoder.startswith("hf:")
        if (
            origin.bands > USUAL_BANDS
            and origin.imported
            and all(c.n_frames == 1 for c in cache.clips)
        ):
            text = (
                f"each imported clip is one frame of {origin.bands} bands, so no pooling has an "
                "effect; if that axis is time, import into a new cache with --axes batch,time,dims"
            )
            yield Note(text, "axes")
        # The paper's figures were measured with the clamp, so its encoders get no note.
        if source not in clamped or not is_foreign or is_papers_encoder(origin.encoder):
            continue
        if (share := _negative_share(cache)) > _NEGATIVE_SHARE:
            text = (
                f"about {share:.0%} of the values in the {origin.encoder} frames are negative, and "
                "GeM pooling (gem, rdp-gem) clamps them to zero, which can hide faults; compare "
                "--pool mean or --pool rdp, or shift the frames above zero"
            )
            yield Note(text, "clamp")


def _negative_share(cache: Cache) -> float:
    if cache in _SHARES:
        return _SHARES[cache]
    shares = []
    for index in range(0, len(cache), max(1, -(-len(cache) // _SAMPLED_CLIPS))):
        with suppress(DamagedCacheError):  # pooling names the clip, if it needs it
            frames = cache.view([index])[0]
            shares.append(np.mean(frames[:: -(-len(frames) // _SAMPLED_FRAMES)] < 0))
    return _SHARES.setdefault(cache, float(np.mean(shares)) if shares else 0.0)
