import ast
from pathlib import Path

import pytest

import asdpool

PACKAGE = Path(asdpool.__file__).parent


def imports_in(folder):
    for file in folder.rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from ((file, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield file, node.module


@pytest.mark.parametrize("stage", ["common", "storage", "pool", "score"])
def test_the_inner_stages_stand_alone(stage):
    own = {name for _, name in imports_in(PACKAGE / stage) if name.startswith("asdpool")}
    assert {name.split(".")[1] for name in own} <= {stage, "common"}


def test_only_the_encoders_and_the_benchmark_import_torch():
    files = {file for file, name in imports_in(PACKAGE) if name.split(".")[0] == "torch"}
    assert {file.relative_to(PACKAGE).parts[0] for file in files} <= {"extract", "bench"}


def test_every_export_exists():
    for package in (asdpool, __import__("asdpool.extract").extract):
        assert all(getattr(package, name) for name in package.__all__)
