"""Print docs/measurements.md#budgets: ``python -m scripts.budget [VALVE MIMII PROPELLER]``.

Without folders it prints the simulations, whose generators are those of the tests. With them it
prints the streams that are spliced from their clips.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import soundfile

import asdpool
from asdpool.detector.calibration import calibration
from asdpool.detector.calibration.budget import MINUTE, calibrate, count_raised
from asdpool.detector.calibration.stretches import Grouping
from asdpool.detector.calibration.target import AlarmTarget, Budget
from tests.detector.simulation import SERIES, scored, simulate, wandering
from tests.support import RATE, hum, seeded

FITS, MINUTES, RISES = 50, (2, 5, 60, 1440), (3, 6, 12)
OTHERS = {"1/hour": {"budget": "1/hour"}, "1/week": {"budget": "1/week", "periods": 3}}
OTHERS |= {"1/day, windows of 2 s": {"window": 2.0, "periods": 4}}


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def rate(ratios):
    return f"{np.mean(ratios):.1f}, {np.mean(ratios <= 3):.0%}"


def simulations():
    found = {}
    for name in SERIES:
        found[name] = [simulate(name, minutes, fits=FITS, rises=RISES) for minutes in MINUTES]
        row(name, *(rate(trial.ratios) for trial in found[name]))
    for name, trials in found.items():
        row(name, *(", ".join(f"{100 * v:.0f}" for v in trial.caught.values()) for trial in trials))
    for title, options in OTHERS.items():
        names = ("Gaussian, 0.5", "Student, 0.5", "Student, 0.9", "Slow drift")
        row(title, *(rate(simulate(name, 5, fits=FITS, **options).ratios) for name in names))
    row("scored vectors", *(rate(scored(memory, 30, fits=20)) for memory in (0, 0.5, 0.9)))
    wandering_machine()


def wandering_machine(hours=8):
    """Each fit takes the start of one hour for its references, and hears the other hours."""
    detectors = [asdpool.Detector().fit(wandering(n, 360), RATE).fitted_ for n in range(hours)]
    runs, recipe = [fit.references for fit in detectors], detectors[0].front_end.recipe
    target, cells = AlarmTarget(budget=Budget.parse("1/day")), []
    for minutes in (2, 5, 20, 60):
        rates = []
        for run in runs:
            fitted = calibration.calibrate(run[: 6 * minutes], recipe, target, Grouping())
            heard = [window.vectors for other in runs if other is not run for window in other]
            scores = fitted.model.score(
                [np.concatenate(member) for member in zip(*heard, strict=True)]
            )
            rates.append(count_raised(fitted.policy, scores, 10) * 24 / (hours - 1))
        cells.append(f"{np.median(rates):.0f}, {max(rates):.0f}")
    row("Wandering", *cells)


def streams(name, encoder, references, normal, faulty):
    """Each clip is one window, so its score is the same wherever it stands in a stream."""
    detector = asdpool.Detector(encoder).fit(references)
    fitted, cells = detector.fitted_.calibration, []
    window, random = fitted.window_seconds, seeded(name)
    normal, faulty = detector.anomaly_score(normal), detector.anomaly_score(faulty)
    for budget in ("1/hour", "1/day"):
        policy = calibrate(fitted.series, window, Budget.parse(budget), None, fitted.model.log_step)
        day = random.choice(normal, round(1440 * MINUTE / window))
        caught = [
            np.mean([count_raised(policy, run, window) > 0 for run in random.choice(faulty, shape)])
            for shape in ((200, round(minutes * MINUTE / window)) for minutes in (1, 5))
        ]
        false = f"{count_raised(policy, normal, window)}, {count_raised(policy, day, window)}"
        cells += [false, ", ".join(f"{share:.0%}" for share in caught)]
    row(name, f"`{encoder}`", *cells)


def added_faults(name, references, normal):
    """The faintest added sound that a minute of `normal` clips raises at 1/day."""
    times = np.arange(len(normal[0])) / RATE
    hiss = seeded(name).normal(size=len(times))
    sounds = np.sin(2 * np.pi * 2500 * times), hiss, hiss * np.exp(-300 * (times % 0.125))
    for count in (12, len(references)):
        for encoder in ("logmel", "spectra"):
            detector = asdpool.Detector(encoder, false_alarms="1/day").fit(references[:count], RATE)
            cells = (faintest(detector, normal[:6], sound / sound.std()) for sound in sounds)
            row(f"{name}, {count / 6:.0f} minutes", f"`{encoder}`", *cells)


def faintest(detector, clips, sound):
    for db in range(-20, 21, 10):
        faulty = [clip + clip.std() * 10 ** (db / 20) * sound for clip in clips]
        if detector.predict(faulty, RATE).any():
            return f"{db:+d}"
    return "none"


def real(valve, mimii, propeller):
    def clips(root, pattern):
        return sorted(Path(root).glob(f"{pattern}.*"))

    sets = {
        "Valve": [
            clips(valve, glob) for glob in ("train/*", "test/*_normal_*", "test/*_anomaly_*")
        ],
        "Propeller": [
            clips(propeller, f"{part}/*") for part in ("train", "*/normal", "*/abnormal")
        ],
    }
    for machine in sorted(Path(mimii).glob("*/id_*")):
        normal, name = clips(machine, "normal/*"), f"{machine.parent.name} {machine.name}"
        sets[name] = [normal[:8], normal[8:], clips(machine, "abnormal/*")]
    for name, split in sets.items():
        for encoder in ("logmel", "spectra"):
            streams(name, encoder, *split)
    added_faults(
        "Valve", *([soundfile.read(file)[0] for file in split] for split in sets["Valve"][:2])
    )
    hums = [hum(number, 10) for number in range(42)]
    added_faults("Generated hum", hums[:36], hums[36:])


if __name__ == "__main__":
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    real(*sys.argv[1:]) if sys.argv[1:] else simulations()
