"""The direction of imports is checked by import-linter, whose contracts are in pyproject.toml."""

import pytest

from asdpool.common.code import code_digest


def test_a_digest_of_code_that_is_not_there_is_an_error():
    with pytest.raises(LookupError, match="renamed"):
        code_digest("score", "renamed")
