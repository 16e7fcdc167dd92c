"""How a sweep scales with sections and with Dask workers."""

import shutil
import time
from collections.abc import Iterator
from operator import attrgetter

from distributed import Client, LocalCluster

from asdpool import sweep
from asdpool.bench.measure import Row, check_agreement, cost, speedup
from asdpool.bench.sweeps import run_sweep
from asdpool.bench.workload import Workload, write_sections


def many_sections(workload: Workload) -> Iterator[Row]:
    """Ten sections against one, and two Dask workers against one."""
    clips, folder = workload.section[:600], workload.scratch / "sections"
    caches = {n: write_sections(folder / f"{n}.zarr", clips, n) for n in (1, 10)}
    single, ten = (
        min(
            (run_sweep(workload, cache)[0] for _ in range(workload.size(2, 1))),
            key=attrgetter("seconds"),
        )
        for cache in caches.values()
    )
    work = f"sweep of ten sections of {len(clips)} clips"
    yield cost(work, ten.seconds, "one section", single.seconds)
    yield cost(f"{work}: peak memory", ten.megabytes, "one section", single.megabytes, "MB")
    seconds, figures = [], []
    for workers in (1, 2):
        with (
            LocalCluster(
                n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            sweep(caches[10], pool="mean", client=client)  # the workers import their libraries
            start = time.perf_counter()
            rows = sweep(caches[10], client=client)
            seconds.append(time.perf_counter() - start)
            figures.append([row["score"] for row in rows])
    check_agreement("Dask", figures[0], figures[1], 0.0)
    yield speedup("that sweep on two Dask workers", seconds[1], {"one worker": seconds[0]})
    shutil.rmtree(folder)
