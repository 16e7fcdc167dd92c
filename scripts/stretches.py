"""Print docs/measurements.md's figures for dependent references: ``stretches.py [PROPELLER]``.

The generators are those of the tests, so run ``python -m scripts.stretches`` in the checkout.
"""

import sys
import warnings
from pathlib import Path

import numpy as np

import asdpool
from tests.detector.test_stretches import drift, false_alarms, found_in, takes
from tests.support import seeded

TRIALS, NULL_TRIALS = 20, 500
REFERENCES = {
    "40 independent": lambda random: takes(random, 40, 1),
    "8 takes of 5": lambda random: takes(random, 8, 5),
    "2 takes of 29": lambda random: takes(random, 2, 29),
    "30 takes of 2": lambda random: takes(random, 30, 2),
    "6 takes of 10, as noisy as they are apart": lambda random: takes(random, 6, 10, 1.0) / 1.355,
    "60 that drift, correlation 0.85": lambda random: drift(random, 60),
    "200 that drift, correlation 0.95": lambda random: drift(random, 200, 0.95),
}


def main(propeller=None):
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    for name, make in REFERENCES.items():
        found = sum(found_in(make(seeded(n))) is not None for n in range(TRIALS))
        shares = (f"{false_alarms(make, TRIALS, how):.0%}" for how in ("none", "auto"))
        print(f"| {name} | {found} of {TRIALS} | {' | '.join(shares)} |", flush=True)
    for name, count, size in (("independent", 40, 1), ("4 ways of running, shuffled", 4, 10)):
        sets = (seeded(n).permutation(takes(seeded(-n), count, size)) for n in range(NULL_TRIALS))
        found = sum(found_in(vectors) is not None for vectors in sets)
        print(f"{name}: found in {found} of {NULL_TRIALS}")
    for group in ("none", "auto") if propeller else ():
        detector = asdpool.Detector(false_alarm_rate=0.1, group=group).fit(Path(propeller, "train"))
        heard = (detector.predict(Path(propeller, "test", kind)) for kind in ("normal", "abnormal"))
        print(f"propeller, {group}: {', '.join(f'{np.mean(alarms):.0%}' for alarms in heard)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
