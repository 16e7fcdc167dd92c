"""The pooling engine: any list of settings, in one pass over the clips."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from asdpool.common.errors import AsdpoolError
from asdpool.common.progress import Advance
from asdpool.common.threads import thread_count, thread_map
from asdpool.pool.inputs import (
    ClipReader,
    ClipsLike,
    Doubles,
    Floats,
    Run,
    Statistics,
    aligned_empty,
)
from asdpool.pool.operators import POWER, Pooling, parse_pooling
from asdpool.pool.preprocessing import Preprocessing, parse_preprocessing

# A run of clips stays in the processor's cache from one kernel to the next, yet each call is long
# enough for the time under the GIL not to count.
RUN_BYTES = 2 << 20
SINGLE_PASS_RUN_BYTES = 32 << 20  # where nothing is read twice
FETCHED_RUN_BYTES = 8 << 20  # the same, for clips that are read as they are needed
MIN_TASK_BYTES = 1 << 20
MAX_TASK_BYTES = 64 << 20
MIN_TASKS = 8  # for each thread, so that the threads finish together

Empty = Callable[[tuple[int, ...]], Floats]  # gives the memory for the vectors


def pool_frames(
    clips: ClipsLike,
    spec: str | Pooling,
    *,
    preprocessing: str | Preprocessing = "none",
    band_weights: bool = False,
) -> Floats:
    """Pool each clip's frames into one vector.

    Parameters
    ----------
    clips
        An array ``(N, time, values)`` or ``(N, time, bands, channels)``, or a sequence of clips
        whose lengths may differ. float32 and float16 are read in place.
    spec
        The setting, such as ``"max"`` or ``"rdp-gem:gamma=9,p=3"``.
    preprocessing
        What is done to each value first, such as EAT's ``"clamp+tanh"``.
    band_weights
        Take RDP's deviations in each band apart, instead of over the whole frame.

    Returns
    -------
    float32 ``(N, values)`` or ``(N, bands, channels)``.

    Examples
    --------
    >>> pool_frames([[[1, 2], [3, 0]], [[5, 5]]], "max").tolist()
    [[3.0, 2.0], [5.0, 5.0]]
    """
    pooled = pool_many(clips, [spec], preprocessing=preprocessing, band_weights=band_weights)
    return np.asarray(pooled[0])


def pool_many(
    clips: ClipsLike,
    poolings: Iterable[str | Pooling],
    *,
    preprocessing: str | Preprocessing = "none",
    band_weights: bool = False,
    names: Sequence[str] | None = None,
    advance: Advance | None = None,
) -> Floats:
    """`pool_frames` for several settings, which share their work: ``(settings, N, *frame shape)``.

    Each ``clips[i]`` is fetched exactly once, so the sequence may be lazy: the first by the calling
    thread, the others by the workers. `names` name the clips in errors, and ``advance(n)`` is told
    of each n clips done. A setting's vectors are the same, bit for bit, whatever the other
    settings, the other clips or the number of threads.
    """
    if isinstance(poolings, str | Pooling):
        raise AsdpoolError(f"poolings must be a list; for {poolings} alone, use pool_frames")
    settings = [parse_pooling(pooling) for pooling in poolings]
    pooled = pool_each(
        clips, settings, parse_preprocessing(preprocessing), band_weights, names, advance
    )
    if isinstance(pooled, list) and len({vectors.shape for vectors in pooled}) > 1:
        raise AsdpoolError("these operators give vectors of different widths; pool them apart")
    return np.asarray(pooled)


def pool_each(
    clips: ClipsLike,
    poolings: Sequence[Pooling],
    preprocessing: Preprocessing,
    band_weights: bool,
    names: Sequence[str] | None,
    advance: Advance | None,
    empty: Empty | None = None,
    statistics: Statistics | None = None,
) -> Floats | list[Floats]:
    """As `pool_many`, but a list where users' operators take part, as their widths may differ.

    `statistics` starts as an empty dict. Given again with the same clips, it saves RDP the pass
    that measures their deviations, and changes no vector.
    """
    from asdpool.pool.batch import Batch, apply_operator, stack_vectors
    from asdpool.pool.plan import Plan

    for pooling in poolings:
        pooling.check_band_weights(band_weights)
    source = ClipReader(clips, names)
    compiled = [pooling for pooling in poolings if pooling.is_built_in]
    custom: dict[Pooling, dict[int, Floats]] = {p: {} for p in poolings if not p.is_built_in}
    plan = Plan(compiled, source, preprocessing, band_weights, statistics)

    def pool(first: int, run: Run, vectors: Floats) -> None:
        plan.pool(first, run, vectors)
        if custom:
            batch = Batch(source, first, run, preprocessing)
            for pooling, by_clip in custom.items():
                for n in range(len(run)):
                    by_clip[first + n] = apply_operator(pooling, batch, n, source.frame_shape)

    in_memory = isinstance(clips, np.ndarray | list | tuple)
    longer = SINGLE_PASS_RUN_BYTES if in_memory else FETCHED_RUN_BYTES
    run_bytes = longer if plan.single_pass else RUN_BYTES
    vectors = _pool_runs(source, len(compiled), pool, run_bytes, advance, empty)
    if not custom:
        return vectors
    rows = iter(vectors)
    return [
        stack_vectors(p, [custom[p][n] for n in range(source.count)], source)
        if p in custom
        else next(rows)
        for p in poolings
    ]


def weighted_gem(clips: ClipsLike, weights: ArrayLike | Sequence[ArrayLike], p: float) -> Floats:
    """Weighted GeM with the caller's own weights: ``(sum(w max(x, 0)^p) / sum(w))^(1/p)``.

    `clips` and the result are as in `pool_frames`. ``weights[i]`` holds one weight per frame of
    clip i: none negative, and not all zero.

    Examples
    --------
    >>> weighted_gem([[[1.0], [4.0]]], [[2, 1]], p=1).round(3).tolist()
    [[2.0]]
    """
    p = POWER.checked("p", p)
    source = ClipReader(clips)
    try:
        rows = [np.asarray(row, np.float64) for row in weights]  # type: ignore[union-attr]
    except (TypeError, ValueError) as error:
        raise AsdpoolError("weights must hold one row of numbers for each clip") from error
    if len(rows) != source.count:
        raise AsdpoolError(
            f"there are {len(rows)} rows of weights for {source.count} clips; give one per clip"
        )

    from asdpool.pool.batch import Batch
    from asdpool.pool.plan import Setting, Walk, gem_stage

    walk = Walk([Setting(gem_stage(p, np.inf), row=0, p=p, gamma=1)])

    def pool(first: int, run: Run, vectors: Floats) -> None:
        logs = [_log_weights(source, i, rows[i], len(clip)) for i, clip in enumerate(run, first)]
        walk.pool(Batch(source, first, run, Preprocessing()), np.concatenate(logs), vectors)

    vectors: Floats = _pool_runs(source, 1, pool, RUN_BYTES, None)[0]
    return vectors


def _log_weights(source: ClipReader, index: int, weights: Doubles, length: int) -> Doubles:
    """log2 of each weight over the largest."""
    if weights.shape != (length,):
        raise source.error(index, f"has {length} frames, but weights of shape {weights.shape}")
    if not (weights.min() >= 0 and 0 < weights.max() < np.inf):
        raise source.error(index, "its weights must be finite, not negative and not all zero")
    with np.errstate(divide="ignore"):
        logs: Doubles = np.log2(weights)
    logs -= logs.max()
    return logs


def _pool_runs(
    source: ClipReader,
    settings: int,
    pool: Callable[[int, Run, Floats], None],
    run_bytes: int,
    advance: Advance | None,
    empty: Empty | None = None,
) -> Floats:
    """Have `pool` fill in the vectors, run by run, on the worker threads."""
    try:
        shape = settings, source.count, source.width
        vectors = (empty or aligned_empty)(shape)
    except MemoryError as error:
        raise AsdpoolError(
            f"the vectors of {settings} settings and {source.count} clips need "
            f"{4e-9 * settings * source.count * source.width:.0f} GB; pool fewer at a time"
        ) from error

    # Until it has seen a large block freed, glibc returns each run's memory to the system, and
    # touching it anew takes twice as long as reading the frames.
    np.empty(30 << 20, np.uint8)

    def work(indices: range) -> None:
        for first, run in source.runs(indices, run_bytes):
            pool(first, run, vectors)
            if advance:
                advance(len(run))

    share = source.count * source.clip_bytes // (MIN_TASKS * thread_count())
    step = max(1, min(max(share, MIN_TASK_BYTES), MAX_TASK_BYTES) // source.clip_bytes)
    everything = range(source.count)
    thread_map(work, [everything[first : first + step] for first in everything[::step]])
    return vectors.reshape(settings, source.count, *source.frame_shape)
