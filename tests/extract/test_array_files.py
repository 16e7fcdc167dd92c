import ast
import gc
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from asdpool.extract.array_files import arrays_in

FRAMES = np.arange(12.0).reshape(4, 3)


@pytest.fixture
def threads_switch_often():
    """Threads take turns in the garbage collector, which may run while a header is parsed."""

    def switch(phase, info):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(0.001)

    thresholds = gc.get_threshold()
    gc.callbacks.append(switch)
    gc.set_threshold(5, 10**6, 10**6)
    yield
    gc.set_threshold(*thresholds)
    gc.callbacks.remove(switch)


@pytest.mark.parametrize(("name", "save"), [("clip.npy", np.save), ("clip.npz", np.savez)])
def test_files_are_read_on_many_threads_at_once(tmp_path, name, save, threads_switch_often):
    save(tmp_path / name, FRAMES)

    def read(depth):
        return read(depth - 1) if depth else [a.read() for a in arrays_in(tmp_path / name).values()]

    with ThreadPoolExecutor(4) as threads:
        for (frames,) in threads.map(read, range(24)):
            np.testing.assert_array_equal(frames, FRAMES)


@pytest.mark.parametrize("frames", [np.asfortranarray(FRAMES), FRAMES.astype(">f4"), FRAMES[0, 1]])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_archive_keeps_any_layout(tmp_path, frames, save):
    save(tmp_path / "clip.npz", frames=frames)
    np.testing.assert_array_equal(
        arrays_in(tmp_path / "clip.npz")["frames"].read(), frames, strict=True
    )
