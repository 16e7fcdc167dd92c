"""What a command does only as a process of its own."""

import os

import pytest

from asdpool.common.jit import COMPILING
from asdpool.extract import import_arrays
from tests.support import dcase_names, frames_for, process


@pytest.fixture
def cache(tmp_path):
    import_arrays(frames_for(dcase_names()), tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.slow
def test_the_first_run_says_once_that_it_compiles(cache, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
    arguments = ("score", cache, "--out", tmp_path / "out", "--pool=max", "--threads=2")
    first, second = (process(*arguments, env=environment) for _ in range(2))
    assert (first.status, first.err.count(COMPILING), first.out) == (0, 1, second.out)
    assert first.err.replace(f"{COMPILING}\n", "") == second.err
