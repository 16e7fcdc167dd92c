"""Progress of long jobs. The library is silent until a display is installed."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

Advance = Callable[[int], None]
Say = Callable[[str], None]  # takes a line for the user
Display = Callable[[str, int | None], AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


def silent(line: str) -> None:
    """The default `Say`, which discards the line."""


def progress(description: str, total: int | None) -> AbstractContextManager[Advance]:
    """A task of `total` steps. The block gets a thread-safe function that adds finished steps."""
    display = _display.get()
    return display(description, total) if display else nullcontext(lambda steps: None)


@contextmanager
def show_progress(display: Display | None) -> Iterator[None]:
    """Send the progress of the tasks inside the block to `display`, or nowhere."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)
