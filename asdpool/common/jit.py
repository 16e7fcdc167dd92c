"""How every Numba kernel is compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile a serial, GIL-free kernel, cached on disk wherever a folder can be written."""
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: F) -> F:
        try:
            return cast(F, numba.njit(cache=True, **options)(function))
        except RuntimeError:  # neither the install nor the home folder is writable
            return cast(F, numba.njit(**options)(function))

    return compile_lazily
