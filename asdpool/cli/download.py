"""The commands that fetch the DCASE data: download and reproduce."""

from typing import Any

import click

import asdpool
from asdpool.cli import options
from asdpool.cli.console import print_note, print_result
from asdpool.cli.sections import SectionedCommand, heading
from asdpool.common.errors import Note

_machine = options.repeatable("--machine", "NAME", "Only this machine.", "machines")
_part = options.repeatable("--part", "dev|eval", "Only this part.", "parts")
_mirror = click.option(
    "--mirror",
    metavar="URL|DIR",
    help="A server or a folder of archives that stands in for Zenodo and GitHub.  "
    "[default: $ASDPOOL_MIRROR]",
)


@click.command()
@click.argument("edition", type=int)
@click.option("--to", metavar="DIR", help="The folder for this edition.")
@_machine
@_part
@_mirror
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
    from asdpool.fetch.job import list_addresses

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


@click.command(cls=SectionedCommand)
@click.option("--to", required=True, metavar="DIR", help="The folder for the data and the results.")
@click.option("--plan", "plan_only", is_flag=True, help="Stop after the plan and the checks.")
@heading("What to reproduce")
@options.repeatable("--edition", "YEAR", "[default: the paper's five]", "editions")
@options.repeatable("--encoder", "NAME", "[default: the paper's four]", "encoders")
@_part
@_machine
@heading("Encoding and disk")
@options.repeatable("--weights", "[NAME=]PATH", "Without NAME, the only encoder's, or else beats'.")
@options.setting("device")
@options.setting("precision")
@options.dtype
@options.repeatable("--drop", "frames,audio", "Delete these once scored, if reproduce made them.")
@heading("Other readings of the paper")
@options.setting("alpha")
@options.setting("bands")
@options.setting("band_weights")
@options.setting("preprocessing")
@heading("Input and hardware")
@_mirror
@options.skip_bad
@options.scheduler
@options.threads
def reproduce(to: str, scheduler: str | None, **arguments: Any) -> None:
    """Do the paper's study, and compare its tables with the published ones.

    It prints its plan and checks the weights, device, labels and disk, and then downloads,
    extracts and sweeps. Run it again to go on after an interruption, or to add editions or
    encoders.
    """
    given = options.given(arguments)
    asdpool.reproduce(to, client=scheduler, say=print_result, log=print_note, **given)
