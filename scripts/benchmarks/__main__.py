"""Run further groups as `asdpool bench` runs its own: ``python -m scripts.benchmarks --help``."""

import click

from asdpool.bench import run_benchmark
from asdpool.cli import options
from asdpool.cli.console import print_result, print_table

from . import extraction, files, sections, short_clips, watching

GROUPS = {
    "scaling": sections.many_sections,
    "layers": extraction.layers,
    "spectra": extraction.spectra,
    "growth": extraction.growth,
    "unchanged": files.nothing_to_extract,
    "fit": files.fit,
    "pyod": short_clips.beside_pyod,
    "watch": watching.day_and_night,
}


@click.command()
@click.argument("groups", nargs=-1, required=True, type=click.Choice(list(GROUPS)))
@click.option("--out", metavar="DIR", help="Write bench.json and bench.svg here.")
@click.option("--quick", is_flag=True, help="Tiny sizes, whose ratios mean little.")
@options.threads
def main(groups: tuple[str, ...], out: str | None, quick: bool) -> None:
    """Measure these groups. They need up to 15 GB of scratch space."""
    chosen = {name: GROUPS[name] for name in groups}
    table = run_benchmark(out=out, groups=chosen, quick=quick).table()
    print_table(table.columns, table.texts)
    print_result(table.caption)


if __name__ == "__main__":
    main()
