"""Each call is a new process, with a small package of one kernel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import asdpool

KERNEL = """
from asdpool.common.jit import kernel
from asdpool.stage.constants import FACTOR

@kernel()
def scale(box):
    return FACTOR * box.x
"""
CONSTANTS = """
from typing import NamedTuple
FACTOR = {factor}
class {name}(NamedTuple):
    x: int
"""
CALL = """
{prelude}
from asdpool.stage import constants, kernel
print(kernel.scale(constants.{name}(1)), len(kernel.scale.stats.cache_hits))
"""
FULL_DISK = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))"


@pytest.fixture
def call(tmp_path):
    """Gives the kernel's result, and whether it came from the disk."""
    package = tmp_path / "asdpool"
    shutil.copytree(Path(asdpool.__file__).parent / "common", package / "common")
    (package / "stage").mkdir()
    (package / "__init__.py").touch()
    (package / "stage/kernel.py").write_text(KERNEL)
    environment = os.environ | {
        "NUMBA_CACHE_DIR": str(tmp_path / "compiled"),
        "XDG_CACHE_HOME": str(tmp_path / "home"),
    }

    def call(factor, name="Box", prelude=""):
        (package / "stage/constants.py").write_text(CONSTANTS.format(factor=factor, name=name))
        command = [sys.executable, "-B", "-c", CALL.format(name=name, prelude=prelude)]
        result, hits = subprocess.check_output(command, cwd=tmp_path, env=environment).split()
        return int(result), bool(int(hits))

    return call


@pytest.mark.slow
def test_compiled_code_is_reused_until_what_it_depends_on_changes(call, tmp_path):
    assert call(2) == (2, False)
    (tmp_path / "asdpool/common/units.py").write_text("")
    assert call(2) == (2, True)
    # The old index names a class that is gone, so it cannot even be opened.
    assert call(3, name="Renamed") == (3, False)
    assert sorted(file.suffix for file in tmp_path.glob("compiled/*/*")) == [".nbc", ".nbi"]


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="limits the size of files")
def test_damaged_files_are_replaced_and_a_full_disk_is_no_error(call, tmp_path):
    def damage():
        (index,) = tmp_path.glob("compiled/*/*.nbi")
        index.write_bytes(index.read_bytes()[:40])

    call(2)
    damage()
    assert [call(2), call(2)] == [(2, False), (2, True)]
    damage()
    assert call(2, prelude=FULL_DISK) == (2, False)
    assert not list(tmp_path.glob("compiled/*/*"))


@pytest.mark.slow
def test_kernels_run_where_no_folder_can_be_written(call, tmp_path):
    for folder in ("compiled", "home", "asdpool/stage/__pycache__"):
        (tmp_path / folder).touch()
    assert call(2) == (2, False)
    assert not list(tmp_path.rglob("*.nbi"))
