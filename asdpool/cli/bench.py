"""``asdpool bench``."""

from typing import TYPE_CHECKING

import click

from asdpool.bench.groups import DEFAULT_GROUPS, GROUPS
from asdpool.cli import options
from asdpool.cli.console import print_result, print_table

if TYPE_CHECKING:
    from asdpool.bench.suite import Benchmark


@click.command()
@click.argument("cache", required=False)
@click.option("--out", default="asdpool-bench", metavar="DIR", show_default=True)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(GROUPS)),
    help=f"Repeatable.  [default: {', '.join(DEFAULT_GROUPS)}]",
)
@click.option("--all", "everything", is_flag=True, help="Run every group.")
@click.option("--quick", is_flag=True, help="Tiny sizes, whose ratios mean little.")
@click.option("--sound", metavar="DIR", help="Make the frames from the recordings in this folder.")
@options.threads
def bench(
    cache: str | None,
    out: str,
    only: tuple[str, ...],
    everything: bool,
    quick: bool,
    sound: str | None,
) -> None:
    """Measure speed against NumPy, torch and scikit-learn.

    It takes some minutes, on generated frames or on those of CACHE, and writes bench.json and
    bench.svg.
    """
    from asdpool.bench import run_benchmark

    groups = list(GROUPS) if everything else only or DEFAULT_GROUPS
    print_benchmark(run_benchmark(cache, out=out, groups=groups, quick=quick, sound=sound))


def print_benchmark(benchmark: "Benchmark") -> None:
    """The rows, and the machine that gave them."""
    table = benchmark.table()
    print_table(table.columns, table.texts)
    print_result(table.caption)
