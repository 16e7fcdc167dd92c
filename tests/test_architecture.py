"""The direction of imports is checked by import-linter, whose contracts are in pyproject.toml."""

from collections import Counter
from pathlib import Path

import pytest

import asdpool
from asdpool.common.code import code_digest


def test_no_folder_has_over_20_modules():
    modules = Path(asdpool.__file__).parent.rglob("[!_]*.py")
    counts = Counter(module.parent for module in modules)
    assert {folder: count for folder, count in counts.items() if count > 20} == {}


def test_a_digest_of_code_that_is_not_there_is_an_error():
    with pytest.raises(FileNotFoundError, match="renamed"):
        code_digest("score", "renamed")
