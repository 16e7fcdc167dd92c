"""The direction of imports is checked by import-linter, whose contracts are in pyproject.toml."""

import pytest

from asdpool.common.code import code_digest
from asdpool.search import store


def test_kept_results_depend_on_all_the_code_that_scores():
    assert {"pool", "score", "pipeline"} <= set(store._DECIDING_CODE)
    with pytest.raises(LookupError, match="renamed"):
        code_digest("score", "renamed")
