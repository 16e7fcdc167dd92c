"""Print docs/measurements.md#budgets: ``python -m scripts.budget TABLE``.

TABLE is one of the simulations ``scores``, ``samples`` and ``wander``, whose generators are those
of the tests. ``real``, ``samples`` and ``growth``, followed by the folders VALVE MIMII PROPELLER,
splice streams from their clips.
"""

import sys
import warnings
from collections import Counter
from functools import partial
from itertools import compress
from pathlib import Path

import numpy as np
import soundfile

import asdpool
from asdpool.detector.calibration.budget import MINUTE, calibrate, count_raised
from asdpool.detector.calibration.target import Budget
from asdpool.detector.sampling import sample_policy
from asdpool.detector.signal.plain_sounds import SOUNDS, with_sound
from tests.detector import hums
from tests.detector.simulation import SERIES, sampled, scored, simulate
from tests.support import RATE, hum, seeded
from tests.watch.test_growth import times_worsened

FITS, MINUTES, RISES = 50, (2, 5, 60, 1440), (3, 6, 12)
OTHERS = {"1/hour": {"budget": "1/hour"}, "1/week": {"budget": "1/week", "periods": 3}}
OTHERS |= {"1/day, windows of 2 s": {"window": 2.0, "periods": 4}}
SAMPLED_SERIES = ["Gaussian, independent", "Gaussian, 0.9", "Student, 0.5", "Student, 0.9"]
SAMPLED_SERIES += ["Log-normal, 0.8", "Slow drift"]
SAMPLED = [(30, "1/day", 600, 10), (144, "1/day", 600, 10), (144, "1/week", 600, 4)]
SAMPLED += [(144, "1/day", 60, 3)]  # references, budget, seconds apart, periods to listen for
MEMORIES = (3, 30, 600, 10_800)  # seconds
CHANGES = {"2% faster": (10, 0), "3% faster": (15, 0), "3% slower": (-15, 0)}
CHANGES |= {"4 dB louder": (0, 8), "8 dB louder": (0, 16), "8 dB quieter": (0, -16)}


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def rate(ratios):
    return f"{np.mean(ratios):.1f}, {np.mean(ratios <= 3):.0%}"


def scores():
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


def samples(*folders):
    """The false alarms over the budget, and the faults caught; with folders, on real sound."""
    for name in () if folders else SAMPLED_SERIES:
        found = (sampled(name, *case, fits=20, periods=periods) for *case, periods in SAMPLED)
        row(name, *(f"{trials.ratios.mean():.1f}, {trials.caught[3]:.0%}" for trials in found))
    for name, (known, new, faulty) in real_sets(*folders).items() if folders else ():
        # Two clips cannot stand for a day, so each pair of a small set is held out in turn.
        clips, pairs = known + new, range(0, len(known + new), 2)
        turns = [(clips[:at] + clips[at + 2 :], clips[at : at + 2]) for at in pairs]
        splits = turns if len(new) == 2 else [(known, new)]
        found = np.array([real_samples(name, *split, faulty) for split in splits])
        false, *shares = found.mean(axis=0)
        cells = (f"{raised:.0%} ({heard:.0%})" for raised, heard in np.reshape(shares, (-1, 2)))
        row(name, f"{false:.1f} ({found[:, 0].max():.1f})", *cells)


def real_samples(name, references, normal, faulty, days=100):
    """Seconds that are drawn at random from the clips, as if one were taken every ten minutes.

    Gives the false alarms a day. Then, for real faults and for a tone and hiss as loud as the
    machine, the shares raised within six samples, and raised by `detect` in a single one.
    """
    detector, random = asdpool.Detector(window=1).fit(references), seeded(name)
    calibration = detector.fitted_.calibration.for_stream
    policy = sample_policy(calibration, calibration, 512)
    normal, faulty = (
        np.concatenate([soundfile.read(file)[0] for file in files]).reshape(-1, RATE)
        for files in (normal, faulty)
    )
    stream = random.choice(detector.anomaly_score(list(normal), RATE), 144 * days)
    found, some = [count_raised(policy, stream, 1.0) / days], random.permutation(normal)[:40]
    tone, hiss = (
        [with_sound(second, RATE, kind, 0, seed) for seed, second in enumerate(some)]
        for kind in ("tone", "hiss")
    )
    for seconds in (list(faulty), tone, hiss):
        scores = detector.anomaly_score(seconds, RATE)
        caught = [count_raised(policy, six, 1.0) for six in random.choice(scores, (200, 6))]
        found += [np.mean(caught), np.mean(scores > detector.threshold_)]
    return found


def growth(*folders, lives=30, steps=450):
    """How many lives of a real fault that stays as it is give `worsened`, of how many.

    Its abnormal clips come at random: as single seconds, or as ten seconds of continuous sound.
    """
    worsened = []
    for name, (references, _, faulty) in real_sets(*folders).items():
        detector, random = asdpool.Detector(window=1).fit(references), seeded(name)
        clips = (soundfile.read(file)[0].reshape(-1, RATE) for file in faulty)
        scores = np.array([detector.anomaly_score(list(clip), RATE) for clip in clips])
        model = detector.fitted_.calibration.model
        for known in (scores.ravel(), np.median(scores, axis=1)):
            threshold = min(detector.threshold_, known.min() - 1e-9)  # so that the alarm stays open
            scale = min(model.centre, threshold), model.log_step
            drawn = random.choice(known, (lives, steps))
            worsened += [times_worsened(life, scale, threshold) > 0 for life in drawn]
    row(sum(worsened), len(worsened))


def wander(fits=3, days=20):
    """The mean false alarms a day and the share of days with at most 3, and the faults missed."""
    for kind in hums.HUMS:
        cells, missed = [], Counter()
        for memory in MEMORIES:
            random = seeded((kind, memory))
            window = partial(hums.window_at, kind, random, memory)
            detectors = [hums.fitted(kind, random, memory) for _ in range(fits)]
            states = hums.grid(random, 6.5, 13)
            windows = hums.heard(detectors[0], map(window, states))
            faults = {name: window(state) for name, state in CHANGES.items()}
            for name in SOUNDS:
                faults[name] = with_sound(window(random.normal(size=2)), RATE, name, -10, memory)
            alarms = []
            for detector in detectors:
                calibration = detector.fitted_.calibration
                alarms += hums.daily_alarms(calibration, states, windows, random, memory, days)
                low = detector.anomaly_score(list(faults.values()), RATE) <= detector.threshold_
                missed.update(compress(faults, low))
            cells.append(rate(np.array(alarms)))
        row(kind, *cells, ", ".join(f"{name}: {n}" for name, n in missed.items()) or "none")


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


def real_sets(valve, mimii, propeller):
    """For each machine, the files of its references, of other normal sound and of faults."""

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
    return sets


def real(*folders):
    sets = real_sets(*folders)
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
    tables = {table.__name__: table for table in (scores, samples, growth, wander, real)}
    tables[sys.argv[1]](*sys.argv[2:])
