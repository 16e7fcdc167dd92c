"""The errors and warnings that asdpool raises on purpose."""

import importlib
import warnings
from collections.abc import Sequence
from types import ModuleType

from asdpool.common.escapes import printable


class AsdpoolError(ValueError):
    """Bad input or a refused request. The message is one line: the file, the cause, the remedy."""

    def __str__(self) -> str:
        return printable(super().__str__())


class ClipError(AsdpoolError):
    """One clip cannot be used, while the others still can.

    The message gives the cause alone where the raiser does not know the clip's name.
    """


class Note(str):
    """A one-line remark on a result: a string with a `kind`, which programs can test."""

    kind: str

    def __new__(cls, text: str, kind: str = "input") -> "Note":
        note = super().__new__(cls, text)
        note.kind = kind
        return note

    def about(self, subject: str) -> "Note":
        """The same note, starting with the name of what it concerns."""
        return Note(f"{subject}: {self}", self.kind)


class AsdpoolWarning(UserWarning):
    """The work goes on, but its result comes with a note. `kind` says what the note is about."""

    def __str__(self) -> str:
        return printable(super().__str__())

    @property
    def kind(self) -> str:
        return str(getattr(self.args[0], "kind", "input"))


def warn(*notes: str) -> None:
    """Issue each note as an `AsdpoolWarning`, which the command line prints on stderr."""
    for note in notes:
        warnings.warn(AsdpoolWarning(note), stacklevel=2)


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise AsdpoolError(
            f"{purpose} needs {module}, which cannot be imported ({error}); "
            f'run: pip install ".[{extra}]" in the asdpool checkout'
        ) from error


def some_of(names: Sequence[str], most: int = 3) -> str:
    """The first few names for a message, as in ``a, b, c and 4 more``."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")
