"""The ``asdpool`` command: its subcommands, and how errors and warnings reach the user."""

import gc
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

import click

import asdpool
from asdpool.cli import (
    assess,
    bench,
    caches,
    compare,
    demo,
    detector,
    download,
    encoders,
    evaluate,
    reproduce,
    scores,
    watch,
)
from asdpool.cli.console import ProgressBars, print_note
from asdpool.cli.options import dropped_options
from asdpool.cli.startup import own_process
from asdpool.common.errors import AsdpoolError, AsdpoolWarning, Note, warn
from asdpool.common.progress import show_progress

ERROR, INTERRUPTED = 2, 130


class _InOrder(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            warn(*dropped_options(command, rest))
        return name, command, rest


@click.group(
    cls=_InOrder,
    commands=[
        *(scores.run, caches.extract, caches.import_, caches.info, caches.convert, caches.pool),
        *(scores.score, evaluate.evaluate, scores.sweep, compare.compare),
        *(download.download, reproduce.reproduce),
        *(detector.fit, detector.detect, watch.watch, assess.assess),
        *(encoders.encoders, demo.demo, bench.bench),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(asdpool.__version__, prog_name="asdpool")
def app() -> None:
    """Tell which recordings of a machine sound wrong, given only normal ones and no training.

    Exit status: 0 done, 1 detect raised an alarm, 2 error.
    """


def execute(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    said: set[str] = set()
    notes: list[Note] = []  # for a command that puts them in its results too

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if (text := str(message)) not in said:
            said.add(text)
            notes.append(Note(text, getattr(message, "kind", "input")))
            print_note(f"warning: {text}")

    with warnings.catch_warnings(), show_progress(ProgressBars() if sys.stderr.isatty() else None):
        warnings.simplefilter("always", AsdpoolWarning)
        warnings.showwarning = show
        try:
            return int(app.main(arguments, "asdpool", standalone_mode=False, obj=notes) or 0)
        except click.exceptions.NoArgsIsHelpError as error:
            error.show()
        except click.ClickException as error:
            print_note(f"error: {' '.join(error.format_message().split())} See --help.")
        except click.Abort as abort:
            if isinstance(abort.__cause__, EOFError):  # click takes it for the user's Ctrl-D
                traceback.print_exception(abort.__cause__)
                return ERROR
            print_note(
                "interrupted; a download, a cache or a sweep goes on from here when run again"
            )
            return INTERRUPTED
        except SystemExit:  # click's answer to a closed pipe, with the status of an alarm
            pass
        except AsdpoolError as error:
            print_note(f"error: {error}")
        except OSError as error:
            name = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str) else ""
            print_note(f"error: {name}{error.strerror or error}")
        except MemoryError:
            print_note("error: out of memory; free some, or work on less at once")
        except Exception:  # a bug keeps its traceback, but must not pass for an alarm
            traceback.print_exc()
    return ERROR


def main() -> NoReturn:
    """Run the command in ``sys.argv``, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # It logs its fall-back to a temporary folder where there is no home folder, which is no fault.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    # Imports make many lasting objects, and collecting among them takes a fifth of a short run.
    gc.set_threshold(100_000, 50)
    own_process()
    status = execute()
    gc.freeze()
    sys.exit(status)
