"""How every Numba kernel is compiled, and kept on disk."""

import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

from asdpool.common.code import code_digest

F = TypeVar("F", bound=Callable[..., Any])


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, made safe against stale code and failing disks, and quicker to load."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Numba watches a kernel's own file only, and would miss a change to what it calls.
        stage = function.__module__.split(".")[1]
        index = self._cache_file
        index._source_stamp = (index._source_stamp, code_digest("common", stage))

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Numba would first load all that compiling needs, SciPy included: a third of a second.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except (OSError, EOFError, pickle.UnpicklingError):
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError, EOFError, pickle.UnpicklingError):
            super().save_overload(signature, compiled)


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile a serial, GIL-free kernel, cached on disk wherever a folder can be written."""
    options = {"nogil": True, "error_model": "numpy", **options}

    def compile_lazily(function: F) -> F:
        compiled = numba.njit(**options)(function)
        # Without a writable folder, or if Numba's cache has changed, each process compiles.
        with suppress(RuntimeError, AttributeError):
            compiled._cache = _KernelCache(function)
        return cast(F, compiled)

    return compile_lazily
