"""The library's `pool`: a cache's pooled vectors, for use elsewhere."""

import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath, refuse_foreign, replacing
from asdpool.common.layers import LayerChoice
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import progress
from asdpool.encoders.views import encoder_key
from asdpool.evaluation import load_truth
from asdpool.experiment.sections import listing
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.presets import choose_settings
from asdpool.pipeline.recipes import Pooler
from asdpool.pool import expand_poolings
from asdpool.pool.engine import pool_each
from asdpool.storage.choosing import CacheLike, open_caches
from asdpool.storage.completeness import check_complete

_SIGNATURE = b"asdpool pooled vectors"
_COLUMNS = ("labels", "machines", "sections", "splits", "domains", "parts")


class PooledVectors(dict[str, NDArray[Any]]):
    """``paths`` and an array for each SPEC, as keys. What else is known of the clips is attributes.

    Attributes
    ----------
    labels, machines, sections, splits, domains, parts : ndarray of str, (clips,)
        In the order of ``paths``, with the words of ``scores.csv``. ``""`` is not known.
    """

    def __init__(self, clips: Sequence[Entry], vectors: dict[str, NDArray[Any]]) -> None:
        super().__init__(paths=np.array([clip.path for clip in clips]), **vectors)
        self.labels = np.array([clip.label for clip in clips])
        self.machines = np.array([clip.machine for clip in clips])
        self.sections = np.array([clip.section for clip in clips])
        self.splits = np.array([clip.split for clip in clips])
        self.domains = np.array([clip.domain for clip in clips])
        self.parts = np.array([clip.part for clip in clips])


def pool_cache(
    cache: CacheLike,
    pool: str | Sequence[str],
    *,
    out: StrPath | None = None,
    layer: LayerChoice = None,
    preprocessing: str | None = None,
    band_weights: bool | None = None,
    truth: StrPath | Sequence[StrPath] = (),
    labels: bool = False,
) -> PooledVectors:
    """Pool every clip under every SPEC, in one pass over the cache.

    Returns ``paths`` and one float32 array (clips, bands, channels) for each SPEC, and writes them
    to `out` as an ``.npz`` file. A SPEC may hold ranges. As in scoring, EAT's frames get their
    pre-processing unless `preprocessing` says otherwise. `layer` is one of the cache's layers.

    The result's attributes give the clips' labels and other columns; `truth`, as ``"[YEAR=]DIR"``,
    labels the evaluation clips. With `labels`, the file holds those arrays too.
    """
    specs = [pool] if isinstance(pool, str) else pool
    poolings = list(dict.fromkeys(p for spec in specs for p in expand_poolings(spec)))
    choose = choose_settings(
        "paper", {"preprocessing": preprocessing, "band_weights": band_weights}
    )
    if out is not None:
        refuse_foreign(Path(out), "a file of pooled vectors", _is_ours)
    with open_caches(cache, layer) as (opened, *others):
        if others:
            raise AsdpoolError(
                "a file of vectors holds one layer; pool each into a file of its own"
            )
        warn(*check_complete(opened))
        known = load_truth(truth)
        entries = known.label(*listing(opened))[: len(opened)]
        warn(*known.notes([listing(opened)]))
        frame = opened.provenance
        needed = 4 * len(poolings) * len(opened) * frame.bands * frame.channels
        if needed > default_limit() - resident():
            raise AsdpoolError(
                f"{len(poolings)} settings of {len(opened)} clips need {needed / 1e9:.3g} GB, "
                "more than is safely free; pool fewer settings at a time, or use sweep"
            )
        [settings] = choose([encoder_key(frame)])
        poolers = (Pooler(0, pooling, settings.preprocessing, False) for pooling in poolings)
        warn(*pooling_notes([opened], poolers))
        paths = [clip.path for clip in opened.clips]
        with progress("Pooling", len(paths)) as advance:
            clips = opened.view(range(len(paths)))
            vectors = pool_each(
                clips, poolings, settings.preprocessing, settings.band_weights, paths, advance
            )
    arrays = PooledVectors(entries, dict(zip(map(str, poolings), vectors, strict=True)))
    columns = {name: getattr(arrays, name) for name in _COLUMNS if labels}
    if out is not None:
        with replacing(Path(out)) as temporary, zipfile.ZipFile(temporary, "w") as file:
            file.comment = _SIGNATURE
            for name, array in (arrays | columns).items():
                with file.open(f"{name}.npy", "w", force_zip64=True) as stream:
                    np.save(stream, array, allow_pickle=False)
    return arrays


def _is_ours(path: Path) -> bool:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as file:
        return file.comment == _SIGNATURE
    return False
