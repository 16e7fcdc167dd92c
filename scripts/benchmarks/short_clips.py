"""Fitting 100 clips of 0.22 s and judging 260 more, beside PyOD. It needs ``pyod[audio]``."""

import shutil
import warnings
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec

import numpy as np
import soundfile

from asdpool.bench.measure import Row, cost, race, run_python
from asdpool.bench.workload import Workload, noise
from asdpool.common.errors import AsdpoolError

from .recordings import RATE

_SAMPLES, _TAKE = round(0.22 * RATE), 10
_FILES = """
import glob, sys
normal, new = (sorted(glob.glob(f"{sys.argv[1]}/{part}/*.wav")) for part in ("normal", "new"))
"""
_PROGRAMS = {
    "ours": "from asdpool import Detector; Detector().fit(normal).detect(new)",
    "pyod": "from pyod.models.embedding import EmbeddingOD\n"
    "EmbeddingOD.for_audio().fit(normal).predict(new)",
}
_PEER = "PyOD's EmbeddingOD.for_audio"


def _clip(number: int, take: int, *, faulty: bool) -> np.ndarray:
    """The clips of one take share a speed, so `fit` also has to hold out stretches."""
    phase = 2 * np.pi * np.arange(_SAMPLES) / RATE
    harmonics = np.random.default_rng(take).uniform(180, 220) * np.arange(1, 6)
    hum = np.sin(np.outer(harmonics, phase)).sum(axis=0) + 2 * faulty * np.sin(3000 * phase)
    return np.asarray(0.02 * hum + 0.2 * noise((_SAMPLES,), number))


def beside_pyod(workload: Workload) -> Iterator[Row]:
    """Half of the new clips have a whistle, so that asdpool also gives each of them a reason."""
    if not (find_spec("pyod") and find_spec("librosa")):
        raise AsdpoolError("the group pyod needs pip install 'pyod[audio]'")
    folder = workload.scratch / "short"
    counts = {"normal": workload.size(100, 20), "new": workload.size(260, 4)}
    for part, count in counts.items():
        (folder / part).mkdir(parents=True)
        for number in range(count):
            is_new = part == "new"
            wave = _clip(number + 1000 * is_new, number // _TAKE, faulty=is_new and number % 2 == 1)
            soundfile.write(folder / part / f"{number:03d}.wav", wave, RATE)
    files = {part: sorted(map(str, (folder / part).iterdir())) for part in counts}
    work = f"fit {counts['normal']} clips of 0.22 s and judge {counts['new']}"

    with warnings.catch_warnings(action="ignore"):
        calls = {name: partial(exec, code, dict(files)) for name, code in _PROGRAMS.items()}
        race(calls, 1)  # imports and compiles
        taken = race(calls, workload.size(3, 1))
    yield cost(f"{work}, once all is loaded", taken["ours"], _PEER, taken["pyod"])

    programs = {
        name: partial(run_python, "-c", _FILES + code, folder) for name, code in _PROGRAMS.items()
    }
    taken = race(programs, workload.size(3, 1))
    yield cost(f"{work}, as a new program", taken["ours"], _PEER, taken["pyod"])
    shutil.rmtree(folder)
