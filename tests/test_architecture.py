"""The direction of imports is checked by import-linter, whose contracts are in pyproject.toml."""

import re
from collections import Counter
from pathlib import Path

import pytest

import asdpool
from asdpool.common.code import code_digest
from asdpool.search import store

PACKAGE = Path(asdpool.__file__).parent
SOURCE = "".join(file.read_text(encoding="utf-8") for file in PACKAGE.rglob("*.py"))


def test_no_two_classes_share_a_name():
    counts = Counter(re.findall(r"^class ([A-Z]\w*)", SOURCE, re.MULTILINE))
    assert [name for name, count in counts.items() if count > 1] == []


def test_what_lies_above_the_scorer_knows_nothing_of_alpha():
    above = ["audit", "band", "calibration", "fusion", "member", "pooled", "scorer"]
    files = [PACKAGE / f"score/{name}.py" for name in above]
    files += [file for name in ("pipeline", "detector") for file in (PACKAGE / name).glob("*.py")]
    assert [file.name for file in files if "alpha" in file.read_text(encoding="utf-8")] == []


def test_kept_results_depend_on_all_the_code_that_scores():
    assert {"pool", "score", "pipeline"} <= set(store._DECIDING_CODE)
    with pytest.raises(LookupError, match="renamed"):
        code_digest("score", "renamed")
