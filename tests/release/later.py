"""The stored files and outputs that the first release did not have."""

import functools
import json
import shutil
import subprocess
import tempfile

import numpy as np

import asdpool
from tests.storage.version2 import CACHES
from tests.support import COMMAND, RATE, hum, ok, read_csv


def is_in(release):
    return (release / "budget.asd").exists()


def store(release, scratch):
    """A detector with a budget, a watch's state with an open alarm, and a best.json 2."""
    detector = asdpool.Detector("spectra", false_alarms="1/day", window=2, scorer="mean-knn:k=2")
    detector.fit([hum(n, 2) for n in range(12)], RATE).save(release / "budget.asd")
    with tempfile.TemporaryDirectory() as folder:  # a state follows its detector once that is gone
        shutil.copy(release / "budget.asd", folder)
        assert "raised" in [line["type"] for line in _watch(folder, faulty=True)]
        shutil.copy(f"{folder}/watch.state", release)
    asdpool.sweep(CACHES["float32"], out=scratch / "layers", pool="max", scorer="lof:k=2..3")
    shutil.copy(scratch / "layers/best.json", release / "layered.json")


def _watch(folder, *, faulty):
    """The lines for a minute of sound on a pipe."""
    sound = np.concatenate([hum(f"watched {n}", 2, faulty=faulty) for n in range(30)])
    options = ["budget.asd", "-", "--raw", str(RATE), "--state", "watch.state", "--once"]
    samples = (sound * 32768).astype("<i2").tobytes()
    done = subprocess.run(
        [*COMMAND, "watch", *options], input=samples, cwd=folder, capture_output=True, check=True
    )
    return [json.loads(line) for line in done.stdout.splitlines()]


@functools.cache
def _watched(release):
    """The stored alarm is cleared, and another is raised."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("budget.asd", "watch.state"):
            shutil.copy(release / name, folder)
        return _watch(folder, faulty=False) + _watch(folder, faulty=True)


def outputs(release, folder):
    """Each output's text, by a name that ends as its format's files do."""
    lines = [line for line in _watched(release) if line["type"] != "gap"]
    ok("score", CACHES["float32"], "--layer", 0, "--out", folder / "other")
    texts = {f"watch {line['type']}.json": json.dumps(line) for line in lines}
    return texts | {"compare.json": ok("compare", folder / "other", folder / "score", "--json").out}


def results(release, folder):
    lines = _watched(release)
    windows = [[line["score"], line["threshold"]] for line in lines if line["type"] == "window"]
    alarms = [line["type"] for line in lines if line["type"] in ("open", "cleared", "raised")]
    found = {"watch": [alarms, windows]}
    for cache in CACHES.values():
        ok("score", cache, "--out", folder / "out", "--preset", release / "layered.json")
        found[cache.name] = [float(row["score"]) for row in read_csv(folder / "out/scores.csv")]
    return found
