"""``asdpool demo``."""

import os

import click

from asdpool.cli import options
from asdpool.cli.console import print_result
from asdpool.cli.scores import print_results


@click.command()
@click.option("--out", default="asdpool-demo", metavar="DIR", show_default=True)
@options.threads
def demo(out: str) -> None:
    """Run the whole job on synthetic machine sounds."""
    from asdpool import run
    from asdpool.demo import write_demo_data

    print_result("These sounds are synthetic, so the figures say nothing about real machines.")
    data = write_demo_data(os.path.join(out, "sounds"))
    print_result(f"asdpool run {data} --out {out}")
    print_results(run(data, out), out)
