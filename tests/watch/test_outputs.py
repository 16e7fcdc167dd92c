"""The outputs' options, through the command and with sound."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asdpool import Detector
from asdpool.detector.signal.plain_sounds import with_sound
from tests.support import COMMAND, RATE, cli, ok, write
from tests.watch.plant import LONG_AGO, RULE, Process, kinds, of, once, parse, record_all, sound

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the commands are for sh")


def test_all_outputs_together_and_kept_sound_is_not_watched_again(pump, tmp_path):
    folder, got, page = tmp_path / "in", tmp_path / "got", tmp_path / "in" / "pump.html"
    record_all(folder, "nnnnn", "nffff", "ffnnn", "n" * 70)
    options = [*RULE, "--state", tmp_path / "state", "--report", page]
    options += ["--keep", folder / "kept", "--keep-seconds", 4, "--on-event", f"tee -a '{got}'"]
    lines = once(pump, folder, *options)
    assert kinds(lines) == ["raised", "kept", "cleared"]
    events = [line for line in lines if line["type"] != "window"]
    assert parse(got.read_text()) == events
    raised, kept, _ = events
    files = dict.fromkeys(line["path"] for line in of(lines, "window"))
    whole = np.concatenate([soundfile.read(file)[0] for file in files])[5 * 16_000 :]
    np.testing.assert_array_equal(soundfile.read(kept["path"])[0], whole[: 8 * 16_000])
    assert kept["alarm"] == raised["alarm"]
    assert raised["text"] in page.read_text(encoding="utf-8")
    assert kept["path"] in page.read_text(encoding="utf-8")
    assert once(pump, folder, *options) == []
    assert len(of(once(pump, folder, *RULE), "window")) == 85


def test_a_fault_in_the_second_channel_is_shown_and_played(tmp_path):
    def stereo(name, pattern):
        return np.c_[sound(f"left {name}", "n" * len(pattern)), sound(f"right {name}", pattern)]

    detector, page = tmp_path / "pump.asd", tmp_path / "pump.html"
    Detector(rule="3/3").fit([stereo(n, "n") for n in range(20)], RATE).save(detector)
    write(tmp_path / "in" / "1.wav", stereo("fault", "fff"))
    lines = once(detector, tmp_path / "in", "--report", page, "--keep", tmp_path / "kept")
    assert kinds(lines) == ["raised", "kept"]
    assert max(lines[0]["bands"].values()) > 10
    assert "<audio" in page.read_text(encoding="utf-8")


def test_an_update_with_the_kept_sound_ends_the_false_alarm(pump, tmp_path):
    (detector := tmp_path / "pump.asd").write_bytes(pump.read_bytes())
    record_all(tmp_path / "in", "nnnnn" + "f" * 25)
    record_all(tmp_path / "later", "nnn" + "f" * 10, first=100)
    assert "raised" in kinds(once(detector, tmp_path / "later", *RULE))
    [kept] = of(once(detector, tmp_path / "in", *RULE, "--keep", tmp_path / "kept"), "kept")
    ok("fit", kept["path"], "--out", detector, "--update", "--force")
    assert kinds(once(detector, tmp_path / "later", *RULE)) == []


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
@pytest.mark.parametrize("at_once", [30, 10])
def test_an_update_ends_the_false_alarm_of_a_recorder_that_samples(shared, tmp_path, at_once):
    """A real pump beside a new hiss. The few samples that raise the alarm do not teach enough."""
    files = sorted((shared / "audio/mimii/pump/id_02/normal").iterdir())
    clips = np.concatenate([soundfile.read(file)[0] for file in files]).reshape(-1, RATE)
    clips, detector = np.random.default_rng(0).permutation(clips), tmp_path / "pump.asd"
    Detector(false_alarms="1/day").fit(list(clips[:50]), RATE).save(detector)

    def take(folder, numbers):
        for n in numbers:
            name = time.strftime("%Y%m%dT%H%M%SZ.wav", time.gmtime(LONG_AGO + 600 * n))
            write(folder / name, with_sound(clips[n], RATE, "hiss", -2, n))

    options, lines = ["--state", tmp_path / "state", "--keep", tmp_path / "kept"], []
    for first in range(50, 80, at_once):  # as from cron
        take(tmp_path / "in", range(first, first + at_once))
        lines += once(detector, tmp_path / "in", *options)
    assert [kind for kind in kinds(lines) if kind != "open"] == ["raised", "kept"]
    whole = [soundfile.read(line["path"])[0] for line in of(lines, "window")]
    [kept] = of(lines, "kept")
    np.testing.assert_array_equal(soundfile.read(kept["path"])[0], np.concatenate(whole))
    take(tmp_path / "later", range(80, 100))
    assert kinds(once(detector, tmp_path / "later")) == ["raised"]
    ok("fit", kept["path"], "--out", detector, "--update", "--force")
    assert kinds(once(detector, tmp_path / "later")) == []


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--keep-size", "1G"], "--keep-size needs --keep"),
        (["--events", "raised"], "--events needs --on-event"),
        (["--keep", "kept", "--keep-size", "lots"], "--keep-size is a size such as"),
        (["--keep", "kept", "--keep-seconds", "nan"], "--keep-seconds"),
        (["--keep", "."], "is or holds the watched folder"),
        (["--on-event", "cat > log"], "runs no shell"),
        (["--metrics", "."], "is not a file of metrics"),
        (["--report", "."], "was not written by asdpool"),
    ],
)
def test_wrong_options_are_refused(pump, tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    assert words in cli("watch", pump, ".", "--once", *options).error


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_alarm_that_waits_for_the_command_outlives_the_watch(pump, tmp_path, number):
    record_all(tmp_path / "in", "nnffff")
    got, options = tmp_path / "got", [*RULE, "--state", tmp_path / "state", "--events", "raised"]
    keep = ["--keep", tmp_path / "kept"]
    with Process(pump, tmp_path / "in", *options, *keep, "--on-event", "false") as watch:
        raised = watch.until("raised")
        watch.until("problem")
        assert watch.end(number) == (0 if number == signal.SIGTERM else -number)
    lines = once(pump, tmp_path / "in", *options, *keep, "--on-event", f"tee -a '{got}'")
    assert parse(got.read_text()) == [raised]
    [kept] = of(watch.lines + lines, "kept")
    assert Path(kept["path"]).is_file()


@pytest.mark.slow
@pytest.mark.parametrize("forced", [False, True])
def test_a_terminal_gets_the_display_unless_json_is_asked_for(pump, tmp_path, forced):
    record_all(tmp_path, "nnffff")
    screen, terminal = os.openpty()
    command = [*COMMAND, "watch", pump, tmp_path, "--once", *RULE, *["--json"] * forced]
    written = b""
    with subprocess.Popen(command, stdout=terminal, env=os.environ | {"TERM": "xterm"}) as child:
        os.close(terminal)
        with suppress(OSError), open(screen, "rb", buffering=0) as file:  # a closed one is an error
            while block := file.read(4096):
                written += block
    assert child.returncode == 0
    if forced:
        assert kinds(parse(written.decode())) == ["raised"]
    else:
        assert b'"type"' not in written
        assert b"raised" in written
        assert b"threshold" in written
