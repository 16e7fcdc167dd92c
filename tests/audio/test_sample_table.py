import re
from datetime import datetime, timedelta

import numpy as np
import pytest

from asdpool.audio import sample_table
from asdpool.audio.recording import open_recording
from asdpool.common.errors import ClipError
from tests.support import cli, ok, read_csv, seeded

VALUES = seeded("series").normal(0, 0.3, (4000, 2)).round(5)
ROWS = np.arange(len(VALUES))
START = datetime(2024, 12, 31, 23, 59, 59)


def table(header, time, row="{t},{x},{y}", rows=ROWS):
    lines = [row.format(t=time(n), n=n, x=VALUES[n, 0], y=VALUES[n, 1]) for n in rows.tolist()]
    return "\n".join([*filter(None, [header]), *lines, ""])


def stamp(form):
    return lambda n: (START + timedelta(seconds=n / 800)).strftime(form)


def jittery(n):
    return n / 800 + seeded(n).exponential(0.001)


def figures(note):
    return [float(number) for number in re.findall(r"\d[\d.]*", note)]


PLAIN = table("time,x,y", lambda n: n / 800)


@pytest.fixture
def read(tmp_path):
    def read(text, rate=None, encoding="utf-8"):
        (tmp_path / "a.csv").write_text(text, encoding)
        with open_recording(tmp_path / "a.csv", rate) as recording:
            return recording.read(), recording.sample_rate, recording.note

    return read


TABLES = {
    "plain": PLAIN,
    "y before x": table("time,AccY (g),AccX (g)", lambda n: n / 800, "{t},{y},{x}"),
    "no header": table("", lambda n: n / 800),
    "German": PLAIN.replace("time", "Zeit [s]").replace(",", ";").replace(".", ","),
    "spaces": table("# time (s) x y", lambda n: n / 800, "  {t:.5f}  {x} {y}"),
    "quoted": table('"t","x","y"', lambda n: n / 800, '"{t}","{x}","{y}"'),
    "pandas": table(",x,y,time", lambda n: n / 800, "{n},{x},{y},{t}"),
    "titles": "Logger 7\nfile,run.wav\nrate,800\n\n" + PLAIN + "\nTotal,4000\n",
    "totals": table("when,x,y", stamp("%H:%M:%S.%f")) + "Total,1.5,2.5\n# the end\n",
    "Excel's hint": "sep=~\n" + PLAIN.replace(",", "~"),
    "units": table("Time,x,y\nms,m/s2,m/s2", lambda n: n * 1.25),
    "numbered": table("time,1/2,2/2", lambda n: n / 800),
    "rounded ms": table("millis,x,y", lambda n: round(n * 1.25)),
    "micros": table("t_us,x (m/s^2),y (m/s^2),ok", lambda n: n * 1250, "{t},{x},{y},yes"),
    "Unix ns": table("time,x,y", lambda n: 1_700_000_000 * 10**9 + n * 1_250_000),
    "ISO": table("when,x,y", stamp("%Y-%m-%dT%H:%M:%S.%f+01:00")),
    "12 hours": table("date,time,x,y", stamp("%m/%d/%Y,%I:%M:%S.%f %p")),
    "whole seconds": table("time,x,y", stamp("%d.%m.%Y %H:%M:%S")),
    "batches": table("time,x,y", lambda n: n // 32 * 0.04),
    "jitter": table("time,x,y", jittery),
    "spreadsheet dates": table("Date,x,y", lambda n: f"{45352.5 + n / 800 / 86400:.10f}"),
    "named like units": table("t,s,min", lambda n: n / 800),
    "auxiliary columns": table(
        "time,RPM,Temp (C),hour,x,y", lambda n: f"{n / 800},{900 + n % 7},21.5,9", "{t},{x},{y}"
    ),
    "a label that changes once": table("time,state,x,y", lambda n: f"{n / 800},{'ab'[n > 50]}"),
    "newest first": table("time,x,y", lambda n: n / 800, rows=ROWS[::-1]),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_loggers_write_them(read, monkeypatch, name):
    monkeypatch.setattr(sample_table, "_BLOCK_CHARACTERS", 30_000)
    samples, rate, note = read(TABLES[name])
    np.testing.assert_array_equal(samples, VALUES.astype(np.float32))
    assert (rate, note) == (800, None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(read, encoding):
    assert read(table("t (\xb5s),x,y", lambda n: n * 1250), None, encoding)[1] == 800


@pytest.mark.parametrize("header", ["", "Beschleunigung"])
def test_one_column_with_decimal_commas(read, header):
    samples, rate, _ = read(table(header, str, "{x:.5f}").replace(".", ","), 500)
    np.testing.assert_array_equal(samples, VALUES[:, :1].astype(np.float32))
    assert rate == 500


@pytest.mark.parametrize("time", [lambda n: n / 800, jittery])
def test_a_gap_is_noted_and_does_not_change_the_rate(read, time):
    _, rate, note = read(table("time,x,y", lambda n: time(n) + 3 * (n >= 800)))
    assert rate == 800
    assert (note.kind, figures(note)[:2]) == ("incomplete", [3, 1])  # its length, and where


def test_totals_are_no_samples(read):
    samples, _, note = read(table("sensor,x,y", str, "a,{x},{y}") + "Total,1.5,2.5\n", 800)
    np.testing.assert_array_equal(samples, VALUES.astype(np.float32))
    assert note is None


def test_an_auxiliary_column_alone_is_the_signal(read):
    samples, _, _ = read(table("time,rpm", lambda n: n / 800, "{t},{x}"))
    np.testing.assert_array_equal(samples, VALUES[:, :1].astype(np.float32))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("time,axis,g", lambda n: f"{n // 3 / 800},{'xyz'[n % 3]}", "{t},{x}"), "x, y, z"),
        (table("", lambda n: n / 800, "{t},{x},ACC\n{t},{y},GYR"), "between ACC, GYR"),
        (table("time,sensor_id,g", lambda n: f"{n // 2 / 800},{n % 2}", "{t},{x}"), "between 0, 1"),
        (",".join(map(str, VALUES[:, 0])), "save them as columns"),
    ],
    ids=["axes", "last column", "ids", "one row"],
)
def test_a_table_that_is_not_a_row_for_each_moment_is_refused(read, text, cause):
    with pytest.raises(ClipError, match=cause):
        read(text, 800)


def test_a_garbled_first_row_is_no_heading(read):
    _, rate, note = read(TABLES["rounded ms"].replace("\n0,", "\nn/a,"))
    assert rate == 800
    assert (note.kind, figures(note)[:2]) == ("incomplete", [1, 2])  # the count, and the line


def test_a_garbled_row_is_named(read):
    samples, _, note = read(PLAIN.replace("\n0.125,", "\n0.125,?") + "5.0,0.1")
    np.testing.assert_array_equal(samples, np.delete(VALUES, 100, 0).astype(np.float32))
    assert (note.kind, figures(note)[:2]) == ("incomplete", [2, 102])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("x,y", str, "{x},{y}"), "no time column"),
        (table("time,x,y", lambda n: n * 1.25), "no unit"),
    ],
    ids=["none", "unitless"],
)
def test_a_rate_is_never_guessed(read, text, cause):
    with pytest.raises(ClipError, match=f"{cause}.*--csv-rate"):
        read(text)
    samples, rate, _ = read(text, 800)
    assert (samples.shape, rate) == (VALUES.shape, 800)


def test_folders_and_manifests_of_tables_in_every_command(tmp_path):
    data, saved = tmp_path / "data", tmp_path / "a.asd"
    names = [f"normal/{n}.csv" for n in range(20)] + ["abnormal/0.csv"]
    for name in names:
        wave = 1 + seeded(name).normal(0, 0.03, 500) + ("ab" in name) * np.sin(np.arange(500)) / 9
        (data / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(data / name, wave, header="z", comments="")
    (data / "list.csv").write_text("\n".join(["path", *names]))
    assert "--csv-rate" in cli("fit", data / "normal", "--out", saved).error
    assert "20 recordings" in ok("fit", data / "normal", "--out", saved, "--csv-rate", 1000).out
    assert cli("detect", saved, data / names[-1], "--report", tmp_path / "a.html").status == 1
    assert (tmp_path / "a.html").read_text().count("<audio") == 2
    for source in (data, data / "list.csv"):
        ok("run", source, "--out", tmp_path / "out", "--csv-rate", 1000)
        rows = read_csv(tmp_path / "out/scores.csv")
        assert max(rows, key=lambda row: float(row["score"]))["path"] == names[-1]
    assert "csv_rate" in cli("run", data, "--out", tmp_path / "out", "--csv-rate", 2000).error
    assert "one clip" in cli("run", data / names[0], "--out", tmp_path / "other").error


def test_commas_that_may_be_decimal_get_a_note(read):
    rows = "".join(f"{9 + n % 2},{n * 7 % 10}\n" for n in range(2000))
    assert read(rows, 800)[2].kind == "incomplete"
    assert read("x,y\n" + rows, 800)[2] is None
