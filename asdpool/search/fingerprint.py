"""A digest of a plug-in's code and the values that it holds, which its stored results go by."""

import dis
import hashlib
import io
import pickle
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from asdpool.common.plugins import source_digest


def fingerprint(code: object) -> str | None:
    """None if it holds something that cannot be pickled, whose changes would go unnoticed."""
    buffer = io.BytesIO()
    try:
        _ByValue(buffer).dump(code)
    except Exception:  # a user's object may raise anything
        return None
    return hashlib.sha256(buffer.getvalue()).hexdigest()


class _ByValue(pickle.Pickler):
    """Writes the user's functions, classes and modules out, and a library's name and version.

    The result is only hashed. Parts go in as an object's state, which may refer back to it.
    """

    def persistent_id(self, value: Any) -> int | None:
        """Text as a number, as pickle's bytes would show whether equal texts are one object."""
        return int.from_bytes(ascii(value).encode()) if type(value) is str else None

    def reducer_override(self, value: Any) -> Any:
        parts = _parts(value)
        return NotImplemented if parts is None else (tuple, (), parts)


def _parts(value: Any) -> list[Any] | None:
    if isinstance(value, ModuleType):
        version = _library_version(value.__name__)
        return [value.__name__, version or _members(value)]
    if isinstance(value, CodeType):
        imports = [op.argval for op in dis.get_instructions(value) if op.opname == "IMPORT_NAME"]
        if not all(name and find_spec(name.partition(".")[0]) for name in imports):
            raise ImportError("a relative import does not say which file it reads")
        names = value.co_names, value.co_varnames  # parameters are passed by name
        return [value.co_code, value.co_consts, names, source_digest(b"", imports)]
    with suppress(AttributeError, ValueError):  # it has no name, or is not found under it
        name = f"{value.__module__}:{value.__qualname__}"
        if (version := _library_version(value.__module__)) and pkgutil.resolve_name(name) is value:
            return None if value is tuple else [name, version]
    if isinstance(value, type):
        return [value.__bases__, _members(value)]
    if isinstance(value, FunctionType):
        used = [value.__globals__.get(name) for name in _names(value.__code__)]
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, cells, used, vars(value)]
    if isinstance(value, MethodType | partial) or not _library_version(type(value).__module__):
        return None  # it holds more than the function that it wraps
    for wrapped in ("py_func", "__wrapped__", "fget"):  # Numba, decorators and properties
        if callable(inner := getattr(value, wrapped, None)):
            return [inner]
    return None


def _members(owner: type | ModuleType) -> list[tuple[str, Any]]:
    """Without what Python itself puts there."""
    return [
        (name, value)
        for name, value in vars(owner).items()
        if callable(value) or not name.startswith(("__", "_abc_"))
    ]


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _library_version(module: str | None) -> str | None:
    """With the time of its installation, since users install changes under the same version.

    None for the user's own code, and for an installed package that states no version.
    """
    name = (module or "").partition(".")[0]
    if name in sys.stdlib_module_names:
        return "python"
    package = sys.modules.get(name)
    file = Path(getattr(package, "__file__", None) or "")
    is_installed = name == "asdpool" or {"site-packages", "dist-packages"} & set(file.parts)
    version = getattr(package, "__version__", None) if is_installed else None
    return f"{version} {file.stat().st_mtime_ns}" if version else None
