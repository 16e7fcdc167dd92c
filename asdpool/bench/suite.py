"""The library's `bench`: which groups there are, and their results as a table, JSON and a plot."""

import importlib.metadata
import pkgutil
import platform
import re
import tempfile
import warnings
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from asdpool.bench.groups import DEFAULT_GROUPS, GROUPS
from asdpool.bench.measure import Row
from asdpool.bench.workload import Workload
from asdpool.common.errors import AsdpoolError, AsdpoolWarning, import_extra
from asdpool.common.files import StrPath
from asdpool.common.outputs import OutputFolder, format_json
from asdpool.common.progress import progress
from asdpool.common.threads import thread_count
from asdpool.report.tables import Table

_LIBRARIES = ("asdpool", "numpy", "numba", "torch", "scikit-learn", "faiss-cpu", "zarr")


@dataclass(frozen=True)
class Benchmark:
    """The rows of each group, and what they were measured on."""

    machine: dict[str, object]
    groups: dict[str, list[Row]]

    def table(self) -> Table:
        rows = [
            [
                *(row.work, _amount(row.ours, row.unit)),
                *(row.against, _amount(row.theirs, row.unit)),
                f"{row.ratio:.4g}" if not row.unit else f"{row.ratio:.2f}x",
                "" if row.target is None else f"{'<=' if row.at_most else '>='} {row.target:g}",
                {True: "met", False: "MISSED", None: ""}[row.met],
            ]
            for rows in self.groups.values()
            for row in rows
        ]
        caption = ", ".join(f"{name} {value}" for name, value in self.machine.items())
        columns = ["work", "asdpool", "against", "that takes", "ratio", "target", ""]
        return Table("Benchmark", columns, rows, caption)

    def to_json(self) -> dict[str, object]:
        rows = [
            {"group": group, **asdict(row), "met": row.met}
            for group, rows in self.groups.items()
            for row in rows
        ]
        return {"machine": self.machine, "rows": rows}


def run_benchmark(
    cache: StrPath | None = None,
    *,
    out: StrPath | None = None,
    groups: Sequence[str] = DEFAULT_GROUPS,
    quick: bool = False,
    sound: StrPath | None = None,
) -> Benchmark:
    """Measure asdpool, the baselines and the machine's limits in one run, with the same threads.

    With `cache`, its largest section's frames replace the generated ones. With `sound`, a
    folder of recordings, frames that are made from those do. `out` gets
    ``bench.json`` and ``bench.svg``. Scratch data goes to the system's temporary folder.
    """
    if unknown := [name for name in groups if name not in GROUPS]:
        raise AsdpoolError(f"there is no group {unknown[0]!r}; there are {', '.join(GROUPS)}")
    if cache and sound:
        raise AsdpoolError("give a cache or a folder of sound, not both")
    folder = None if out is None else OutputFolder(out, "bench", ["bench.json", "bench.svg"])
    torch = import_extra("torch", extra="bench", purpose="The benchmark")
    import_extra("sklearn.metrics", extra="bench", purpose="The benchmark")
    if "scaling" in groups:
        import_extra("distributed", extra="cluster", purpose="The benchmark's group scaling")
    from asdpool.bench.limits import product_rate
    from asdpool.bench.plot import draw_ratios

    torch.set_num_threads(thread_count())
    # Until a block this large has been freed, glibc may hand each of the baselines' temporaries
    # back to the system, which would slow them.
    bytearray(30 << 20)
    with (
        tempfile.TemporaryDirectory(prefix="asdpool-bench-") as scratch,
        threadpool_limits(thread_count()),
        warnings.catch_warnings(),
        progress("Measuring", len(groups)) as advance,
    ):
        warnings.simplefilter("ignore", AsdpoolWarning)  # about the generated data's labels
        workload = Workload(
            Path(scratch), str(cache) if cache else None, quick, str(sound) if sound else None
        )
        machine: dict[str, object] = {
            "processor": _processor(),
            "threads": thread_count(),
            "GFLOP/s": round(product_rate(workload.rounds) / 1e9),
            "sizes": "quick" if quick else "full",
            **{name: _version(name) for name in _LIBRARIES},
        }
        results = Benchmark(machine, {})
        for name in groups:
            measure = pkgutil.resolve_name(f"asdpool.bench.{GROUPS[name]}")
            results.groups[name] = list(measure(workload))
            advance(1)
    if folder:
        rows = [row for rows in results.groups.values() for row in rows]
        folder.write({"bench.json": format_json(results.to_json()), "bench.svg": draw_ratios(rows)})
    return results


def _amount(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        return f"{1000 * value:.3g} ms"
    return f"{value:.0f} {unit}" if value >= 100 else f"{value:.{3 if unit else 4}g} {unit}".strip()


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()


def _version(library: str) -> str:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(library)
    return "unknown"
