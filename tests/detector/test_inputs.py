"""Damaged files, other units than full scale, odd names, and updates that overlap."""

import json

import numpy as np
import pytest

from asdpool import AsdpoolError, Detector
from asdpool.detector.signal.sensor import NO_SIGNS, Signs
from tests.support import RATE, cli, hum, ok, seeded, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NORMAL = [hum(n) for n in range(20)]
FAULTY = hum("faulty", faulty=True)
UNITS = {
    "g with gravity": lambda v: 1 + 0.03 * v,
    "g": lambda v: 0.6 * v,
    "counts": lambda v: np.round(300 * v),
    "few counts with an offset": lambda v: np.round(2048 + 2 * v),
    "metres": lambda v: 1e-6 * v,
}


@pytest.fixture
def saved(tmp_path):
    Detector(window=1).fit(NORMAL, RATE).save(tmp_path / "a.asd")
    return tmp_path / "a.asd"


@pytest.mark.parametrize(("fault", "damage"), [(0, -1), (3, -1), (3, 0)])
def test_damage_discards_no_alarm(saved, tmp_path, fault, damage):
    wave = np.concatenate([FAULTY if n == fault else NORMAL[n] for n in range(4)])
    wave[damage] = np.nan
    file, report = write(tmp_path / "a.wav", wave, subtype="FLOAT"), tmp_path / "a.html"
    outcome = cli("detect", saved, file, "--json", "--skip-bad", "--report", report)
    heard = json.loads(outcome.out)
    assert (outcome.status, heard["status"]) == (1, "alarm")
    assert [event["start"] for event in heard["events"]] == [fault]
    assert "NaN" in heard["error"]
    assert report.read_text().count("<audio") == 1
    assert cli("detect", saved, file).status == 2
    assert Detector.load(saved).predict(file) == 1


def test_a_damaged_recording_without_an_alarm_is_not_called_normal(saved, tmp_path):
    file = write(tmp_path / "a.wav", np.append(NORMAL[0], np.nan), subtype="FLOAT")
    assert json.loads(cli("detect", saved, file, "--json").out)["status"] == "error"


def test_floats_that_overflow_are_not_taken_for_a_stopped_machine(saved, tmp_path):
    file = write(tmp_path / "a.wav", NORMAL[0] * np.float32(3e38), subtype="FLOAT")
    heard = json.loads(cli("detect", saved, file, "--json").out)
    assert heard["status"] == "error"
    assert "values beyond 1e32" in heard["error"]


@pytest.mark.parametrize("rate", [400, 12_800])
@pytest.mark.parametrize("unit", UNITS)
def test_floats_are_judged_by_their_own_scale(tmp_path, unit, rate):
    def shaking(name, whine=0):
        time = np.arange(rate)
        return seeded(name).normal(0, 1, rate) + 0.7 * np.sin(time / 40) + whine * np.sin(time)

    def file(name, wave):
        return write(tmp_path / f"{name}.wav", UNITS[unit](wave), rate, subtype="FLOAT")

    fitted = Detector().fit([file(n, shaking(n)) for n in range(20)])
    assert not {finding.issue for finding in fitted.audit_} & {"silent", "clipped", "duplicate"}
    waves = [shaking("a", 2), np.clip(shaking("b") * 3, -4, 4), np.zeros(rate)]
    heard = fitted.detect([file(f"new {n}", wave) for n, wave in enumerate(waves)])
    assert [verdict.events[0].kind for verdict in heard[1:]] == ["clipped", "silent"]
    assert heard[0].status in (["alarm"] if rate > 4000 else ["alarm", "normal"])


@pytest.mark.parametrize("size", [0.98, 1.02, 3, 40.5, 2000])
def test_a_pure_tone_of_any_size_is_not_clipped(size):
    wave = size * np.sin(np.arange(RATE) * np.pi / 160)
    wave = wave.round() if size > 2 else wave
    assert not Signs.of(wave.astype(np.float32)[:, None], "0", own_scale=True).fault(NO_SIGNS)


def test_overlapping_updates_lose_no_recording(saved, tmp_path, monkeypatch):
    first, second = (write(tmp_path / f"{name}.wav", hum(name)) for name in "ab")
    stale, save = Detector.load(saved), Detector.save

    def overtaken(self, path):
        monkeypatch.undo()
        ok("fit", second, "--out", saved, "--update")
        save(self, path)

    monkeypatch.setattr(Detector, "save", overtaken)
    assert "22 recordings" in ok("fit", first, "--out", saved, "--update").out
    with pytest.raises(AsdpoolError, match="changed meanwhile"):
        stale.update(FAULTY, RATE, force=True).save(saved)
    assert "22 recordings" in Detector.load(saved).describe()


def test_csv_passes_no_terminal_escape(saved, tmp_path):
    out = cli("detect", saved, write(tmp_path / "\x1b[2J\x9b.wav", FAULTY), "--csv").out
    assert r"\x1b[2J\x9b.wav" in out
    assert out.replace("\n", "").isprintable()
