"""`asdpool alarm`: acknowledging and resetting, with the watch stopped or running."""

import signal

import pytest

from tests.support import cli, ok
from tests.watch.plant import RULE, Process, kinds, of, pcm, record_all, sound
from tests.watch.staged import Stage


def test_an_acknowledged_alarm_stays_open_and_a_reset_one_is_raised_anew(again, folder, tmp_path):
    record_all(folder, "nfff")
    [raised] = of(again(), "raised")
    assert raised["text"] in ok("alarm", "acknowledge", tmp_path / "state").out
    assert kinds(lines := again()) == ["open", "acknowledged"]
    assert lines[1]["alarm"] == raised["alarm"]
    ok("alarm", "reset", tmp_path / "state")
    record_all(folder, "ffff", first=4)
    lines = again()
    assert kinds(lines) == ["open", "cleared", "raised"]
    assert lines[0]["event"] == raised | {"acknowledged": True}
    assert (lines[1]["alarm"], lines[1]["reset"]) == (raised["alarm"], True)
    assert lines[1]["seconds"] < 5  # by the sound, which was recorded long ago
    statuses = [line["status"] for line in of(lines, "window")]
    assert statuses == ["abnormal", "abnormal", "alarm", "alarm"]
    assert again()[0]["event"] == of(lines, "raised")[0]


def test_an_alarm_that_worsens_is_no_longer_acknowledged():
    (stage := Stage()).alarm(), stage.send("acknowledged")
    assert stage.outputs.troubles["raised"]["acknowledged"]
    stage.send("worsened", score=30.0, fault=None, reason=None)
    assert not stage.outputs.troubles["raised"]["acknowledged"]


def test_without_an_alarm_or_a_state_there_is_nothing_to_answer(again, folder, tmp_path):
    record_all(folder, "nn")
    again()
    before = set(tmp_path.iterdir())
    assert "has no open alarm to reset" in cli("alarm", "reset", tmp_path / "state").error
    assert "does not exist" in cli("alarm", "reset", tmp_path / "other").error
    assert "not the state of a watch" in cli("alarm", "reset", folder / "t0000.wav").error
    assert set(tmp_path.iterdir()) == before


@pytest.mark.slow
def test_a_running_watch_answers_while_no_sound_comes(pump, tmp_path):
    with Process(pump, "-", "--raw", 16_000, *RULE, "--state", tmp_path / "state") as watch:
        watch.send(pcm(sound("answer", "fff")))
        raised = watch.until("raised")
        for action, kind in (("acknowledge", "acknowledged"), ("reset", "cleared")):
            ok("alarm", action, tmp_path / "state")
            assert watch.until(kind)["alarm"] == raised["alarm"]
        assert watch.end(signal.SIGTERM) == 0
    assert "no open alarm" in cli("alarm", "reset", tmp_path / "state").error
