"""Running the benchmark's groups, and their results as a table, JSON and a plot."""

import platform
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib.metadata import distributions
from pathlib import Path
from pkgutil import resolve_name

from threadpoolctl import threadpool_limits

from asdpool.bench.groups import DEFAULT_GROUPS, GROUPS
from asdpool.bench.measure import Row
from asdpool.bench.workload import Workload
from asdpool.common.errors import AsdpoolError, AsdpoolWarning, import_extra
from asdpool.common.files import StrPath
from asdpool.common.formats import format_json
from asdpool.common.outputs import OutputFolder
from asdpool.common.progress import progress
from asdpool.common.threads import thread_count
from asdpool.pool import expand_poolings
from asdpool.report.plots import BLUE, GREY, canvas, encode
from asdpool.report.tables import Table

_LIBRARIES = ("asdpool", "numpy", "numba", "torch", "scikit-learn", "faiss-cpu", "zarr")


@dataclass(frozen=True)
class Benchmark:
    """The rows, and the machine that they were measured on, as in ``bench.json``."""

    machine: dict[str, object]
    rows: list[Row]

    def table(self) -> Table:
        rows = [
            [row.work, row.shown(row.ours), row.against, row.shown(row.theirs), row.verdict]
            for row in self.rows
        ]
        caption = ", ".join(f"{name} {value}" for name, value in self.machine.items())
        columns = ["work", "asdpool", "against", "that takes", "ratio"]
        return Table("Benchmark", columns, rows, caption)

    def plot(self) -> bytes:
        """An SVG with one bar for each ratio. Speed-ups are blue."""
        rows, ratios = self.rows, [row.ratio for row in self.rows]
        with canvas(11, 0.22 * len(rows) + 0.8) as figure:
            figure.set_layout_engine("tight")
            axes = figure.add_subplot()
            labels = [f"{row.work} / {row.against}" for row in rows]
            colours = [GREY if row.lower_is_better else BLUE for row in rows]
            bars = axes.barh(range(len(rows)), ratios, color=colours, tick_label=labels, log=True)
            axes.bar_label(bars, [row.verdict for row in rows], padding=3)
            axes.set_xlim(min(0.2, *ratios) / 2, 4 * max(10, *ratios))
            axes.set_ylim(len(rows) - 0.4, -0.6)
            axes.xaxis.set_major_formatter("{x:g}")
            return encode(figure)


def run_benchmark(
    cache: StrPath | None = None,
    *,
    out: StrPath | None = None,
    groups: Sequence[str] | Mapping[str, Callable[[Workload], Iterable[Row]]] | None = None,
    pool: str | Sequence[str] = (),
    quick: bool = False,
    sound: StrPath | None = None,
) -> Benchmark:
    """Measure asdpool, the baselines and the machine's limits in one run, with the same threads.

    Frames are generated, or taken from the largest section of `cache`, or made from the recordings
    in the folder `sound`. `out` gets ``bench.json`` and ``bench.svg``. Scratch data goes to the
    system's temporary folder. `groups` are names, or functions of your own by name. Each SPEC in
    `pool` is measured against the memory's rate, and then no group runs unless it is named.
    """
    specs = [pool] if isinstance(pool, str) else pool
    poolings = list(dict.fromkeys(pooling for spec in specs for pooling in expand_poolings(spec)))
    groups = (() if poolings else DEFAULT_GROUPS) if groups is None else groups
    if not isinstance(groups, Mapping) and (unknown := sorted(set(groups) - GROUPS.keys())):
        raise AsdpoolError(f"there is no group {unknown[0]!r}; there are {', '.join(GROUPS)}")
    if cache and sound:
        raise AsdpoolError("give a cache or a folder of sound, not both")
    torch = import_extra("torch", extra="bench", purpose="The benchmark")
    from asdpool.bench.baselines import product_rate
    from asdpool.bench.pooling import named_poolings

    if not isinstance(groups, Mapping):
        groups = {name: resolve_name(f"asdpool.bench.{GROUPS[name]}") for name in groups}
    chosen = {**groups, **({"pool": partial(named_poolings, poolings)} if poolings else {})}
    folder = None if out is None else OutputFolder(out, "bench", ["bench.json", "bench.svg"])
    torch.set_num_threads(thread_count())
    # Until a block this large has been freed, glibc may hand each of the baselines' temporaries
    # back to the system, which would slow them.
    bytearray(30 << 20)
    with (
        tempfile.TemporaryDirectory(prefix="asdpool-bench-") as scratch,
        threadpool_limits(thread_count()),
        warnings.catch_warnings(action="ignore", category=AsdpoolWarning),  # about made-up labels
        progress("Measuring", len(chosen)) as advance,
    ):
        workload = Workload(Path(scratch), quick, cache, sound)
        machine: dict[str, object] = {
            "processor": _processor(),
            "threads": thread_count(),
            "GFLOP/s": round(product_rate(workload.rounds) / 1e9),
            "sizes": "quick" if quick else "full",
            **{name: found.version for name in _LIBRARIES for found in distributions(name=name)},
        }
        results = Benchmark(machine, [])
        for name, measure in chosen.items():
            results.rows.extend(replace(row, group=name) for row in measure(workload))
            advance(1)
    if folder:
        shares = [row.ratio for row in results.rows if row.group == "extraction"]
        content = asdict(results) | ({"extraction_share": shares[0]} if shares else {})
        folder.write({"bench.json": format_json(content), "bench.svg": results.plot()})
    return results


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()
