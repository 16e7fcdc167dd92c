"""Print what a detector catches: ``python -m scripts.hearing VALVE MIMII PROPELLER [ENCODER]``.

The folders are as for weightless.py. The rate is 10%. Each normal MIMII clip is held out in turn,
and the figures are means over machines. ``--limits`` adds a row for half and for double each
constant of the tests for plain sounds, and one without those tests.
"""

import argparse
import warnings
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import soundfile

import asdpool
from asdpool.detector.calibration import plain
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound
from tests.detector.hums import heard
from tests.detector.machines import MACHINES, clip

RATE = 16_000
ADDED = [(kind, db) for db in (0, 10) for kind in SOUNDS]
LIMITS = [
    (name, getattr(plain, name) * k) for name in ("MARGIN", "REACH", "ROOM") for k in (0.5, 2)
]
LIMITS += [
    (n, getattr(plain, n) + db) for n in ("TONE", "HISS", "CREST", "PEAKS") for db in (-3, 3)
]


def read(folder, pattern):
    return [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.glob(pattern))]


def trials(valve, mimii, propeller):
    """Each set's name, with references, normal and faulty clips, and a seed."""
    for folder in (valve, propeller):
        patterns = "train/*", "test/**/*normal_*", "test/**/*anomaly_*"
        yield folder.name, *(read(folder, pattern) for pattern in patterns), 0
    for number, folder in enumerate(sorted(mimii.glob("*/id_*"))):
        normal, faulty = read(folder, "normal/*"), read(folder, "abnormal/*")
        for n, held in enumerate(normal):
            yield mimii.name, normal[:n] + normal[n + 1 :], [held], faulty, 100 * number + n
    for machine in MACHINES:
        clips = [clip(machine, n) for n in (*range(20), *range(100, 160))]
        yield "generated", clips[:20], clips[20:], [], 0


def figures(detector, normal, faulty, seed, limits):
    """The AUC, the shares of normal and faulty clips with an alarm, and of each added sound."""
    added = (
        [with_sound(wave, RATE, kind, db, seed + n) for n, wave in enumerate(normal)]
        for kind, db in ADDED
    )
    kinds = [heard(detector, waves) if waves else [] for waves in (normal, faulty, *added)]
    fitted, usual = detector.fitted_, detector.fitted_.calibration

    def row(scores):
        area = np.mean(scores[1][:, None] > scores[0])
        return [area, *(np.mean(values > usual.threshold) for values in scores)]

    def scored(score):
        return [np.array(list(map(score, windows))) for windows in kinds]

    yield "", row(scored(usual.score))
    if limits:
        yield "no tests", row(alone := scored(replace(usual, plain=None).score))
    for name, value in LIMITS * limits:
        with mock.patch.object(plain, name, value):
            tests = fitted.with_target(usual.target).calibration.plain
            found = scored(lambda new, t=tests: t.score(usual.windows.levelled(new.vectors)))
        yield f"{name} {value}", row(list(map(np.maximum, alone, found)))


def main(valve, mimii, propeller, encoder, limits):
    rows = defaultdict(list)
    for name, references, *tests in trials(valve, mimii, propeller):
        detector = asdpool.Detector(encoder).fit(references, RATE)
        detector.false_alarm_rate = max(0.1, detector.false_alarm_rate_)
        for change, row in figures(detector, *tests, limits):
            rows[name, change].append(row)
    sounds = " | ".join(f"{kind} {db:+} dB" for kind, db in ADDED)
    print(f"| Set | Changed | AUC | False alarms | Faults | {sounds} |")
    for key, found in rows.items():
        cells = (f"{100 * value:.1f}" for value in np.mean(found, axis=0))
        print(f"| {' | '.join([*key, *cells])} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # also of the generated machines' lack of faults
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("valve", "mimii", "propeller"):
        parser.add_argument(name, type=Path)
    parser.add_argument("encoder", nargs="?")
    parser.add_argument("--limits", action="store_true")
    main(**vars(parser.parse_args()))
