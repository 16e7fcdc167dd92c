"""``asdpool download``, and the options that it shares."""

from typing import Any

import click

from asdpool.cli.console import print_note, print_result
from asdpool.common.errors import Note

machine = click.option(
    "--machine", "machines", multiple=True, metavar="NAME", help="Only this machine. Repeatable."
)
part = click.option(
    "--part",
    "parts",
    multiple=True,
    metavar="dev|eval",
    help="Only the development or the evaluation part.",
)
mirror = click.option(
    "--mirror",
    metavar="URL|DIR",
    help="A server or a folder of archives that stands in for Zenodo and GitHub.  "
    "[default: $ASDPOOL_MIRROR]",
)


@click.command()
@click.argument("edition", type=int)
@click.option("--to", metavar="DIR", help="The folder for this edition.")
@machine
@part
@mirror
@click.option("--no-labels", is_flag=True, help="Leave out the evaluation labels.")
@click.option("--as-mirror", is_flag=True, help="Keep the files packed, for a later --mirror DIR.")
@click.option("--list", "listing", is_flag=True, help="Print each file's address; fetch nothing.")
def download(
    edition: int, to: str | None, no_labels: bool, as_mirror: bool, listing: bool, **choice: Any
) -> None:
    """Fetch the audio and the labels of a DCASE Task 2 edition, 2020 to 2026.

    run and extract then need neither --edition nor --truth. Run it again to go on after an
    interruption, or to add machines.
    """
    from asdpool.fetch.job import download as fetch
    from asdpool.fetch.plan import list_addresses

    if listing:
        for address in list_addresses(edition, labels=not no_labels, **choice):
            print_result(address)
        return
    if to is None:
        raise click.UsageError("Missing option '--to'.")
    folder = fetch(edition, to, labels=not no_labels, as_mirror=as_mirror, say=_say, **choice)
    use = "download takes it as --mirror" if as_mirror else "run and extract take it as DATA"
    print_result(f"DCASE {edition} is in {folder}; {use}.")


def _say(line: str) -> None:
    """The size, licence and citation are results, and progress comes as notes."""
    (print_note if isinstance(line, Note) else print_result)(line)
