"""Print what a detector catches on real sound: ``hearing.py VALVE MIMII PROPELLER [ENCODER]``.

The folders are as for weightless.py. The rate is 10%. Each normal MIMII clip is held out in turn,
and the figures are means over machines. ``--model-only`` turns off all but the nearest neighbour.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import soundfile

import asdpool
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound

RATE = 16_000
ADDED = [(kind, db) for db in (0, 10) for kind in SOUNDS]


def read(folder, pattern):
    return [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.glob(pattern))]


def figures(make, references, normal, faulty, seed):
    """The AUC, the shares of normal and faulty clips with an alarm, and of each added sound."""
    detector = make().fit(references, RATE)
    detector.false_alarm_rate = max(0.1, detector.false_alarm_rate_)
    added = (
        [with_sound(wave, RATE, kind, db, seed + n) for n, wave in enumerate(normal)]
        for kind, db in ADDED
    )
    scores = [detector.anomaly_score(waves, RATE) for waves in (normal, faulty, *added)]
    area = np.mean(scores[1][:, None] > scores[0])
    return [area, *(np.mean(values > detector.threshold_) for values in scores)]


def show(name, row):
    print(f"| {name} | {' | '.join(f'{100 * value:.1f}' for value in row)} |", flush=True)
    return row


def main(valve, mimii, propeller, encoder, model_only):
    def make():
        detector = asdpool.Detector(encoder)
        detector._front_end = replace(detector._front_end, model_only=model_only)
        return detector

    sounds = " | ".join(f"{kind} {db:+} dB" for kind, db in ADDED)
    print(f"| Set | AUC | False alarms | Faults | {sounds} |")
    machines = []
    for folder in (valve, propeller):
        patterns = "train/*", "test/**/*normal_*", "test/**/*anomaly_*"
        row = figures(make, *(read(folder, pattern) for pattern in patterns), 0)
        machines.append(show(folder.name, row))
    for number, folder in enumerate(sorted(mimii.glob("*/id_*"))):
        normal, faulty = read(folder, "normal/*"), read(folder, "abnormal/*")
        folds = [
            figures(make, normal[:n] + normal[n + 1 :], [held], faulty, 100 * number + n)
            for n, held in enumerate(normal)
        ]
        machines.append(np.mean(folds, axis=0))
    show(mimii.name, np.mean(machines[2:], axis=0))
    show(f"all {len(machines)} machines", np.mean(machines, axis=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("valve", "mimii", "propeller"):
        parser.add_argument(name, type=Path)
    parser.add_argument("encoder", nargs="?")
    parser.add_argument("--model-only", action="store_true")
    main(**vars(parser.parse_args()))
