"""How every Numba kernel is compiled, and kept on disk."""

import logging
import os
import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from asdpool.common.code import code_digest

F = TypeVar("F", bound=Callable[..., Any])

COMPILING = "compiling the kernels for this machine, which takes some seconds"


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile a serial, GIL-free kernel, cached on disk wherever a folder can be written."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def compile_lazily(function: F) -> F:
        # Numba notices changes to a kernel's own file only, not to what it calls. It names cache
        # files after the function, so a digest of the whole package in that name keeps them apart.
        package = function.__module__.split(".")[1]
        digest = code_digest(package, "common/jit.py")[:16]
        function.__qualname__ += f"_{digest}"
        try:
            compiled = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder can be written, so each process compiles
            compiled = numba.njit(**options)(function)
        if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
            compiled.compile = partial(_compile, compiled, compiled.compile, digest)
        return cast(F, compiled)

    return compile_lazily


@cache
def _log_compiling_once() -> None:
    logging.getLogger(__name__).info(COMPILING)


def _compile(compiled: Any, original: Callable[[Any], Any], digest: str, signature: Any) -> Any:
    """Call Numba's `original` compile, surviving a damaged cache file and a full disk."""
    folder, pattern = Path(compiled.stats.cache_path or os.devnull), f"*.{compiled.__qualname__}-*"
    if not any(folder.glob(pattern)):
        _log_compiling_once()
    for _ in range(2):
        try:
            original(signature)
            break
        except (OSError, EOFError, pickle.UnpicklingError):
            _delete(folder.glob(pattern))
    if compiled.stats.cache_misses:  # files with another digest are outdated
        _delete(file for file in folder.glob("*.nb[ic]") if digest not in file.name)
    return original(signature)  # from memory, even if it could not be saved


def _delete(files: Iterable[Path]) -> None:
    for file in files:
        with suppress(OSError):
            file.unlink()
