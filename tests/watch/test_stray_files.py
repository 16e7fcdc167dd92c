"""Watching a folder: bad files, and those that are no recordings."""

import os

import av
import numpy as np
import pytest

from tests.support import RATE, hum, write
from tests.watch.plant import (
    LONG_AGO,
    endless_header,
    heard,
    kinds,
    of,
    once,
    record,
)

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def test_what_is_no_recording_is_passed_over_and_a_temporary_name_waits(pump, folder, again):
    wave = record(folder / "good.wav", "n").read_bytes()
    for name in ("a.wav.part", ".c.wav.Xy12", "._d.wav", ".hidden/e.wav", "k/f.wav", "pump.png"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(wave)
    (folder / "k/.asdpool-kept.json").write_text("{}")
    (folder / "readme.txt").write_text("The pump in hall two.")
    (folder / "loop").symlink_to(folder.parent)
    assert (heard(lines := again()), kinds(lines)) == ([("good.wav", 0)], ["unfinished"])
    (folder / "a.wav.part").rename(folder / "a.wav")
    assert heard(again()) == [("a.wav", 0)]
    for _ in range(2):
        assert not of(once(pump, folder, "--state", folder / "state"), "problem")


def age(folder):
    for file in folder.iterdir():
        os.utime(file, (LONG_AGO, LONG_AGO), follow_symlinks=False)


def test_every_file_is_heard_or_named_whatever_its_suffix(pump, folder):
    wave = record(folder / "a.wav", "n").read_bytes()
    for name in ("b.rec", "c", "left.wav.part", "left.tmp.wav", ".left.wav"):
        (folder / name).write_bytes(wave)
    with av.open(str(folder / "d.mkv"), "w") as film:
        track = film.add_stream("pcm_s16le", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray((hum("d")[None] * 32767).astype("i2"), "s16", "mono")
        frame.sample_rate = RATE
        film.mux(track.encode(frame) + track.encode(None))
    for name in ("e.csv", "f.txt", "g.lvm"):
        np.savetxt(folder / name, hum(name))
    for name in ("zeros.csv", "zeros.txt", "zeros.mov", "zeros.bin"):
        (folder / name).write_bytes(bytes(5000))
    (folder / "empty.csv").touch()
    (folder / "header.wav").write_bytes(endless_header())
    (folder / "link.wav").symlink_to("gone.wav")
    os.mkfifo(folder / "pipe.wav")
    age(folder)
    lines = once(pump, folder, "--csv-rate", RATE)
    sound_files = {"a.wav", "b.rec", "c", "d.mkv", "e.csv", "f.txt", "g.lvm"}
    assert sorted(heard(lines)) == [(name, 0) for name in sorted(sound_files)]
    named = [os.path.basename(line["path"]) for line in of(lines, "problem")]
    assert sorted(named) == sorted(set(os.listdir(folder)) - sound_files)


def test_a_log_beside_the_sound_does_not_restart_the_rule(folder, again):
    record(folder / "r1.wav", "nff", 3)
    (log := folder / "log.csv").write_text("hour,celsius\n1,20\n")
    os.utime(log, (LONG_AGO - 60,) * 2)
    assert kinds(again()) == ["problem"]
    os.utime(log, (LONG_AGO - 30,) * 2)
    record(folder / "r2.wav", "f", 4)
    assert kinds(again()) == ["raised"]


def test_bad_files_are_reported_once_and_survived(folder, again):
    record(folder / "5.wav", "n")
    (folder / "1.wav").write_bytes(b"\x01\x02\xfe" * 999)
    (folder / "2.wav").touch()
    write(folder / "3.wav", hum("blip", 0.001))
    write(folder / "4.wav", np.r_[hum("nan", 1.9), np.full(17_600, np.nan)], subtype="FLOAT")
    for file in folder.iterdir():
        os.utime(file, (LONG_AGO, LONG_AGO))
    lines = again()
    assert [line["path"] for line in of(lines, "problem")] == [f"{folder}/{n}.wav" for n in "1234"]
    assert heard(lines) == [("4.wav", 0), ("4.wav", 1), ("4.wav", 2), ("5.wav", 0)]
    assert kinds(again()) == ["open"]  # the sensor that gave NaN
