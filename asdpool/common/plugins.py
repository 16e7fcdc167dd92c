"""Running a user's file, which registers methods or encoders, and telling when its code changes."""

import ast
import hashlib
import runpy
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from asdpool.common.errors import AsdpoolError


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
        """The file that `caller` runs; in a notebook, all that the calling cell refers to."""
        file, modules = Path(caller.f_code.co_filename), {getattr(registered, "__module__", "")}
        if file.suffix == ".py" and file.is_file():
            source = file.read_bytes()
        else:
            parts = _reachable(caller.f_code, caller.f_globals, modules, set())
            source = ascii(list(parts)).encode()
        return cls(source, tuple(modules), source_digest(source, modules))

    def check_unchanged(self) -> None:
        """Refuse to run where the user's modules differ from those at registration."""
        if source_digest(self.source, self.modules) != self.digest:
            raise AsdpoolError(
                "a module of yours that the plug-in uses has changed since it was registered, or "
                "differs on a Dask worker; start again with the same modules on every machine, or "
                "put all the code in the --plugin file"
            )


def _reachable(
    value: object, scope: Mapping[str, Any], modules: set[str], seen: set[int]
) -> Iterator[object]:
    """The bytecode and constants behind a value typed into `scope`. Imports go into `modules`."""
    inner: Iterable[object] = ()
    if isinstance(value, str | bytes | int | float | None):
        yield value
    elif isinstance(value, CodeType):
        yield value.co_code, value.co_names
        used = (scope[name] for name in value.co_names if name in scope)
        inner = (*value.co_consts, *used)
    elif isinstance(value, tuple | list | dict):
        inner = value.items() if isinstance(value, dict) else value
    elif isinstance(value, ModuleType):
        modules.add(value.__name__)
    elif isinstance(value, type | FunctionType) and value.__module__ != scope.get("__name__"):
        modules.add(str(value.__module__))
    elif isinstance(value, type | FunctionType) and id(value) not in seen:
        seen.add(id(value))
        if isinstance(value, type):
            inner = (*value.__bases__, *vars(value).values())
        else:
            inner = (value.__code__, value.__defaults__)
    for part in inner:
        yield from _reachable(part, scope, modules, seen)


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
                if {"site-packages", "dist-packages"}.isdisjoint(path.parts):
                    yield from [path] if path.suffix == ".py" else path.rglob("*.py")
