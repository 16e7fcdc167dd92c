"""Generated data, and ways to run the product, for the tests that join the stages."""

import contextlib
import csv
import io
import subprocess
import sys
import zlib
from dataclasses import dataclass
from unittest import mock

import numpy as np
import soundfile

from asdpool.cli.app import execute
from asdpool.common.errors import Note

RATE = 16_000
COMMAND = [sys.executable, "-m", "asdpool"]


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    notes: tuple = ()  # known only for a command run in this process

    def noted(self, kind):
        """The text of all notes of one kind."""
        return "\n".join(note for note in self.notes if note.kind == kind)

    @property
    def error(self):
        """The one error line of a refused command."""
        assert self.status == 2, self
        assert "Traceback" not in self.err, self.err
        [line] = [line for line in self.err.splitlines() if line.startswith("error: ")]
        return line


def cli(*arguments):
    """Run a command in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        mock.patch("asdpool.cli.app.Note", wraps=Note) as printed,
    ):
        status = execute([str(argument) for argument in arguments])
    notes = tuple(Note(*call.args) for call in printed.call_args_list)
    return Outcome(status, out.getvalue(), err.getvalue(), notes)


def ok(*arguments):
    outcome = cli(*arguments)
    assert outcome.status == 0, outcome.err
    return outcome


def process(*arguments, **options):
    """Run a command as a process of its own."""
    done = subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **options
    )
    return Outcome(done.returncode, done.stdout, done.stderr)


def seeded(name):
    return np.random.default_rng(zlib.crc32(str(name).encode()))


def hum(name, seconds=1.0, *, rate=RATE, faulty=False):
    """A noisy hum in steps of 16 bits, with a whistle if it is faulty."""
    random, time = seeded(name), np.arange(round(seconds * rate)) / rate
    wave = 0.1 * np.sin(2 * np.pi * (200 * time + random.random()))
    wave += random.normal(0, 0.02, len(time)) + faulty * 0.05 * np.sin(2 * np.pi * 3000 * time)
    return (np.round(wave * 32768) / 32768).astype(np.float32)


def write(path, wave, rate=RATE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, wave, rate, **options)
    return path


def dcase_names(machine="fan", section="00", *, train=12, tests=3):
    stem = f"section_{section}"
    names = [f"{machine}/train/{stem}_source_train_normal_{n:04d}_a.wav" for n in range(train)]
    return names + [
        f"{machine}/test/{stem}_{domain}_test_{label}_{n:04d}_a.wav"
        for domain in ("source", "target")
        for label in ("normal", "anomaly")
        for n in range(tests)
    ]


def write_sounds(root, names=None, seconds=0.5):
    for name in names or dcase_names():
        write(root / name, hum(name, seconds, faulty="anomaly" in name or "abnormal" in name))
    return root


def frames_for(names, seed="", shape=(9, 2, 6), strength=1.5):
    """Arrays in which an anomaly is one odd frame, so that the pooling matters."""
    arrays = {}
    for name in names:
        arrays[name] = frames = seeded(f"{seed}{name}").normal(0.5, 0.3, shape).astype(np.float32)
        frames[3, 0, :3] += strength * ("anomaly" in name or "abnormal" in name)
    return arrays


def read_csv(path):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def scores_in(out):
    return {row["path"]: float(row["score"]) for row in read_csv(out / "scores.csv")}
