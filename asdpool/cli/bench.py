"""The command that measures this machine's speed."""

from typing import Any

import click

from asdpool.bench.groups import DEFAULT_GROUPS, GROUPS
from asdpool.cli import options
from asdpool.cli.console import print_result, print_table

_ONLY = f"Repeatable.  [default: {', '.join(DEFAULT_GROUPS)}]"


@click.command()
@click.argument("cache", required=False)
@click.option("--out", default="asdpool-bench", metavar="DIR", show_default=True)
@click.option("--only", multiple=True, type=click.Choice(list(GROUPS)), help=_ONLY)
@click.option("--all", "everything", is_flag=True, help="Run every group.")
@click.option("--quick", is_flag=True, help="Tiny sizes, whose ratios mean little.")
@click.option("--sound", metavar="DIR", help="Make the frames from the recordings in this folder.")
@options.repeatable("--pool", "SPEC", "Measure it against the memory's rate, and no group.")
@options.plugin
@options.threads
def bench(cache: str | None, only: tuple[str, ...], everything: bool, **arguments: Any) -> None:
    """Measure speed against NumPy, torch and scikit-learn.

    It takes some minutes, on generated frames or on those of CACHE, and writes bench.json and
    bench.svg.
    """
    from asdpool.bench import run_benchmark

    groups = list(GROUPS) if everything else only or None
    table = run_benchmark(cache, groups=groups, **arguments).table()
    print_table(table.columns, table.texts)
    print_result(table.caption)
