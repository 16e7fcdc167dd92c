"""The ``asdpool`` command: its subcommands, and how errors and warnings reach the user."""

import gc
import io
import logging
import os
import sys
import traceback
import warnings
from collections.abc import Sequence
from itertools import chain
from typing import Any, NoReturn

import click

import asdpool
from asdpool.cli import assess, bench, caches, detector, download, encoders, scores
from asdpool.cli.console import NoteHandler, print_note, progress_bar
from asdpool.cli.options import refuse_repeats
from asdpool.cli.watch.command import alarm, watch
from asdpool.common.errors import AsdpoolError, AsdpoolWarning, Note
from asdpool.common.escapes import printable_lines
from asdpool.common.progress import show_progress

ERROR, INTERRUPTED = 2, 130


class _App(click.Group):
    """A group whose help lists its commands by task, in the order given."""

    def __init__(self, tasks: dict[str, list[click.Command]], **options: Any) -> None:
        super().__init__(commands=list(chain(*tasks.values())), **options)
        self._tasks = tasks

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in self._tasks.items():
            with formatter.section(title):
                formatter.write_dl(
                    (f"{command.name:{width}}", command.get_short_help_str(limit=100))
                    for command in commands
                )

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            refuse_repeats(command, rest)
        return name, command, rest


@click.group(
    cls=_App,
    tasks={
        "Score a data set": [scores.demo, scores.run, caches.extract, scores.score, scores.sweep],
        "Raise alarms": [detector.fit, detector.detect, watch, alarm, assess.assess],
        "Evaluate and reproduce": [
            scores.evaluate,
            scores.compare,
            download.download,
            download.reproduce,
        ],
        "Work with caches": [caches.info, caches.import_, caches.convert, caches.pool],
        "Check this machine": [encoders.encoders, bench.bench],
    },
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(asdpool.__version__, prog_name="asdpool")
def app() -> None:
    """Tell which recordings of a machine sound wrong, given only normal ones and no training.

    Exit status: 0 done, 1 detect raised an alarm, 2 error.
    """


def execute(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status."""
    shown: set[str] = set()
    notes: list[Note] = []  # the context's object, so that detect can put them in its results

    def show(message: Warning | str, *_: object, **__: object) -> None:
        text = str(message.args[0] if isinstance(message, AsdpoolWarning) else message)
        if text not in shown:
            shown.add(text)
            notes.append(Note(text, getattr(message, "kind", "input")))
            print_note(f"warning: {text}")

    with warnings.catch_warnings(), show_progress(progress_bar if sys.stderr.isatty() else None):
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
                _print_bug(abort.__cause__)
                return ERROR
            print_note("interrupted; a download, a cache or a sweep goes on when run again")
            return INTERRUPTED
        except SystemExit:  # click exits with 1 on a closed pipe, which would read as an alarm
            pass
        except AsdpoolError as error:
            print_note(f"error: {error}")
        except OSError as error:
            name = f"{os.fsdecode(error.filename)}: " if isinstance(error.filename, str) else ""
            print_note(f"error: {name}{error.strerror or error}")
        except MemoryError:
            print_note("error: out of memory; free some, or work on less at once")
        except Exception as error:  # a bug's status must not be an alarm's
            _print_bug(error)
    return ERROR


def _print_bug(error: BaseException) -> None:
    sys.stderr.write(printable_lines("".join(traceback.format_exception(error))))


def main() -> NoReturn:
    """Run the command in ``sys.argv``, and exit with its status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # matplotlib warns when it falls back to a temporary folder, which is harmless.
    logging.getLogger("matplotlib").setLevel(logging.ERROR)
    logging.getLogger("asdpool").setLevel(logging.INFO)
    logging.getLogger("asdpool").addHandler(NoteHandler())
    # Imports make many long-lived objects, and collecting garbage takes a fifth of a short run.
    gc.set_threshold(100_000, 50)
    status = execute()
    gc.freeze()
    sys.exit(status)
