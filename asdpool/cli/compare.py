"""``asdpool compare``."""

from typing import Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_json, print_result, print_table


@click.command()
@click.argument("a")
@click.argument("b")
@options.truth
@options.edition
@click.option(
    "--out",
    metavar="DIR",
    help="A folder for a page, a table and a plot by machine, or FILE.html for the page alone.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON, in fractions.")
def compare(a: str, b: str, as_json: bool, **arguments: Any) -> None:
    """Tell whether one system beats another on the same clips.

    A and B are output folders of run or score, or DCASE submissions. The result is A's official
    score less B's, with its 95% interval and p-value.
    """
    from asdpool import compare

    comparison = compare(a, b, **options.given(arguments))
    if as_json:
        print_json(comparison.to_json())
        return
    table = comparison.table()
    print_result(f"A: {a}")
    print_result(f"B: {b}")
    print_table([name.replace("Δ", "A less B") for name in table.columns], table.texts)
    print_result(comparison.summary())
