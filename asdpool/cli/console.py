"""Everything that the command line prints. Results go to stdout, all else to stderr."""

import json
import logging
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from asdpool.common.escapes import printable
from asdpool.common.progress import Advance

_NUMBER = re.compile(r"[-+]?[\d,.]+(e[-+]?\d+)? ?(%|x|s|ms|Hz|kHz|[kMGT]?B(/s)?)?|-?")


def print_result(text: str) -> None:
    """One line on stdout."""
    print(printable(text), flush=True)


def print_note(text: str) -> None:
    """One line on stderr."""
    print(printable(text), file=sys.stderr, flush=True)


class NoteHandler(logging.Handler):
    """Prints the library's log records on stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        print_note(record.getMessage())


def print_json(value: object, *, one_line: bool = False) -> None:
    """A JSON document, or one line of JSON Lines."""
    print(json.dumps(value, indent=None if one_line else 2, allow_nan=False), flush=True)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A table of plain text cells. Columns of numbers are aligned on the right."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    body = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for position, column in enumerate(columns):
        numeric = all(_NUMBER.fullmatch(row[position]) for row in body)
        table.add_column(
            Text(printable(column)), justify="right" if numeric else "left", overflow="fold"
        )
    for row in body:
        table.add_row(*(Text(printable(cell)) for cell in row))
    # Output that goes to a file or a pipe is never wrapped.
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Advance]:
    """Show a task of the library, a nested one too, as a bar that vanishes when it is done."""
    bars = _bars()
    bars.start()
    task = bars.add_task(printable(description), total=total)
    try:
        yield lambda steps: bars.advance(task, steps)
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()
            _bars.cache_clear()


@cache
def _bars() -> Any:
    from rich import progress
    from rich.console import Console

    return progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        *(progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn()),
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
