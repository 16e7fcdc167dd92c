"""How long small commands take, and how long the first use compiles."""

from collections.abc import Iterator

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
    work = f"asdpool score, {workload.describe(clips)}"
    yield cost(work, scored, "import numpy", bare)
    if not workload.quick:
        cold = workload.asdpool(*score, NUMBA_CACHE_DIR=str(workload.scratch / "numba")).seconds
        yield cost("that score's first run, which compiles", cold, "import numpy", bare)
        sweep = ("sweep", cache, "--out")
        fresh = str(workload.scratch / "numba-sweep")
        cold, warm = (
            workload.asdpool(*sweep, workload.scratch / name, NUMBA_CACHE_DIR=fresh).seconds
            for name in ("cold", "warm")
        )
        yield cost("a first sweep of it, which compiles", cold, "warm", warm)
