"""How every Numba kernel is compiled, and kept on disk."""

import pickle
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from asdpool.common import hooks
from asdpool.common.code import code_digest

F = TypeVar("F", bound=Callable[..., Any])


def kernel(**options: Any) -> Callable[[F], F]:
    """Compile a serial, GIL-free kernel, cached on disk wherever a folder can be written."""
    options = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}

    def compile_lazily(function: F) -> F:
        # Numba watches a kernel's own file only, and would miss a change to what it calls. But it
        # names its files after the function, so with this name it never opens those of other code.
        digest = code_digest(_stage(function), "common/jit.py")[:16]
        function.__qualname__ += f"_{digest}"
        try:
            compiled = numba.njit(cache=True, **options)(function)
        except RuntimeError:  # no folder can be written, so each process compiles
            return cast(F, numba.njit(**options)(function))
        if compiled is not function:  # as it is under NUMBA_DISABLE_JIT
            compiled.compile = partial(_compile, compiled, compiled.compile, digest)
        return cast(F, compiled)

    return compile_lazily


def _stage(function: Callable[..., Any]) -> str:
    return function.__module__.split(".")[1]


class _CompileListener(event.Listener):  # type: ignore[misc]
    def on_start(self, started: Any) -> None:
        function = started.data["dispatcher"].py_func
        if str(function.__module__).startswith("asdpool."):
            hooks.kernel_hooks.compiling(_stage(function))

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileListener())


def _compile(compiled: Any, numbas: Callable[[Any], Any], digest: str, signature: Any) -> Any:
    """Numba's `compile`, which by itself stops at a damaged file, and again at a full disk."""
    folder = Path(compiled.stats.cache_path)
    for _ in range(2):
        try:
            with hooks.kernel_hooks.loading(_stage(compiled.py_func)):
                numbas(signature)
            break
        except (OSError, EOFError, pickle.UnpicklingError):
            _delete(folder.glob(f"*.{compiled.__qualname__}-*"))
    if compiled.stats.cache_misses:  # all kernels of a folder have one digest
        _delete(file for file in folder.glob("*.nb[ic]") if digest not in file.name)
    return numbas(signature)  # from memory, even if it could not be saved


def _delete(files: Iterable[Path]) -> None:
    for file in files:
        with suppress(OSError):
            file.unlink()
