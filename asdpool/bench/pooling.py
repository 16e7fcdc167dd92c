"""Pooling clips in memory and straight from a cache."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from asdpool.bench.baselines import memory_readers, numpy_pool, torch_pool
from asdpool.bench.measure import Row, check_agreement, race, speedup
from asdpool.bench.workload import BEATS, Clips, Workload, describe, generate, write_sections
from asdpool.common.errors import import_extra
from asdpool.experiment.vectors import pool_cache
from asdpool.pool import Pooling, parse_pooling, pool_frames
from asdpool.pool.cost import pooling_cost
from asdpool.storage import convert_cache

_POOLINGS = (
    *("mean", "max", "rdp:gamma=10", "rdp-gem:gamma=9,p=3", "gwrp:r=0.9", "gem:p=10"),
    *("gem:p=2.5", "rdp-gem:gamma=9,p=2.5"),
)
_OTHER_SHAPES = ((250, 768), (96, 512), (311, 128))  # Dasheng, OpenL3, logmel
_TOLERANCE = 2e-4  # of the data's scale

BASELINES = {"NumPy": numpy_pool, "torch": torch_pool}


def flattened(clips: Clips) -> Clips:
    """The clips with their bands concatenated, (time, width) each."""
    if isinstance(clips, list):
        return [clip.reshape(len(clip), -1) for clip in clips]
    return clips.reshape(*clips.shape[:2], -1)


def in_memory(workload: Workload) -> Iterator[Row]:
    """Each operator against the faster baseline, and mean and max against reading the memory."""
    return _operators(flattened(workload.section[:300]), workload.rounds, ("mean", "max"))


def named_poolings(poolings: Sequence[Pooling], workload: Workload) -> Iterator[Row]:
    """Each one's rates, and its share of the rate at which memory can be read at all."""
    clips = workload.clips(workload.size(300, 48))
    memory = np.ones(workload.size(1 << 27, 1 << 22), np.float32)  # a few clips would stay cached
    limit = memory.nbytes / min(race(memory_readers(memory), workload.rounds).values())
    for pooling in poolings:
        cost = pooling_cost(clips, pooling, seconds=0.2 * workload.rounds)
        reading = {"reading memory": cost.seconds * cost.bytes_per_second / limit}
        row = speedup(f"{pooling}, {describe(clips)}", cost.seconds, reading)
        rates = {name: rate for name, rate in cost._asdict().items() if name != "seconds"}
        yield replace(row, rates=rates)


def other_shapes(workload: Workload) -> Iterator[Row]:
    """The other encoders' shapes, and clips of different lengths."""
    values = workload.size(40_000_000, 500_000)
    sets: list[Clips] = [generate(values // (t * d), (t, d)) for t, d in _OTHER_SHAPES]
    longest = flattened(generate(workload.size(100, 4), (112, *BEATS[1:])))
    lengths = np.random.default_rng(0).integers(30, 113, len(longest))
    sets.append([clip[:length].copy() for clip, length in zip(longest, lengths, strict=True)])
    for clips in sets:
        yield from _operators(clips, workload.size(2, 1))


def _operators(clips: Clips, rounds: int, light: Sequence[str] = ()) -> Iterator[Row]:
    """A row for each operator, and for the `light` ones another against reading the memory."""
    tolerance = _TOLERANCE * max(float(np.abs(clip).max()) for clip in clips)
    for spec, pooling in zip(_POOLINGS, map(parse_pooling, _POOLINGS), strict=True):
        work, ours = f"{spec}, {describe(clips)}", partial(pool_frames, clips, spec)
        theirs = {name: partial(pool, clips, pooling) for name, pool in BASELINES.items()}
        for name, baseline in theirs.items():
            check_agreement(f"{work}, {name}", ours(), baseline(), tolerance)
        readers = memory_readers(clips) if spec in light and not isinstance(clips, list) else {}
        times = race({"ours": ours, **theirs, **readers}, rounds)
        yield speedup(work, times["ours"], {name: times[name] for name in theirs})
        if readers:
            yield speedup(work, times["ours"], {"reading memory": min(times[n] for n in readers)})


def from_cache(workload: Workload) -> Iterator[Row]:
    """Opening a warm cache and mean pooling it, checksums on, against a plain Zarr array."""
    zarr = import_extra("zarr", extra="bench", purpose="the plain Zarr baseline")
    shortest = min(map(len, given := workload.section[:300]))
    clips = np.stack([clip[:shortest] for clip in given])
    folder, expected = workload.scratch / "stores", clips.mean(axis=1)
    plain = zarr.create_array(folder / "a", data=clips, chunks=clips[:1].shape, compressors=None)
    stores = {"Zarr": write_sections(folder / "a.zarr", clips), "HDF5": folder / "a.h5"}
    convert_cache(stores["Zarr"], stores["HDF5"])
    contenders: dict[str, Callable[[], object]] = {
        "plain": lambda: np.stack([plain[n].mean(axis=0) for n in range(len(clips))])
    }
    for name, path in stores.items():
        convert_cache(path, half := path.with_stem("half"), dtype="float16")
        for key, cache, tolerance in ((name, path, _TOLERANCE), (f"{name} half", half, 1e-3)):
            contenders[key] = pool = partial(pool_cache, cache, "mean")
            check_agreement(key, pool()["mean"], expected, tolerance * float(np.abs(clips).max()))
    times = race(contenders, workload.rounds)
    for name in stores:
        work = f"mean from {name}, {describe(clips)}"
        yield speedup(work, times[name], {"loop over plain Zarr": times["plain"]})
        yield speedup(f"mean from {name}, float16", times[f"{name} half"], {"float32": times[name]})
