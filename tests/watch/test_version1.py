"""What a watch of version 1 stored must be gone on from, whole.

The files in ``version1/`` are never rewritten. They are of a run over generated sound, in which
one alarm was raised and cleared while the command failed, and which was killed just after it had
printed the second. ``next_run.jsonl`` has the lines of that version's next run.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from asdpool import AsdpoolError
from asdpool.watch.outputs.history import HOURS
from asdpool.watch.state import StateFile
from tests.watch.plant import LONG_AGO, RULE, of, once, parse, record_all
from tests.watch.staged import full_disk
from tests.watch.test_page import history_of, text_of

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


def seconds_on_page():
    history = history_of(Path("pump.html"))
    return history.series(HOURS, history.heard).heard.sum()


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
    assert f" kept/{FIRST_SOUND}" in page
    assert Path("pump.html").read_text(encoding="utf-8").count("<audio") == 2
    assert seconds_on_page() == pytest.approx(277, abs=3)  # 260 s of the stored page, and 17 s more
    assert not list(Path().glob("pump.state?*"))
    Path("pump.html").unlink()
    assert run() == []
    assert delivered() == alarms
    assert seconds_on_page() == pytest.approx(277, abs=3)


def test_an_alarm_that_was_saved_but_not_printed_comes_once(run):
    state = Path("pump.state")
    state.write_bytes(state.read_bytes().removesuffix(b"\n"))
    outbox = Path("pump.state.outbox")
    outbox.write_text(json.dumps(json.loads(outbox.read_text())[:-1]))
    lines = run()
    assert [line["alarm"] for line in of(lines, "raised")] == [SECOND]
    assert not of(lines, "open")
    assert delivered().count(("raised", SECOND)) == 1
    assert run() == []


def test_files_that_version_1_heard_are_known_after_a_move_into_a_subfolder(run):
    Path("sound/old").mkdir()
    for second in range(200):
        Path(f"sound/t{second}000.wav").rename(f"sound/old/t{second}000.wav")
    assert {line["path"] for line in of(run(), "window")} <= set(map(str, Path().glob("sound/t*")))


def test_kept_sound_is_still_ours_and_the_oldest_goes_first(run):
    run("--keep-size", "50kB")
    assert [path.name for path in Path("kept").glob("*.wav")] == [SECOND_SOUND]


def parts_after_upgrade(folder):
    with StateFile(folder / "pump.state", folder, folder).locked() as state:
        state.save({})
    assert not list(folder.glob(".*.tmp"))
    names = ("engine", "source", "heard", "recently heard", "unreported", "outbox")
    return {name: state.get(name, object, None) for name in names}


#: Upgrades copies of the stored state, each in a process that is killed one file operation later.
KILLED_UPGRADES = """
import os, shutil, signal, sys
from itertools import count
from pathlib import Path
import filelock
from asdpool.watch.outputs.history import HOURS
from asdpool.watch.state import StateFile

def kill_in_turn(event, _):
    if event in ("open", "os.rename", "os.remove", "sqlite3.connect") and next(steps) == last:
        os.kill(os.getpid(), signal.SIGKILL)

for last in count():
    folder = Path(shutil.copytree(sys.argv[1], f"{sys.argv[2]}/{last}"))
    if not os.fork():
        with StateFile(folder / "pump.state", folder, folder).locked() as state:
            steps = count()
            sys.addaudithook(kill_in_turn)
            state.save({})
        os._exit(0)
    if (status := os.wait()[1]) != signal.SIGKILL:
        sys.exit(bool(status))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it forks")
def test_a_kill_at_any_step_of_the_upgrade_loses_nothing(tmp_path):
    subprocess.run([sys.executable, "-c", KILLED_UPGRADES, STORED, tmp_path / "kills"], check=True)
    whole = parts_after_upgrade(shutil.copytree(STORED, tmp_path / "whole"))
    assert (len(whole["heard"]), len(whole["recently heard"])) == (8 * 256, 4)
    rows = [list(event.values()) for event in whole["outbox"]]
    assert rows == json.loads((STORED / "pump.state.outbox").read_text())
    stages = set()
    for folder in (tmp_path / "kills").iterdir():
        is_database = (folder / "pump.state").read_bytes().startswith(b"SQLite")
        stages.add((is_database, len(list(folder.glob("pump.state.*")))))
        assert parts_after_upgrade(folder) == whole
    assert stages == {(False, 2), (True, 2), (True, 1), (True, 0)}


def test_on_a_full_disk_the_upgrade_waits_and_the_watch_goes_on(run):
    with full_disk():
        lines = run()
    assert [line["alarm"] for line in of(lines, "cleared")] == [SECOND]
    for stored in STORED.glob("pump.state*"):
        assert Path(stored.name).read_bytes() == stored.read_bytes()


def test_the_outbox_of_a_deleted_state_is_kept_and_no_other_file_is_deleted(tmp_path):
    shutil.copy(STORED / "pump.state.outbox", tmp_path)
    assert len(parts_after_upgrade(tmp_path)["outbox"]) == 3
    assert not (tmp_path / "pump.state.outbox").exists()
    (mine := tmp_path / "pump.state.outbox").write_text("mine")
    with StateFile(tmp_path / "pump.state", tmp_path, tmp_path).locked() as state:
        state.save({})
    assert mine.exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("pump.state.done", None, "missing or damaged"),
        ("pump.state.done", b"asdpool-watch done\n12345678", "missing or damaged"),
        ("pump.state.outbox", b"[[{}, null, 0]]", "not a list of waiting events"),
    ],
)
def test_a_damaged_side_file_is_refused(tmp_path, name, content, cause):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).unlink()
    if content:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(AsdpoolError, match=cause):
        parts_after_upgrade(tmp_path)
    assert (tmp_path / "pump.state").read_bytes() == (STORED / "pump.state").read_bytes()
