"""The errors and warnings that asdpool raises on purpose."""

import importlib
import warnings
from types import ModuleType


class AsdpoolError(ValueError):
    """Bad input or a refused request. The message is one line: the file, the cause, the remedy."""


class ClipError(AsdpoolError):
    """One clip cannot be used, while the others still can.

    The message gives the cause alone where the raiser does not know the clip's name.
    """


class AsdpoolWarning(UserWarning):
    """The work goes on, but its result needs a caveat."""


def warn(message: str) -> None:
    """Issue an `AsdpoolWarning`, which the command line prints as one line on stderr."""
    warnings.warn(message, AsdpoolWarning, stacklevel=2)


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say which extra provides it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise AsdpoolError(
            f"{purpose} needs {module}, which cannot be imported ({error}); "
            f'run: pip install ".[{extra}]" in the asdpool checkout'
        ) from error


def some_of(names: list[str], most: int = 3) -> str:
    """The first few names for a message, as in ``a, b, c and 4 more``."""
    rest = len(names) - most
    return ", ".join(names[:most]) + (f" and {rest} more" if rest > 0 else "")
