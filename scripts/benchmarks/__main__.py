"""Run further groups as `asdpool bench` runs its own: ``python -m scripts.benchmarks --help``."""

import click

from asdpool.bench.suite import measure_groups, output_folder
from asdpool.cli import options
from asdpool.cli.bench import print_benchmark

from . import extraction, files, sections, watching

GROUPS = {
    "scaling": sections.many_sections,
    "layers": extraction.layers,
    "spectra": extraction.spectra,
    "growth": extraction.growth,
    "unchanged": files.nothing_to_extract,
    "fit": files.fit,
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
    print_benchmark(measure_groups(chosen, output_folder(out), quick=quick))


if __name__ == "__main__":
    main()
