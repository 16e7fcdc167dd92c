"""`--on-event`: real commands that succeed, fail, dawdle and hang."""

import json
import re
import sys
import time
from pathlib import Path

import psutil
import pytest

from asdpool import AsdpoolError
from asdpool.watch.outputs import command
from asdpool.watch.outputs.command import EventCommand, parse_types, split_command
from tests.watch.staged import MONDAY, Stage, full_disk

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for sh")

LOG = "cat >> got"
GATED = "while [ ! -e gate ]; do sleep 0.02; done; cat >> got"
DOWN = "[ -e gate ] || { echo Connection refused >&2; exit 1; }; cat >> got"
HANG = "sleep 1000 & echo $! > pid.tmp; mv pid.tmp pid; wait"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(command, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(command, "GRACE_SECONDS", 0.1)


def running(script, types=None, timeout=120.0, **surroundings):
    return Stage(EventCommand(["sh", "-c", script], parse_types(types), timeout), **surroundings)


def got(tmp_path):
    file = tmp_path / "got"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def types(tmp_path):
    return [line["type"] for line in got(tmp_path)]


def test_each_event_but_windows_arrives_as_its_line_in_order(tmp_path):
    with running(LOG, machine="$(touch hacked); `touch hacked`\n") as stage:
        sent = [stage.send("started"), stage.alarm(), stage.send("gap")]
        stage.window()
        sent.append(stage.alarm(kind="cleared"))
    assert got(tmp_path) == [event.to_json() for event in sent]
    assert not stage.problems()
    assert not (tmp_path / "hacked").exists()


@pytest.mark.parametrize(
    ("chosen", "expected"), [("all", ["window", "gap", "raised"]), ("Raised, cleared", ["raised"])]
)
def test_the_types_can_be_chosen(tmp_path, chosen, expected):
    with running(LOG, chosen) as stage:
        stage.window(), stage.send("gap"), stage.alarm()
    assert types(tmp_path) == expected


def test_every_documented_type_can_be_chosen():
    text = (Path(__file__).parents[2] / "docs/formats.md").read_text(encoding="utf-8")
    table = text.partition("| Type | Further fields |")[2].partition("\n\n")[0]
    first_cells = "".join(re.findall(r"^\| (.*?) \|", table, re.MULTILINE))
    assert set(re.findall(r"`(.*?)`", first_cells)) == set(command.TYPES)


def test_a_mistyped_type_is_refused():
    with pytest.raises(AsdpoolError, match=r"some of raised,.*not 'alarm'"):
        parse_types("alarm")


def test_words_are_split_as_a_shell_would_but_none_is_run(tmp_path):
    words = split_command("""mail -s 'a | b' "c > d" \\; $HOME""")
    assert words == ["mail", "-s", "a | b", "c > d", ";", "$HOME"]
    (tmp_path / "my script").touch()
    assert split_command("my script") == ["./my script"]
    for text in ("jq .text | wall", "cat >>log", "a && b", "a; b"):
        with pytest.raises(AsdpoolError, match="runs no shell"):
            split_command(text)
    for text, cause in (("echo 'a", "closing quotation"), (" ", "is empty")):
        with pytest.raises(AsdpoolError, match=cause):
            split_command(text)


def test_a_stuck_command_holds_up_nothing_and_its_queue_is_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "MOST_WAITING", 8)
    with running(GATED, "all") as stage:
        stage.alarm()
        for n in range(500):
            stage.window(MONDAY + n)
            if n % 200 == 0:
                stage.send("gap")
        stage.alarm(kind="cleared")
        assert "missed 497 of the lesser events" in stage.problems()
        (tmp_path / "gate").touch()
    assert types(tmp_path) == ["raised", *["gap"] * 3, *["window"] * 3, "cleared"]


def test_a_full_queue_gives_up_alarms_last_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "MOST_WAITING", 3)
    with running(GATED) as stage:
        for n in range(3):
            stage.alarm(MONDAY + n), stage.alarm(MONDAY + n, "cleared")
        (tmp_path / "gate").touch()
    assert types(tmp_path) == ["raised"] * 3
    assert stage.problems().count("'cleared' of") == 3


def test_lesser_events_do_not_keep_an_alarm_waiting(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "HOLD_UP_SECONDS", 0.0)
    with running(f"touch busy; {GATED}", "all") as stage:
        stage.window()
        stage.until((tmp_path / "busy").exists)
        stage.window(), stage.window(), stage.alarm(), stage.window()
        (tmp_path / "gate").touch()
    assert types(tmp_path) == ["window", "raised", "window"]
    assert "missed 2 of" in stage.problems()


def test_an_alarm_is_tried_until_it_arrives_and_stays_first(tmp_path):
    with running(DOWN) as stage:
        stage.alarm(), stage.send("silence"), stage.send("gap")
        assert "Z: exit status 1: Connection refused" in stage.until(stage.problems)
        (tmp_path / "gate").touch()
        stage.until(lambda: len(got(tmp_path)) == 3)
    assert types(tmp_path) == ["raised", "silence", "gap"]
    assert len(stage.seen("problem")) == 1


def test_a_command_that_fails_on_one_type_does_not_block_alarms(tmp_path):
    with running("grep -v silence >> got") as stage:
        stage.send("silence")
        stage.until(stage.problems)
        stage.alarm()
        assert stage.until(lambda: types(tmp_path)) == ["raised"]
    assert "'silence' of 2026-01-05T00:00:00.000Z is given up" in stage.problems()


def test_only_an_alarm_that_has_cleared_is_ever_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "PATIENCE_SECONDS", 0.0)
    with running("echo >> tries; grep -v raised >> got") as stage:
        stage.alarm(), stage.send("silence")
        stage.until(lambda: stage.problems() and (tmp_path / "tries").stat().st_size > 4)
        assert not got(tmp_path)
        stage.alarm(kind="cleared")
        stage.until(lambda: types(tmp_path) == ["silence", "cleared"])
    assert "'raised' of 2026-01-05T00:00:00.000Z is given up" in stage.problems()


def test_a_hanging_command_is_killed_with_its_children(tmp_path):
    with running(f"grep raised >> got || {{ {HANG}; }}", timeout=2) as stage:
        stage.send("gap"), stage.alarm()
        stage.until(lambda: types(tmp_path))
    assert "it was killed after 2 s" in stage.problems()
    child = int((tmp_path / "pid").read_text())
    stage.until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


def test_a_missing_command_is_reported_and_each_lost_alarm_named():
    with Stage(EventCommand(["./missing"], parse_types(None), 120)) as stage:
        assert "./missing is not found" in stage.problems()
        for _ in range(5):
            stage.send("gap")
        stage.alarm()
    assert "'raised' of 2026-01-05T00:00:00.000Z is given up" in stage.problems()
    assert stage.problems().count("'gap'") == 1
    assert "of the lesser events" in stage.problems()


def test_a_command_may_print_much_and_read_nothing(capfd):
    with running("head -c 3000000 /dev/zero | tr '\\0' x; exit 3") as stage:
        stage.send("gap", text="y" * 20_000)
    assert "exit status 3: xxx" in stage.problems()
    assert len(stage.problems()) < 500
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize("script", [HANG, DOWN])
def test_what_waits_at_a_signal_is_delivered_by_the_next_start(tmp_path, script):
    state = tmp_path / "state"
    with running(script, state=state) as stage:
        sent = [stage.alarm(), stage.alarm(kind="cleared")]
        stage.signalled = True
    assert "for the next start: 'raised' of" in stage.problems()
    with running(LOG, state=state):
        pass
    assert got(tmp_path) == [event.to_json() for event in sent]
    with running(LOG, state=state):
        pass
    assert len(got(tmp_path)) == 2


def test_without_a_state_what_waits_at_a_signal_is_named():
    with running(HANG) as stage:
        stage.alarm()
        stage.signalled = True
    assert "'raised' of 2026-01-05T00:00:00.000Z is given up" in stage.problems()


def test_an_alarm_is_on_disk_once_taken_and_a_replay_is_not_queued_twice(tmp_path):
    with running(GATED, state=tmp_path / "state") as killed:
        sent = killed.alarm()
        (tmp_path / "copy").write_bytes((tmp_path / "state").read_bytes())
        killed.signalled = True
    with running(GATED, state=tmp_path / "copy") as stage:
        assert stage.state.get("outbox", list, [])[0]["line"] == sent.to_json()
        stage.outputs.send([sent])
        (tmp_path / "gate").touch()
    assert got(tmp_path) == [sent.to_json()]


def test_an_alarm_is_delivered_although_the_disk_is_full(tmp_path):
    with running(LOG, "raised", state=tmp_path / "state") as stage, full_disk():
        stage.alarm()
        stage.until(lambda: types(tmp_path) == ["raised"])
    assert "No space left" in stage.problems()


def test_the_end_of_a_run_waits_for_a_slow_command(tmp_path):
    with running(f"sleep 0.05; {LOG}") as stage:
        for n in range(6):
            stage.alarm(time.time() + n)
    assert types(tmp_path) == ["raised"] * 6
