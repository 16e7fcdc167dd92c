"""`--report`: what the page says, what it remembers, and what a browser makes of it."""

import base64
import html
import io
import os
import re
import shutil
import sqlite3
import subprocess
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile

from asdpool import AsdpoolError
from asdpool.watch.outputs import chart, page
from asdpool.watch.outputs.history import BANDS as FIRST_BAND
from asdpool.watch.outputs.history import DAYS, HOURS, MONTHS, PEAK, SCORE, History
from asdpool.watch.outputs.page import TrendPage
from asdpool.watch.outputs.sound_keeper import SoundKeeper
from tests.watch.staged import MONDAY, Stage, full_disk, play

DAY = 86_400


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.setattr(page, "SOONEST_SECONDS", 0.0)
    return tmp_path / "pump.html"


def text_of(path):
    body = re.sub(r"(?s)<(style|script|template).*?</\1>", "", path.read_text(encoding="utf-8"))
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def shown(stage, path, words):
    stage.until(lambda: path.exists() and words in text_of(path))
    return text_of(path)


def history_of(path):
    packed = re.search(rb'id="history">([^<]*)', path.read_bytes())[1]
    return History.unpack(base64.b64decode(packed))


def test_a_page_without_sound_says_so(path):
    with Stage(TrendPage(path)) as stage:
        assert "No sound has been heard yet" in shown(stage, path, "Waiting for sound")
        stage.send("stopped", why="lost", text="standard input has ended")
    assert re.search(r"Not watching .*: standard input has ended", text_of(path))


def test_the_banner_follows_the_machine(path):
    now = time.time()
    with Stage(TrendPage(path)) as stage:
        stage.window(now - 3 * DAY)
        shown(stage, path, "Normal, 3 days ago")
        stage.window(now, 6.0, "abnormal")
        shown(stage, path, "Above the threshold, no alarm Score 6.00, threshold 5.00")
        stage.window(now), stage.send("silence", now, seconds=20.0)
        assert "Normal" not in shown(stage, path, "No sound arrives Since")
        stage.send("resumed", now + 100), stage.alarm(now, text="a new tone")
        said = shown(stage, path, "still open a new tone")
        assert "No sound arrives" not in said
        assert "2 minutes silence" in said


def test_the_page_is_renewed_while_nothing_happens(path, monkeypatch):
    monkeypatch.setattr(page, "RENEW_SECONDS", 0.05)
    with Stage(TrendPage(path)) as stage:
        stage.until(path.exists)
        path.unlink()
        stage.until(path.exists)


def test_a_slow_fault_shows_with_its_band_before_any_alarm(path):
    with Stage(TrendPage(path)) as stage:
        play(stage, 8, growth=lambda hour: 2.5 * max(hour - 3, 0) / 5)
    rows = history_of(path).series(DAYS, MONDAY + 8 * 3600).rows
    assert rows[[-30, -1], SCORE] == pytest.approx((1.0, 3.45), abs=0.2)
    assert rows[-1, FIRST_BAND:].argmax() == 11
    said = text_of(path)
    assert "No alarm is on record" in said
    assert re.findall("The last 3 [a-z]+|90 days", said) == ["The last 3 hours", "The last 3 days"]


def test_a_longer_history_gets_the_picture_of_months(path):
    with Stage(TrendPage(path)) as stage:
        for hour in range(1, 120):
            stage.window(MONDAY + 3600 * hour)
    assert "The last 90 days" in text_of(path)


def test_a_bang_shows_as_a_peak_and_a_standstill_as_no_score(path):
    with Stage(TrendPage(path)) as stage:
        for n, score in enumerate([1, 1, 90, 1, 1, 1, *[None] * 6], 1):
            stage.window(MONDAY + 10 * n, score, "normal" if score else "off")
    series = history_of(path).series(HOURS, MONDAY + 120)
    figures = [series.rows[-2:, SCORE], series.rows[-2:, PEAK], series.heard[-2:]]
    np.testing.assert_allclose(figures, [[1, np.nan], [90, np.nan], [60, 60]])


def test_long_windows_cover_all_their_minutes_and_bands_may_be_missing_or_change(path):
    with Stage(TrendPage(path)) as stage:
        stage.window(MONDAY + 600, 2.0, end=600.0, bands=None)
        stage.window(MONDAY + 1200, 2.0, end=600.0)
        fields = {**stage.window(MONDAY + 1210).fields, "bands": {"0-100": 3.0}}
        stage.send("window", MONDAY + 1220, **fields)
    series = history_of(path).series(HOURS, MONDAY + 1220)
    np.testing.assert_allclose(series.heard[-22:], [0, *[60] * 20, 20], atol=1e-3)
    assert series.rows[-1, FIRST_BAND:].tolist() == [3.0]
    assert not stage.problems()


def test_sound_faster_than_real_time_is_laid_out_by_its_length(path):
    with Stage(TrendPage(path)) as stage:
        for n in range(720):
            stage.window(MONDAY + n / 30, 1 + 3 * (n >= 360), overlap=0 if n else None)
    series = history_of(path).series(HOURS, history_of(path).heard)
    assert series.rows[-115:-65, SCORE].tolist() == pytest.approx([1.0] * 50)
    assert series.rows[-55:, SCORE].tolist() == pytest.approx([4.0] * 55)
    assert re.search(r"faster than real time.* end 118\.\d minutes later", text_of(path))


@pytest.mark.parametrize("times", [[0, 0, 0, *range(10, 4000, 10)], [0, 10, -3580, -3570]])
def test_the_pictures_return_to_the_clock_after_a_burst_or_a_step(path, times):
    with Stage(TrendPage(path)) as stage:
        for moment in times:
            stage.window(MONDAY + moment, overlap=0)
    assert history_of(path).heard == MONDAY + times[-1]


def test_history_and_an_open_alarm_survive_a_restart(path):
    with Stage(TrendPage(path)) as stage:
        end = play(stage, 0.5)
        stage.send("gap", time.time(), seconds=300.0, text="missing")
        raised = stage.alarm(end, text="a new tone")
    with Stage(TrendPage(path)) as stage:
        shown(stage, path, "end not known a new tone")
        stage.send("open", event=raised.to_json())
        assert "Alarm Since 2026-01-05 00:29:30 UTC" in shown(stage, path, "still open a new tone")
        stage.send("kept", alarm=raised["alarm"], path="/home/me/kept/1.wav", raised_at=1.0)
        stage.alarm(play(stage, 0.5, start=end), "cleared")
    assert text_of(path).count("a new tone") == 1
    assert "2026-01-05 00:29:30 UTC, 30.5 minutes a new tone 1.wav" in text_of(path)
    assert "2026-01-05 00:30:00 UTC, 5 minutes gap missing" in text_of(path)
    assert history_of(path).series(DAYS, end + 1800).heard[-5:].tolist() == [0, *[900] * 4]


def test_a_reset_alarm_lasted_as_long_as_its_sound(path):
    with Stage(TrendPage(path)) as stage:
        stage.alarm(text="a new tone"), stage.window(MONDAY + 90, status="alarm")
        stage.alarm(MONDAY + 305 * DAY, "cleared", seconds=90.0, reset=True)
    assert "UTC, 2 minutes a new tone" in text_of(path)


def test_the_banner_has_the_latest_reason_and_the_alarm_its_course(path):
    with Stage(TrendPage(path)) as stage:
        alarm = stage.alarm(text="2 dB more")["alarm"]
        stage.send("acknowledged", alarm=alarm)
        shown(stage, path, "Alarm, acknowledged Since 2026-01-04 23:59:30 UTC: 2 dB more")
        news = {"score": 30.0, "fault": None, "reason": None, "text": "12 dB more"}
        stage.send("worsened", MONDAY + 60, alarm=alarm, **news)
        stage.outputs.send([replace(stage.window(status="alarm"), current="19 dB more")])
        raised = stage.outputs.troubles["raised"]
    with Stage(TrendPage(path)) as stage:
        stage.send("open", event=raised.to_json())
    said = text_of(path)
    assert "Alarm Since 2026-01-04 23:59:30 UTC: 19 dB more" in said
    assert said.count("still open 2 dB more Worse at 2026-01-05 00:01:00 UTC: 12 dB more") == 1


@pytest.mark.parametrize("top", [50.0, 5000.0])
def test_the_axis_shows_the_whole_rise(top):
    history, scores = History(), [1.0, *np.geomspace(12, top, 20)]
    for minute, score in enumerate(scores):
        status = "sensor-fault" if score == top else "alarm"  # it clips in the end
        history.add_window(Stage().window(MONDAY + 60 * minute + 10, score, status))
    trend = chart.draw_trend(history.series(HOURS, history.heard))
    down = np.array(re.findall(r"\.5 ([\d.]+)", trend["score"]), float)
    assert len(down) == len(scores)
    assert (np.diff(down) < -1).all()
    assert 0 < down[-1] < down[0] < 100
    assert max(score for _, score in trend["scores"]) == top


def test_the_kept_sound_is_played_after_a_restart_too_and_named_as_typed(path, monkeypatch):
    def played():
        found = re.findall(r'<audio[^>]*base64,([^"]*)', path.read_text(encoding="utf-8"))
        return [soundfile.read(io.BytesIO(base64.b64decode(sound))) for sound in found]

    def outputs():
        page._excerpt.cache_clear()
        return TrendPage(path, Path("kept")), SoundKeeper(Path("kept"), 10**9, 30)

    monkeypatch.chdir(path.parent)
    with Stage(*outputs()) as stage:  # an accelerometer, in its own unit and with gravity
        for hertz in [100] * 20 + [300] * 10:
            stage.sound(9.81 + np.sin(2 * np.pi * hertz * np.arange(1000) / 1000), own_scale=True)
        stage.alarm(), stage.sound(np.ones(1000), own_scale=True)
    for _ in range(2):
        [(wave, rate)] = played()
        assert len(wave) / rate == pytest.approx(10, abs=0.2)
        assert np.abs(np.fft.rfft(wave[:rate])).argmax() == 300
        assert 0.5 < np.abs(wave).max() <= 1
        Stage(*outputs()).outputs.close()
    [file] = Path("kept").glob("*.wav")
    assert f" {file} " in text_of(path)
    assert str(path.parent) not in path.read_text(encoding="utf-8") + str(history_of(path).entries)
    file.unlink()
    Stage(*outputs()).outputs.close()
    assert not played()


def test_a_state_keeps_the_history_before_there_is_a_page(path, tmp_path):
    with Stage(TrendPage(None), state=tmp_path / "state") as stage:
        play(stage, 0.1)
    Stage(TrendPage(path), state=tmp_path / "state").outputs.close()
    assert history_of(path).series(DAYS, MONDAY + DAY).heard.sum() == 360


def test_with_a_state_the_history_outlasts_its_page_which_is_imported_once(path, tmp_path):
    def seconds_after(hour, state):
        with Stage(TrendPage(path), state=state) as stage:
            play(stage, 0.1, start=MONDAY + 3600 * hour)
        return history_of(path).series(DAYS, MONDAY + DAY).heard.sum()

    assert seconds_after(0, None) == 360
    first_page = path.read_bytes()
    assert seconds_after(1, tmp_path / "state") == 720
    path.unlink()
    assert seconds_after(2, tmp_path / "state") == 1080
    path.write_bytes(first_page)
    assert seconds_after(3, tmp_path / "state") == 1440
    assert seconds_after(4, None) == 1800
    path.unlink()
    with closing(sqlite3.connect(tmp_path / "state")) as database, database:
        database.execute("DELETE FROM parts WHERE name = 'history'")  # as the manual says
    assert seconds_after(5, tmp_path / "state") == 360


def test_history_is_bounded_and_outlives_a_wrong_date(path):
    random = np.random.default_rng(0)
    with Stage(TrendPage(path)) as stage:
        for n in range(1500):
            stage.window(MONDAY + n * MONTHS.step, bands=random.normal(0, 6, 16).tolist())
        stage.window(MONDAY + 70 * 365 * DAY), stage.window(MONDAY + 1500 * MONTHS.step)
        for n in range(300):
            stage.alarm(MONDAY + n, text=f"{n} " * 1000), stage.send("problem", text=f"{n}")
    history = history_of(path)
    assert list(map(len, history.slots)) == [HOURS.slots, DAYS.slots, MONTHS.slots]
    assert len(history.entries) == 200 + 50
    assert (history.series(MONTHS, history.heard).heard > 0).sum() == MONTHS.slots - 1
    assert path.stat().st_size < 600_000


def test_users_text_stays_text(path):
    evil = '"></title></template><script>alert(1)</script>\x00\udcff'
    with Stage(TrendPage(path), machine=evil) as stage:
        stage.alarm(text=evil), stage.send("problem", text=evil), play(stage, 0.1)
        stage.send("stopped", why="error", text=evil)
    assert path.read_text(encoding="utf-8").count("<script>") == 1  # its own
    assert text_of(path).count("<script>alert(1)</script>") >= 5
    assert not re.search(r"(src|href)=", path.read_text(encoding="utf-8"))


def test_a_full_disk_leaves_the_old_page_and_loses_no_history(path):
    with Stage(TrendPage(path)) as stage:
        before = shown(stage, path, "Waiting")
        with full_disk():
            stage.alarm(text="first")
            assert "--report failed" in stage.until(stage.problems)
            assert text_of(path) == before
        stage.send("reloaded")
        assert "No space left" in shown(stage, path, "still open first")
    assert os.listdir(path.parent) == [path.name]


def test_another_file_is_refused_and_a_damaged_history_starts_anew(path):
    path.write_text("mine")
    with pytest.raises(AsdpoolError, match="was not written by asdpool"):
        Stage(TrendPage(path))
    path.unlink()
    Stage(TrendPage(path)).outputs.close()
    path.write_bytes(path.read_bytes().replace(b'id="history">', b'id="history">AAAA'))
    with Stage(TrendPage(path)) as stage:
        assert "its history is damaged" in stage.problems()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
@pytest.mark.parametrize(("age", "verdict"), [(0, "fresh"), (5 * 3600, "stale")])
def test_a_browser_sees_that_nobody_writes_the_page_any_more(path, tmp_path, age, verdict):
    with Stage(TrendPage(path)) as stage:
        stage.window(time.time())
        shown(stage, path, "Normal")
        written = f'data-written="{round(time.time()) - age}"'
        (left := tmp_path / "left.html").write_text(
            re.sub(r'data-written="\d+"', written, path.read_text(encoding="utf-8")), "utf-8"
        )
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # Chromium does not start as root without it
    command = ["chromium", *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run([*command, left.as_uri()], capture_output=True, text=True, timeout=170)
    assert re.search(r'id="now"[^>]*class="(\w+)"', dom.stdout)[1] == verdict
    assert ("<title>OUT OF DATE: pump" in dom.stdout) == bool(age)
