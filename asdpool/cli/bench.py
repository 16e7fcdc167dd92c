"""``asdpool bench``."""

import click

from asdpool.bench.groups import DEFAULT_GROUPS, GROUPS
from asdpool.cli import options
from asdpool.cli.console import print_result, print_table


@click.command()
@click.argument("cache", required=False)
@click.option("--out", default="asdpool-bench", metavar="DIR", show_default=True)
@click.option(
    "--only",
    multiple=True,
    type=click.Choice(list(GROUPS)),
    help=f"Repeatable.  [default: {', '.join(DEFAULT_GROUPS)}]",
)
@click.option("--all", "everything", is_flag=True, help="Every group, which needs 15 GB of disk.")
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
    table = run_benchmark(cache, out=out, groups=groups, quick=quick, sound=sound).table()
    print_table(table.columns, table.texts)
    print_result(table.caption)
