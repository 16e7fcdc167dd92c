"""What a command does only as a process of its own."""

import os
import subprocess
import sys

import pytest

from asdpool.cli.startup import COMPILING
from asdpool.extract import import_arrays
from tests.support import dcase_names, frames_for, ok, process

SCIPY_LATER = """
import sys
from asdpool.cli.startup import own_process
from asdpool.pool import pool_frames
own_process()
pool_frames([[[1.0]]], "max")
assert "scipy.linalg" not in sys.modules
import scipy.linalg
print(scipy.linalg.det([[2.0]]))
"""


@pytest.fixture
def cache(tmp_path):
    import_arrays(frames_for(dcase_names()), tmp_path / "cache")
    return tmp_path / "cache"


@pytest.mark.parametrize("job", [["score"], ["sweep", "--pool=rdp:gamma=1..2", "--references=6"]])
def test_the_second_process_draws_the_same_page(cache, tmp_path, job):
    ok(*job, cache, "--out", tmp_path / "here")
    outcome = process(*job, cache, "--out", tmp_path / "aside", "--threads=2")
    assert (outcome.status, COMPILING in outcome.err) == (0, False)
    here, aside = ((tmp_path / out / "report.html").read_text() for out in ("here", "aside"))
    assert "image/svg" in here
    assert here == aside


@pytest.mark.slow
def test_the_first_run_says_once_that_it_compiles(cache, tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}
    arguments = ("score", cache, "--out", tmp_path / "out", "--pool=max", "--threads=2")
    first, second = (process(*arguments, env=environment) for _ in range(2))
    assert (first.status, first.err.count(COMPILING), first.out) == (0, 1, second.out)
    assert first.err.replace(f"{COMPILING}\n", "") == second.err
    assert not list(tmp_path.glob("compiled/score*/*.2.nbc"))  # both processes need one signature


def test_scipy_is_kept_from_numba_alone():
    assert subprocess.check_output([sys.executable, "-c", SCIPY_LATER], text=True) == "2.0\n"
