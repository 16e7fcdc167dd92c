"""Running a user's file, which registers methods or encoders, and telling when its code changes."""

import ast
import dis
import hashlib
import io
import pickle
import pkgutil
import runpy
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

from asdpool.common.errors import AsdpoolError

_INSTALLED = {"site-packages", "dist-packages"}
_PARSING = threading.Lock()  # on Python 3.11, ast.parse can fail if two threads are in it


def load_plugin(file: str) -> None:
    """Run the file. Dask then pickles its functions by value, as they have no module."""
    if not Path(file).is_file():
        raise AsdpoolError(f"{file}: there is no such file; --plugin takes a Python file")
    try:
        runpy.run_path(file, run_name="asdpool_plugin")
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f", line {lines[-1]}" if lines else ""
        raise AsdpoolError(f"{file}{where}: {type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class UserCode:
    """The source that registered something, and a digest of it and of the user's modules it uses.

    Comments and layout do not count, and nor do installed libraries.
    """

    source: bytes
    modules: tuple[str, ...]
    digest: str

    @classmethod
    def of(cls, caller: FrameType, registered: object) -> "UserCode":
        """The file that `caller` runs; in a notebook, all that `registered` refers to."""
        file, modules = Path(caller.f_code.co_filename), {getattr(registered, "__module__", "")}
        if file.suffix == ".py" and file.is_file():
            source = file.read_bytes()
        elif digest := fingerprint(registered, partial(_typed_parts, caller.f_globals, modules)):
            source = repr(digest).encode()
        else:
            raise AsdpoolError("changes to this code could not be told; put it in a .py file")
        return cls(source, tuple(modules), source_digest(source, modules))

    def check_unchanged(self) -> None:
        """Refuse to run where the user's modules differ from those at registration."""
        if source_digest(self.source, self.modules) != self.digest:
            raise AsdpoolError(
                "a module of yours that the plug-in uses has changed since it was registered, or "
                "differs on a Dask worker; start again with the same modules on every machine, or "
                "put all the code in the --plugin file"
            )


def source_digest(source: bytes, modules: Iterable[str]) -> str:
    """Of the source and of the user's own modules that it or `modules` lead to."""
    texts, seen = set(), {"", "asdpool", "__main__", *sys.stdlib_module_names}
    sources, names = [source], set(modules)
    while sources:
        text, imported = _parse(sources.pop())
        texts.add(text)
        for package in {name.partition(".")[0] for name in names | imported} - seen:
            seen.add(package)
            sources += [file.read_bytes() for file in _user_files(package)]
    return hashlib.sha256("\0".join(sorted(texts)).encode()).hexdigest()[:16]


@cache
def _parse(source: bytes) -> tuple[str, frozenset[str]]:
    """A file's code without its comments and layout, and the modules that it imports."""
    try:
        with _PARSING:
            tree = ast.parse(source)
    except SyntaxError:  # such a file of a package cannot have been imported
        return "", frozenset()
    nodes = list(ast.walk(tree))
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    names |= {n.module or "" for n in nodes if isinstance(n, ast.ImportFrom) and not n.level}
    return ast.unparse(tree), frozenset(names)


def _user_files(package: str) -> Iterator[Path]:
    """The source files of a top-level module or package, unless it is an installed library."""
    with suppress(ValueError):  # the plug-in file itself, while it runs
        if spec := find_spec(package):
            for path in map(Path, spec.submodule_search_locations or [spec.origin or "built-in"]):
                if _INSTALLED.isdisjoint(path.parts):
                    yield from [path] if path.suffix == ".py" else path.rglob("*.py")


def fingerprint(code: object, parts: Callable[[Any], Any] | None = None) -> str | None:
    """A digest of a plug-in's code and of the values that it holds, or of the `parts` of each.

    None if it holds something that cannot be pickled, whose changes would go unnoticed.
    """

    class ByValue(pickle.Pickler):
        """The result is only hashed. Parts go in as an object's state, which may refer to it."""

        def persistent_id(self, value: Any) -> object:
            """Pickle's bytes would show whether equal texts are one object, and a set's order."""
            if type(value) in (set, frozenset) and all(type(item) is str for item in value):
                return sorted(value)
            return int.from_bytes(ascii(value).encode()) if type(value) is str else None

        def reducer_override(self, value: Any) -> Any:
            found = None if value is tuple else (parts or _parts)(value)
            return NotImplemented if found is None else (tuple, (), found)

    try:
        ByValue(buffer := io.BytesIO()).dump(code)
    except Exception:  # a user's object may raise anything
        return None
    return hashlib.sha256(buffer.getvalue()).hexdigest()


def _typed_parts(scope: Mapping[str, Any], modules: set[str], value: Any) -> list[Any] | None:
    """The `_parts` of what was typed into `scope`. All else counts by name, and joins `modules`."""
    named = value if isinstance(value, ModuleType | type | FunctionType) else type(value)
    module = named.__name__ if isinstance(named, ModuleType) else str(named.__module__)
    wrappers = CodeType, MethodType, partial, staticmethod, classmethod, property
    if module == scope.get("__name__") or isinstance(value, wrappers):
        return _parts(value)
    modules.add(module)
    return [named.__name__]


def _parts(value: Any) -> list[Any] | None:
    """The user's functions, classes and modules written out, and a library's name and version."""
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
            return [name, version]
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
    is_installed = name == "asdpool" or _INSTALLED & set(file.parts)
    version = getattr(package, "__version__", None) if is_installed else None
    return f"{version} {file.stat().st_mtime_ns}" if version else None
