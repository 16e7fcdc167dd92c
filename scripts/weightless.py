"""Print the figures on spectra and on the gain: ``weightless.py VALVE MIMII PROPELLER``.

PROPELLER has the folders train, test/normal and test/abnormal. The others are as for accuracy.py.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import soundfile

import asdpool
from asdpool.data.layouts.names import AUDIO_SUFFIXES
from asdpool.detector.signal.loudness import Loudness
from asdpool.extract import extract_frames

ENCODERS = ("logmel", "spectra")


def levelled(data, folder):
    """A copy in which each clip has the level that --ignore-gain gives it."""
    for file in (path for path in data.rglob("*") if path.suffix in AUDIO_SUFFIXES):
        wave, rate = soundfile.read(file, dtype="float32")
        copy = folder / data.name / file.relative_to(data).with_suffix(".wav")
        copy.parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(copy, Loudness.of(wave, rate).levelled(wave), rate, "FLOAT")
    return folder / data.name


def area(data, encoder):
    """The mean AUC under preset robust, within folds where there is no train split."""
    with tempfile.TemporaryDirectory() as folder:
        extract_frames(data, cache := Path(folder) / "frames", encoder=encoder)
        results = asdpool.score_cache(cache, preset="robust", false_alarm_rate=None)
    return 100 * np.mean([row["fold_auc"] or row["auc"] for row in results.to_json()["sections"]])


def compare_areas(*sets):
    with tempfile.TemporaryDirectory() as folder:
        copies = [levelled(data, Path(folder)) for data in sets]
        for option, folders in (("", sets), (" --ignore-gain", copies)):
            for encoder in ENCODERS:
                cells = (f"{area(data, encoder):.1f}" for data in folders)
                print(f"| `{encoder}{option}` | {' | '.join(cells)} |", flush=True)


def count_alarms(*sets):
    """A clipped recording counts as caught, since it calls somebody to listen."""
    for ignore_gain in (False, True):
        for encoder in ENCODERS:
            cells = []
            for data in sets:
                detector = asdpool.Detector(encoder, "robust", 0.1, ignore_gain=ignore_gain)
                detector.fit(data / "train")
                tests = sorted(path for path in (data / "test").rglob("*") if path.is_file())
                faulty, alarms = ["anomaly" in path.name for path in tests], detector.predict(tests)
                false = alarms[np.logical_not(faulty)]
                cells += [f"{false.sum()} of {len(false)}", f"{100 * alarms[faulty].mean():.0f}%"]
            print(f"| `{encoder}{' --ignore-gain' * ignore_gain}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    valve, mimii, propeller = map(Path, sys.argv[1:])
    compare_areas(valve, mimii, propeller)
    count_alarms(valve, propeller)
