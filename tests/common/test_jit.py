import os
import shutil
import subprocess
import sys
from pathlib import Path

import asdpool

KERNEL = """
from asdpool.common.jit import kernel
from asdpool.stage.constants import FACTOR

@kernel()
def scale(x):
    return FACTOR * x
"""
CALL = "from asdpool.stage.kernel import scale; print(scale(1), len(scale.stats.cache_hits))"


def test_compiled_code_is_reused_but_never_when_stale_or_damaged(tmp_path):
    package = tmp_path / "asdpool"
    shutil.copytree(Path(asdpool.__file__).parent / "common", package / "common")
    (package / "stage").mkdir()
    (package / "__init__.py").touch()
    (package / "stage/kernel.py").write_text(KERNEL)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "compiled")}

    def call(factor):
        (package / "stage/constants.py").write_text(f"FACTOR = {factor}")
        command = [sys.executable, "-B", "-c", CALL]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert [call(2), call(2), call(3)] == [["2", "0"], ["2", "1"], ["3", "0"]]
    for index in tmp_path.rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:40])
    assert [call(3), call(3)] == [["3", "0"], ["3", "1"]]
