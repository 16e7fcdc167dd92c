"""Add known sounds to unseen normal clips: ``reasons.py VALVE MIMII PROPELLER [SPEECH]``.

The first table holds what was added against what the alarm's reason said. The second checks the
levels that `fit` says it can hear. The folders are as for weightless.py. SPEECH is a folder of WAV
files at 16 kHz, without which only generated speech is added.
"""

import sys
import warnings
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr

import asdpool
from asdpool.detector.reasons.explanation import explain
from asdpool.detector.signal import plain_sounds
from asdpool.detector.signal.windows import Cut

RATE, CLIPS, DRAWS = 16_000, 6, 20  # for each machine: clips with a reason, trials of each level
OTHER_SPEEDS = "propeller, other speeds"  # where a change of speed is never a wrong reason
OWN = "Of those, the clip's own"  # the unchanged clip is given the same kind
KINDS = ("tone", "bang", "speed", "level")
COLUMNS = ("Added", "Alarms", *KINDS, "Only band and level", "Right figure", "Wrong kind", OWN)


def tone(time, random):
    hertz = 200 * 34 ** random.random()
    return np.sin(2 * np.pi * hertz * time), lambda why: abs(why.hz / hertz - 1) < 0.02


def warble(time, random):
    """A squeal that swings by 3 to 15%, two to nine times a second, and may come and go."""
    swing = random.uniform(0.03, 0.15) * np.sin(2 * np.pi * random.uniform(2, 9) * time)
    hertz = random.uniform(1000, 5000) * (1 + swing)
    gate = np.sin(2 * np.pi * random.uniform(0.5, 2) * time) > random.choice([-2, 0])
    return np.sin(2 * np.pi * hertz.cumsum() / RATE) * gate, None


def syllables(time, random):
    """Harmonics of a gliding pitch under two formants, in syllables with pauses."""
    wave, at, voice = np.zeros(len(time)), 0, random.uniform(100, 220)
    while at + (count := round(random.uniform(0.1, 0.3) * RATE)) < len(time):
        pitch = voice * np.linspace(*random.uniform(0.85, 1.15, 2), count)
        numbers, formants = np.arange(1, 4000 // voice), random.uniform([300, 900], [800, 2500])
        gains = (1 / (1 + ((numbers[:, None] * voice - formants) / 120) ** 2)).sum(axis=1)
        vowel = gains @ np.sin(2 * np.pi * np.outer(numbers, pitch.cumsum() / RATE))
        wave[at : at + count] = vowel * np.hanning(count) ** random.uniform(0.5, 1)
        at += count + round(random.exponential(0.1) * RATE)
    return wave, None


def speech(recorded, time, random):
    return np.resize(np.roll(recorded, random.integers(len(recorded))), len(time)), None


def struck(starts, time, random):
    """Noise or a ring, which fades in 3 to 30 ms from each start."""
    since = time - np.append(-1, starts)[np.searchsorted(starts, time)]
    ring = np.sin(2 * np.pi * 300 * 25 ** random.random() * since)
    carrier = ring if random.random() < 0.5 else random.normal(size=len(time))
    return carrier * np.exp(-since / (0.003 * 10 ** random.random()))


def knock(time, random):
    return struck([random.uniform(0.1, 0.8) * time[-1]], time, random), lambda why: why.count == 1


def knocks(time, random):
    """Two to fifteen a second, each off the beat by 3% of the period."""
    rate = 2 * 7.5 ** random.random()
    beats = np.arange(0.2, rate * time[-1])
    wave = struck((beats + random.normal(0, 0.03, len(beats))) / rate, time, random)
    return wave, lambda why: abs((why.per_second or 0) / rate - 1) < 0.1


def hiss(time, random):
    """White, or as from a leak, above 1 to 4 kHz."""
    spectrum = np.fft.rfft(random.normal(size=len(time)))
    spectrum[: round(random.choice([0, 1000, 2000, 4000]) * time[-1])] = 0
    return np.fft.irfft(spectrum, len(time)), None


def mixed(sound, wave, random):
    """With a sound whose RMS is from 10 dB below the clip's to 10 dB above."""
    added, fits = sound(np.arange(len(wave)) / RATE, random)
    return wave + added * 10 ** random.uniform(-0.5, 0.5) * wave.std() / added.std(), fits


def gain(wave, random):
    db = random.choice([-10, -6, 6, 10])
    return wave * 10 ** (db / 20), lambda why: abs(why.db - db) < 2


def speed(sign, wave, random):
    """Played 2, 3, 5 or 10% faster or slower."""
    percent = sign * random.choice([2, 3, 5, 10])
    played = soxr.resample(wave, RATE * (1 + percent / 100), RATE)[: len(wave)]
    return played, lambda why: abs(why.percent - percent) < 0.5


def changes(recorded=None):
    """Each way to change a clip, with the kind that is right for it, if any is."""
    sounds = {"A tone": (tone, "tone"), "A warbling squeal": (warble, None)}
    sounds |= {"Generated speech": (syllables, None)}
    sounds |= {} if recorded is None else {"Recorded speech": (partial(speech, recorded), None)}
    sounds |= {"One knock": (knock, "bang"), "Knocks": (knocks, "bang"), "Hiss": (hiss, None)}
    return {name: (partial(mixed, sound), kind) for name, (sound, kind) in sounds.items()} | {
        "Gain": (gain, "level"),
        "Faster": (partial(speed, 1), "speed"),
        "Slower": (partial(speed, -1), "speed"),
        "Nothing": (lambda wave, random: (wave, None), None),
    }


def machines(valve, mimii, propeller):
    """Each machine's name, references, and other normal clips."""
    yield "valve", valve / "train", sorted(valve.glob("test/*_normal_*"))
    for folder in sorted(mimii.glob("*/id_*")):
        files = sorted(folder.glob("normal/*"))
        yield f"{folder.parent.name} {folder.name}", files[:7], files[7:]
    files = sorted(propeller.glob("train/*"))
    yield "propeller", [file for file in files if file not in files[2::5]], files[2::5]
    yield OTHER_SPEEDS, files, sorted(propeller.glob("test/normal/*"))


def spread(files, count):
    return [soundfile.read(files[n * len(files) // count])[0] for n in range(count)]


def count_reasons(detector, waves, ways, counts, random):
    for wave in waves:
        window = detector.fitted_.front_end.analyse(Cut(0, np.float32(wave[:, None]), RATE, True))
        unchanged = explain(detector.fitted_, window).kind.removeprefix("louder-")
        for name, (change, right) in ways.items():
            changed, fits = change(wave, random)
            for why in [e.reason for e in detector.detect(changed, RATE)[0].events if e.reason][:1]:
                kind = why.kind.removeprefix("louder-")
                counts[name].update(["Alarms", kind if kind in KINDS else "Only band and level"])
                if kind in KINDS and kind != right:
                    counts[name].update(["Wrong kind", *[OWN] * (kind == unchanged)])
                counts[name]["Right figure"] += kind == right and bool(fits(why))


def count_caught(detector, waves):
    """For each sound, the stated level, and the alarms at that level and 9 dB below."""
    for kind, db in detector.sensitivity_.items():
        caught = []
        for level in () if db is None else (db, db - 9):
            added = [
                plain_sounds.with_sound(wave, RATE, kind, level, seed)
                for seed, wave in enumerate(waves, 1000)
            ]
            caught.append(f"{100 * detector.predict(added, RATE).mean():.0f}%")
        yield "none" if db is None else f"{db:+d} dB: {caught[0]} ({caught[1]})"


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(map(str, row))} |")
    print()


if __name__ == "__main__":
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    folders = list(map(Path, sys.argv[1:]))
    voices = [soundfile.read(file)[0] for at in folders[3:] for file in sorted(at.glob("*.wav"))]
    ways, random = changes(np.concatenate(voices) if voices else None), np.random.default_rng(0)
    counts, levels = defaultdict(Counter), []
    for name, references, others in machines(*folders[:3]):
        detector = asdpool.Detector(false_alarm_rate=0.125).fit(references)
        if name != OTHER_SPEEDS:
            count_reasons(detector, spread(others, CLIPS), ways, counts, random)
        levels.append([name, *count_caught(detector, spread(others, DRAWS))])
    print_table(COLUMNS, ([name, *(counts[name][key] for key in COLUMNS[1:])] for name in ways))
    print_table(["Machine", *plain_sounds.SOUNDS], levels)
