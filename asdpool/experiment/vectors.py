"""The library's `pool`: a cache's pooled vectors, for use elsewhere."""

from collections.abc import Sequence
from pathlib import Path

from asdpool.common.errors import AsdpoolError, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import LayerChoice
from asdpool.common.memory import default_limit, resident
from asdpool.common.progress import progress
from asdpool.encoders.views import encoder_key
from asdpool.evaluation import load_truth
from asdpool.experiment.sections import listing
from asdpool.experiment.vector_files import Arrays, PooledVectors, check_file, write_vectors
from asdpool.pipeline.notes import pooling_notes
from asdpool.pipeline.presets import choose_settings
from asdpool.pipeline.recipes import Pooler
from asdpool.pool import expand_poolings
from asdpool.pool.engine import pool_each
from asdpool.storage.choosing import CacheLike, open_caches
from asdpool.storage.completeness import check_complete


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

    Returns ``paths`` and one float32 array (clips, bands, channels) for each SPEC and `layer`, and
    writes them to `out` as ``.npz``, ``.parquet`` or ``.csv``. A SPEC may hold ranges. As in
    scoring, EAT's frames get their pre-processing unless `preprocessing` says otherwise.

    The result has `to_frame`, and its attributes give the clips' labels and other columns; `truth`,
    as ``"[YEAR=]DIR"``, labels the evaluation clips. With `labels`, an ``.npz`` holds those too.
    """
    specs = [pool] if isinstance(pool, str) else pool
    poolings = list(dict.fromkeys(p for spec in specs for p in expand_poolings(spec)))
    choose = choose_settings(
        "paper", {"preprocessing": preprocessing, "band_weights": band_weights}
    )
    if out is not None:
        check_file(Path(out))
    with open_caches(cache, layer) as layers:
        first, arrays = layers[0], Arrays()
        warn(*(note for opened in layers for note in check_complete(opened)))
        paths = [clip.path for clip in first.clips]
        if any(paths != [clip.path for clip in opened.clips] for opened in layers[1:]):
            raise AsdpoolError(f"{first.name}: its layers hold different clips; pool each alone")
        if len({opened.provenance.layer for opened in layers}) < len(layers) or not poolings:
            raise AsdpoolError("give one cache, and at least one SPEC")
        known = load_truth(truth)
        entries = known.label(*listing(first))[: len(first)]
        warn(*known.notes([listing(first)]))
        widths = sum(opened.provenance.bands * opened.provenance.channels for opened in layers)
        copies = 3 if str(out).lower().endswith(".parquet") else 1  # pandas' and Arrow's
        needed = 4 * copies * len(poolings) * len(paths) * widths
        if needed > default_limit() - resident():
            raise AsdpoolError(
                f"{len(poolings)} settings of {len(paths)} clips need {needed / 1e9:.3g} GB, "
                "more than is safely free; pool fewer settings or layers at a time, or use sweep"
            )
        for opened in layers:
            [settings] = choose([encoder_key(opened.provenance)])
            poolers = (Pooler(0, pooling, settings.preprocessing, False) for pooling in poolings)
            warn(*pooling_notes([opened], poolers))
            with progress("Pooling", len(paths)) as advance:
                clips = opened.view(range(len(paths)))
                pooled = pool_each(
                    clips, poolings, settings.preprocessing, settings.band_weights, paths, advance
                )
            keys = ((opened.provenance.layer, str(pooling)) for pooling in poolings)
            arrays.update(zip(keys, pooled, strict=True))
    vectors = PooledVectors(entries, arrays)
    if out is not None:
        write_vectors(Path(out), vectors, labels)
    return vectors
