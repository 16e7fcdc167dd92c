"""How long small commands take, and how long the first use compiles."""

from collections.abc import Iterator
from functools import partial

from asdpool.bench.measure import Row, cost, run_python
from asdpool.bench.workload import Workload, generate, write_sections

_VALVE_CLIPS, _VALVE_TESTS, _LOGMEL = 115, 80, (311, 8, 16)


def start_up(workload: Workload) -> Iterator[Row]:
    """Whole processes against Python's import of NumPy alone."""
    clips = 50 + 10 * generate(_VALVE_CLIPS, _LOGMEL)
    cache = write_sections(workload.scratch / "small.zarr", clips, tests=_VALVE_TESTS)
    score = ("score", cache, "--out", workload.scratch / "small")
    workload.asdpool(*score)
    rounds = [
        (run_python("-c", "import numpy"), workload.asdpool("--help"), workload.asdpool(*score))
        for _ in range(workload.rounds)
    ]
    bare, shown, scored = (min(run.seconds for run in runs) for runs in zip(*rounds, strict=True))
    yield cost("asdpool --help", shown, "import numpy", bare)
    yield cost(f"asdpool score, {workload.describe(clips)}", scored, "import numpy", bare)
    if workload.quick:
        return
    cold = workload.asdpool(*score, NUMBA_CACHE_DIR=str(workload.scratch / "numba")).seconds
    yield cost("that score's first run, which compiles", cold, "import numpy", bare)
    sweep = partial(workload.asdpool, NUMBA_CACHE_DIR=str(workload.scratch / "numba-sweep"))
    cold, warm = (sweep("sweep", cache, "--out", workload.scratch / out).seconds for out in "ab")
    yield cost("a first sweep of it, which compiles", cold, "warm", warm)
