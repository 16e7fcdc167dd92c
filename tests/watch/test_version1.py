"""What a watch of version 1 stored must be gone on from, whole.

The files in ``version1/`` are never rewritten. They are of a run over generated sound, in which
one alarm was raised and cleared while the command failed, and which was killed just after it had
printed the second. ``next_run.jsonl`` has the lines of that version's next run.
"""

import os
import shutil
from pathlib import Path

import pytest

from tests.watch.plant import LONG_AGO, RULE, of, once, parse, record_all
from tests.watch.test_page import text_of

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

STORED = Path(__file__).with_name("version1")
FIRST, SECOND = "8813e3299ea90f83", "9727cd287cba77b2"  # the alarms
FIRST_SOUND, SECOND_SOUND = "pump-20231114T221503Z.wav", "pump-20231114T221743Z.wav"


@pytest.fixture
def run(pump, tmp_path, monkeypatch):
    """Runs a watch on a copy of the stored files, with 15 s of new sound."""
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    record_all(Path("sound"), "fffff", "n" * 15, first=260)
    for second in range(260):  # a file that was heard is known by its name, size and time
        (heard := Path(f"sound/t{second}000.wav")).write_bytes(bytes(32_044))
        os.utime(heard, (LONG_AGO + second + 1,) * 2)
    outputs = ["--report", "pump.html", "--keep", "kept", "--keep-seconds", 1]
    outputs += ["--events", "raised,cleared", "--on-event", "tee -a got"]
    return lambda *more: once(pump, "sound", *RULE, "--state", "pump.state", *outputs, *more)


def delivered():
    return [(line["type"], line["alarm"]) for line in parse(Path("got").read_text())]


def check_lines(lines):
    stored = parse((STORED / "next_run.jsonl").read_text())
    assert [line["type"] for line in lines] == [line["type"] for line in stored]
    for line, expected in zip(lines, stored, strict=True):
        if line["type"] == "kept":
            assert line["path"] == os.path.abspath(expected["path"])
            expected |= {name: line[name] for name in ("time", "path", "text")}
        elif line["type"] == "open":
            expected["time"] = line["time"]
        # Decibels are rounded to hundredths, which another processor may round the other way.
        for name, value in expected.items():
            within = {"abs": 0.011 if name in ("bands", "level", "level_db") else 1e-4}
            is_figure = isinstance(value, float) or name == "bands"
            assert line[name] == (pytest.approx(value, **within) if is_figure else value)
        assert list(line) == list(expected)


def test_the_next_run_is_that_of_version_1(run):
    check_lines(run())
    alarms = [(kind, alarm) for alarm in (FIRST, SECOND) for kind in ("raised", "cleared")]
    assert delivered() == alarms
    page = text_of(Path("pump.html"))
    assert f"kept/{FIRST_SOUND}" in page
    assert "last 24 hours 4.6 minutes" in page  # 260 s of the stored page, and 17 s more
    assert run() == []
    assert delivered() == alarms


def test_an_alarm_that_was_saved_but_not_printed_comes_once(run):
    state = Path("pump.state")
    state.write_bytes(state.read_bytes().removesuffix(b"\n"))
    lines = run()
    assert [line["alarm"] for line in of(lines, "raised")] == [SECOND]
    assert not of(lines, "open")
    assert delivered().count(("raised", SECOND)) == 1
    assert run() == []


def test_kept_sound_is_still_ours_and_the_oldest_goes_first(run):
    run("--keep-size", "50kB")
    assert [path.name for path in Path("kept").glob("*.wav")] == [SECOND_SOUND]
