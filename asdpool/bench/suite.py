"""Running the benchmark's groups, and their results as a table, JSON and a plot."""

import importlib.metadata
import pkgutil
import platform
import re
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import humanize
from threadpoolctl import threadpool_limits

from asdpool.bench.groups import DEFAULT_GROUPS, GROUPS
from asdpool.bench.measure import Row
from asdpool.bench.workload import Workload
from asdpool.common.errors import AsdpoolError, AsdpoolWarning, import_extra
from asdpool.common.files import StrPath
from asdpool.common.outputs import OutputFolder, format_json
from asdpool.common.progress import progress
from asdpool.common.threads import thread_count
from asdpool.report.plots import BLUE, GREY, canvas, encode
from asdpool.report.tables import Table

_LIBRARIES = ("asdpool", "numpy", "numba", "torch", "scikit-learn", "faiss-cpu", "zarr")


@dataclass(frozen=True)
class Benchmark:
    """The rows of each group, and what they were measured on."""

    machine: dict[str, object]
    groups: dict[str, list[Row]]

    @property
    def rows(self) -> list[Row]:
        return [row for rows in self.groups.values() for row in rows]

    def table(self) -> Table:
        rows = [
            [row.work, _amount(row.ours, row), row.against, _amount(row.theirs, row), row.verdict]
            for row in self.rows
        ]
        caption = ", ".join(f"{name} {value}" for name, value in self.machine.items())
        columns = ["work", "asdpool", "against", "that takes", "ratio"]
        return Table("Benchmark", columns, rows, caption)

    def to_json(self) -> dict[str, object]:
        rows = [{"group": name, **asdict(row)} for name in self.groups for row in self.groups[name]]
        return {"machine": self.machine, "rows": rows}

    def plot(self) -> bytes:
        """An SVG with one bar for each ratio. Speed-ups are blue."""
        rows = self.rows
        ratios, height = [row.ratio for row in rows], 0.22 * len(rows) + 0.8
        with canvas(11, height) as figure:
            axes = figure.add_axes((0.53, 0.6 / height, 0.43, 1 - 0.7 / height))
            colours = [GREY if row.lower_is_better else BLUE for row in rows]
            bars = axes.barh(range(len(rows)), ratios, height=0.7, color=colours)
            axes.bar_label(bars, [row.verdict for row in rows], padding=3, fontsize=8)
            labels = [f"{row.work} / {row.against}" for row in rows]
            axes.set_yticks(range(len(rows)), labels, fontsize=8)
            axes.set(xscale="log", xlim=(0.1, 4 * max(10, *ratios)), ylim=(len(rows) - 0.4, -0.6))
            axes.xaxis.set_major_formatter("{x:g}")
            return encode(figure)


def run_benchmark(
    cache: StrPath | None = None,
    *,
    out: StrPath | None = None,
    groups: Sequence[str] = DEFAULT_GROUPS,
    quick: bool = False,
    sound: StrPath | None = None,
) -> Benchmark:
    """Measure asdpool, the baselines and the machine's limits in one run, with the same threads.

    Frames are generated, or taken from the largest section of `cache`, or made from the recordings
    in the folder `sound`. `out` gets ``bench.json`` and ``bench.svg``. Scratch data goes to the
    system's temporary folder.
    """
    if unknown := [name for name in groups if name not in GROUPS]:
        raise AsdpoolError(f"there is no group {unknown[0]!r}; there are {', '.join(GROUPS)}")
    if cache and sound:
        raise AsdpoolError("give a cache or a folder of sound, not both")
    folder = output_folder(out)
    import_extra("torch", extra="bench", purpose="The benchmark")
    chosen = {name: pkgutil.resolve_name(f"asdpool.bench.{GROUPS[name]}") for name in groups}
    return measure_groups(chosen, folder, cache=cache, quick=quick, sound=sound)


def output_folder(out: StrPath | None) -> OutputFolder | None:
    """Check that the results can be written, before anything is measured."""
    return None if out is None else OutputFolder(out, "bench", ["bench.json", "bench.svg"])


def measure_groups(
    groups: Mapping[str, Callable[[Workload], Iterable[Row]]],
    folder: OutputFolder | None,
    *,
    quick: bool,
    cache: StrPath | None = None,
    sound: StrPath | None = None,
) -> Benchmark:
    """Run each group's function on one shared workload."""
    import torch

    from asdpool.bench.limits import product_rate

    torch.set_num_threads(thread_count())
    # Until a block this large has been freed, glibc may hand each of the baselines' temporaries
    # back to the system, which would slow them.
    bytearray(30 << 20)
    with (
        tempfile.TemporaryDirectory(prefix="asdpool-bench-") as scratch,
        threadpool_limits(thread_count()),
        warnings.catch_warnings(action="ignore", category=AsdpoolWarning),  # about made-up labels
        progress("Measuring", len(groups)) as advance,
    ):
        workload = Workload(Path(scratch), cache, quick, sound)
        machine: dict[str, object] = {
            "processor": _processor(),
            "threads": thread_count(),
            "GFLOP/s": round(product_rate(workload.rounds) / 1e9),
            "sizes": "quick" if quick else "full",
            **{name: _version(name) for name in _LIBRARIES},
        }
        results = Benchmark(machine, {})
        for name, measure in groups.items():
            results.groups[name] = list(measure(workload))
            advance(1)
    if folder:
        folder.write({"bench.json": format_json(results.to_json()), "bench.svg": results.plot()})
    return results


def _amount(value: float, row: Row) -> str:
    if row.unit == "MB":
        return humanize.naturalsize(1e6 * value)
    return humanize.metric(value, row.unit) if row.unit else f"{value:.4g}"


def _processor() -> str:
    with suppress(OSError):
        if name := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return name[1]
    return platform.processor() or platform.machine()


def _version(library: str) -> str:
    with suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(library)
    return "unknown"
