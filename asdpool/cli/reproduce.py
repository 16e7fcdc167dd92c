"""``asdpool reproduce``."""

from typing import Any

import click

import asdpool
from asdpool.cli import download, options
from asdpool.cli.console import print_note, print_result
from asdpool.cli.sections import SectionedCommand, heading


@click.command(cls=SectionedCommand)
@click.option("--to", required=True, metavar="DIR", help="The folder for the data and the results.")
@click.option("--plan", "plan_only", is_flag=True, help="Stop after the plan and the checks.")
@heading("What to reproduce")
@click.option(
    "--edition",
    "editions",
    multiple=True,
    metavar="YEAR",
    help="Repeatable.  [default: 2020, 2022, 2023, 2024 and 2025]",
)
@click.option(
    "--encoder",
    "encoders",
    multiple=True,
    metavar="NAME",
    help="Repeatable.  [default: openl3, beats, eat-large and dasheng]",
)
@download.part
@download.machine
@heading("Encoding and disk")
@click.option(
    "--weights",
    multiple=True,
    metavar="[NAME=]PATH",
    help="An encoder's weights. Without NAME, those of the only encoder, or else of beats.",
)
@options.setting("device")
@options.setting("precision")
@options.dtype
@click.option(
    "--drop",
    multiple=True,
    metavar="frames|audio",
    help="Delete these once they are scored, if reproduce made them. Both: frames,audio.",
)
@heading("Other readings of the paper")
@options.setting("alpha")
@options.setting("bands")
@options.setting("band_weights")
@options.setting("preprocessing")
@heading("Input and hardware")
@download.mirror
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
