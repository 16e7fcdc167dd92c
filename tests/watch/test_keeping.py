"""`--keep`: which sound is kept, in what form, and what is deleted."""

import json
import math
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

from asdpool import AsdpoolError
from asdpool.watch.outputs import sound_keeper
from asdpool.watch.outputs.sound_keeper import SoundKeeper
from asdpool.watch.sources.scanner import KEPT_LIST
from tests.watch.staged import MONDAY, Stage, full_disk

RATE = 1000
SOUND = np.random.default_rng(0).integers(-(2**15), 2**15, (60 * RATE, 2)) / 2**15
CLIP = 44 + 6 * RATE * 2 * 2  # bytes of 3 s on either side


def keep(folder, limit=10**9, seconds=3.0, **surroundings):
    return Stage(SoundKeeper(folder, limit, seconds), **surroundings)


def hear(stage, first, last, sound=SOUND, **fields):
    for n in range(first, last):
        stage.sound(sound[n * RATE :][:RATE], MONDAY + n + 1, **fields)


def alarms(stage, *moments):
    for at in moments:
        hear(stage, at - 3, at)
        stage.alarm(MONDAY + at)
        hear(stage, at, at + 3)


def kept(stage):
    return [soundfile.read(event.path, always_2d=True)[0] for event in stage.seen("kept")]


def names(folder):
    return sorted(path.name for path in folder.glob("*.wav"))


def test_the_samples_before_and_after_are_kept_exactly_and_named(tmp_path):
    with keep(tmp_path, machine="../Pump 1\x1b") as stage:
        hear(stage, 0, 10)
        stage.alarm(MONDAY + 10)
        hear(stage, 10, 60, status="alarm")  # however long it lasts
    [event] = stage.seen("kept")
    assert event.path == str(tmp_path / "Pump_1-20260105T000010Z.wav")
    assert (event["since"], event["seconds"]) == ("2026-01-05T00:00:07.000Z", 6.0)
    assert (event["alarm"], event["raised_at"]) == (f"a{MONDAY + 10}", 3.0)
    np.testing.assert_array_equal(kept(stage), [SOUND[7 * RATE : 13 * RATE]])
    assert Path(event.path).stat().st_size == CLIP


def test_overlapping_windows_give_each_sample_once(tmp_path):
    with keep(tmp_path) as stage:
        for n in range(20):
            stage.sound(SOUND[n * 500 :][:RATE], overlap=500 if n else None)
            if n == 10:
                stage.alarm()
    np.testing.assert_array_equal(kept(stage), [SOUND[3000:9000]])


@pytest.mark.parametrize(
    ("scale", "own_scale", "subtype"), [(2**-8, False, "PCM_32"), (9.75, True, "FLOAT")]
)
def test_finer_samples_and_other_units_lose_nothing(tmp_path, scale, own_scale, subtype):
    sound = np.float32(SOUND * scale)
    sound[:RATE] = SOUND[:RATE]
    with keep(tmp_path) as stage:
        hear(stage, 0, 3, sound, own_scale=own_scale)
        stage.alarm()
    np.testing.assert_array_equal(kept(stage), [sound[: 3 * RATE]])
    assert soundfile.info(stage.seen("kept")[0].path).subtype == subtype


def seconds(*numbers):
    return np.concatenate([SOUND[n * RATE :][:RATE] for n in numbers])


def test_normal_sound_is_not_kept_across_a_pause(tmp_path):
    with keep(tmp_path, seconds=10) as stage:
        hear(stage, 0, 4), hear(stage, 4, 5, overlap=None), hear(stage, 5, 7)
        stage.alarm(), hear(stage, 7, 8), stage.alarm(kind="cleared")
        hear(stage, 8, 9, overlap=None)
        np.testing.assert_array_equal(kept(stage), [seconds(4, 5, 6, 7)])


def test_abnormal_sound_is_kept_across_pauses_but_a_standstill_is_left_out(tmp_path):
    off = {"status": "off", "score": None}
    with keep(tmp_path) as stage:
        hear(stage, 0, 2, overlap=None), hear(stage, 2, 3, overlap=None, status="abnormal")
        hear(stage, 3, 4, **off), hear(stage, 4, 6, overlap=None, status="abnormal"), stage.alarm()
        hear(stage, 6, 7, **off), hear(stage, 7, 20, overlap=None, status="alarm")
    np.testing.assert_array_equal(kept(stage), [seconds(2, 4, 5, 7, 8, 9)])


def test_a_file_that_takes_long_to_fill_is_named_early_and_once(tmp_path, monkeypatch):
    with keep(tmp_path) as stage:
        hear(stage, 0, 1), stage.alarm()
        monkeypatch.setattr(sound_keeper, "time", mock.Mock(monotonic=lambda: math.inf))
        hear(stage, 1, 2, overlap=None)
        assert [event["seconds"] for event in stage.seen("kept")] == [2.0]
        hear(stage, 2, 9, overlap=None)
    np.testing.assert_array_equal(kept(stage), [seconds(0, 1, 2, 3)])


def test_all_that_the_rule_looks_back_to_is_kept_however_few_seconds_are_asked_for(tmp_path):
    with keep(tmp_path, seconds=0.5) as stage:
        stage.outputs.engine = mock.Mock(rule_seconds=5.0)
        for n, status in enumerate(["abnormal", *["normal"] * 9, "abnormal", "normal", "alarm"]):
            stage.sound(SOUND[n * 500 :][:RATE], overlap=500 if n else None, status=status)
        stage.alarm()
    np.testing.assert_array_equal(kept(stage), [SOUND[5000:7000]])


def test_a_logger_whose_rate_wavers_gives_one_file_but_another_rate_does_not(tmp_path):
    with keep(tmp_path, seconds=10) as stage:
        for rate in (500, 1000, 1002, 999):
            hear(stage, 0, 1, rate=rate, overlap=None, status="abnormal")
        stage.alarm()
    np.testing.assert_array_equal(kept(stage), [seconds(0, 0, 0)])


@pytest.mark.parametrize("moment", ["saved", "written"])
def test_a_kill_as_the_alarm_is_raised_loses_no_sound(tmp_path, moment):
    def start():
        return keep(tmp_path / "kept", seconds=4, state=tmp_path / "state")

    for n in range(3):
        stage = start()
        hear(stage, n, n + 1, overlap=None, status="abnormal"), stage.outputs.save(), stage.kill()
    hear(stage := start(), 3, 4, overlap=None, status="alarm")
    raised = Stage().alarm(MONDAY + 4)
    (stage.outputs.save if moment == "saved" else stage.outputs.commit)([raised]), stage.kill()
    with start() as stage:
        stage.send("open", event=raised.to_json()), hear(stage, 4, 9, overlap=None, status="alarm")
    np.testing.assert_array_equal(kept(stage), [seconds(*range(8))])
    assert names(tmp_path / "kept") == ["pump-20260105T000004Z.wav"]


def test_a_file_that_was_renamed_or_edited_does_not_grow(tmp_path):
    with keep(tmp_path / "kept", state=tmp_path / "state") as stage:
        hear(stage, 0, 1), stage.alarm()
    (path := Path(stage.seen("kept")[0].path)).write_text("mine")
    with keep(tmp_path / "kept", state=tmp_path / "state") as stage:
        hear(stage, 1, 9)
    assert (path.read_text(), stage.problems()) == ("mine", "")


def test_a_silence_or_the_next_alarm_finishes_the_file(tmp_path):
    with keep(tmp_path) as stage:
        hear(stage, 0, 3), stage.alarm(), hear(stage, 3, 4), stage.alarm(), stage.send("silence")
        assert [len(sound) for sound in kept(stage)] == [4 * RATE, 3 * RATE]
    assert names(tmp_path) == ["pump-20260105T000000Z-2.wav", "pump-20260105T000000Z.wav"]


def test_memory_bounds_what_is_held(tmp_path, monkeypatch):
    monkeypatch.setattr(sound_keeper, "MOST_BYTES", 2 * RATE * 4)
    with keep(tmp_path, seconds=3600) as stage:
        hear(stage, 0, 20), stage.alarm(), hear(stage, 20, 40)
    np.testing.assert_array_equal(kept(stage), [SOUND[18 * RATE : 22 * RATE]])


def test_the_limit_holds_at_every_moment_and_across_restarts(tmp_path, monkeypatch):
    limit, sizes, replace = 3 * CLIP, [], Path.replace

    def measured(path, target):
        files = [file for file in tmp_path.iterdir() if file.read_bytes()[:4] == b"RIFF"]
        sizes.append(sum(file.stat().st_size for file in files))
        return replace(path, target)

    monkeypatch.setattr(Path, "replace", measured)
    for moments in ((5, 12), (20, 30, 40), (50,)):
        with keep(tmp_path, limit) as stage:
            alarms(stage, *moments)
    assert 2 * CLIP < max(sizes) <= limit
    assert names(tmp_path) == ["pump-20260105T000040Z.wav", "pump-20260105T000050Z.wav"]
    with keep(tmp_path, CLIP):
        assert names(tmp_path) == ["pump-20260105T000050Z.wav"]


def test_a_small_limit_shortens_the_sound_or_says_that_none_fits(tmp_path):
    with keep(tmp_path, CLIP // 2 + 500) as stage:
        alarms(stage, 5)
    np.testing.assert_array_equal(kept(stage), [SOUND[3 * RATE : 6 * RATE]])
    with keep(tmp_path, 1000) as stage:
        alarms(stage, 5)
    assert "too small for one window" in stage.problems()
    assert not kept(stage)


def test_only_its_own_unchanged_files_are_deleted(tmp_path):
    folder = tmp_path / "kept"
    with keep(folder) as stage:
        alarms(stage, 5, 15, 25)
    edited, renamed, _ = (Path(event.path) for event in stage.seen("kept"))
    edited.write_bytes(edited.read_bytes()[:-1] + b"x")
    renamed.rename(folder / "bearing.wav")
    (folder / "pump-20260105T000035Z.wav").write_text("the name of the next")
    theirs = {file: file.read_bytes() for file in folder.glob("*.wav") if "25Z" not in file.name}
    with keep(folder, CLIP + 200) as stage:
        alarms(stage, 35, 45)
    assert {file: file.read_bytes() for file in theirs} == theirs
    assert set(folder.glob("*.wav")) - set(theirs) == {folder / "pump-20260105T000045Z.wav"}


@pytest.mark.parametrize("damage", [lambda rows: "{", lambda rows: rows.replace('"p', '"../p')])
def test_a_damaged_list_deletes_nothing(tmp_path, damage):
    with keep(tmp_path / "kept") as stage:
        alarms(stage, 5)
    inside, listing = Path(stage.seen("kept")[0].path), tmp_path / "kept" / KEPT_LIST
    (outside := tmp_path / inside.name).write_bytes(inside.read_bytes())
    assert json.loads(listing.read_text())
    listing.write_text(damage(listing.read_text()))
    with keep(tmp_path / "kept", 1):
        assert inside.exists()
        assert outside.exists()


def test_after_a_kill_the_first_half_is_there_and_is_named_once(tmp_path):
    killed = keep(tmp_path)
    hear(killed, 0, 5), killed.alarm(), hear(killed, 5, 6)
    for expected in ([SOUND[2 * RATE : 5 * RATE]], []):
        with keep(tmp_path) as stage:
            np.testing.assert_array_equal(kept(stage), expected)


def test_a_full_disk_is_reported_and_later_sound_is_kept(tmp_path):
    with full_disk():
        stage = keep(tmp_path)
        alarms(stage, 5)
    assert "No space left" in stage.problems()
    with stage:
        alarms(stage, 15)
    np.testing.assert_array_equal(kept(stage), [SOUND[12 * RATE : 18 * RATE]])
    assert sorted(path.suffix for path in tmp_path.iterdir()) == [".json", ".lock", ".wav"]


def test_the_watched_folder_and_a_file_are_refused(tmp_path):
    with pytest.raises(AsdpoolError, match="is or holds the watched folder"):
        Stage(SoundKeeper(tmp_path, 1, 1), folder=tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(AsdpoolError, match="is a file"):
        keep(tmp_path / "file")
