import re
from datetime import datetime, timedelta

import numpy as np
import pytest

from asdpool.audio import sample_table
from asdpool.audio.recording import first_columns, open_recording
from asdpool.audio.waves import select_channel
from asdpool.common.errors import ClipError
from asdpool.storage import open_cache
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
    def read(text, rate=None, encoding="utf-8", channel="0", columns=()):
        (tmp_path / "a.csv").write_text(text, encoding)
        with open_recording(tmp_path / "a.csv", rate, channel, columns) as recording:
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
    text = table("time,x,y", lambda n: time(n) + 3 * (n >= 800))
    with pytest.raises(ClipError, match=r"jump by 3 s.*--csv-rate 800"):
        read(text)
    _, rate, note = read(text, 800)
    assert rate == 800
    assert (note.kind, figures(note)[:2]) == ("incomplete", [3, 1])  # its length, and where


def test_a_few_lost_rows_are_noted(read):
    _, rate, note = read(table("time,x,y", lambda n: (n + 8 * (n >= 800)) / 800))
    assert (rate, note.kind) == (800, "incomplete")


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
        (",".join(map(str, VALUES[:, 0])), "samples in columns"),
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
    "text",
    [
        table("x,y", str, "{x},{y}"),
        table("time,x,y", lambda n: n * 1.25),
        table("angle,x,y", lambda n: n / 1000),
        table("Line frequency: 400 Hz\nFlow rate,250\nSample rate,25.6\nn,x,y", str),
    ],
    ids=["none", "unitless", "no time", "other settings"],
)
def test_a_rate_is_never_guessed(read, text):
    with pytest.raises(ClipError, match=r"no sample rate.*--csv-rate"):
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


@pytest.mark.parametrize("row", ["{a},{b}", "{a},{b},{a},{b}", "{n},{a},{b}"])
@pytest.mark.parametrize("channel", ["auto", "0"])
def test_commas_that_may_be_decimal_are_refused(read, row, channel):
    rows = "".join(row.format(n=n, a=9 + n % 2, b=n * 7 % 10) + "\n" for n in range(2000))
    with pytest.raises(ClipError, match="may be decimal"):
        read(rows, 800, channel=channel)
    header = re.sub("[{}]", "", row)
    assert read(f"{header}\n{rows}", 800)[2] is None


@pytest.mark.parametrize(
    "header",
    [
        "X,x,y,Start,Increment,\nSequence,Volt,Volt,-2.5e-01,3.90625e-05,",
        "# Sample rate: 25.6 kHz\nn,x,y",
        "Sampling Frequency: 25,600 Hz\nn,x,y",
        '"SampleRate (Hz)","25600","25600"\nn,x,y',
        "Sample Rate,25.6,kS/s\nn,x,y",
        "fs=25600\nn,x,y",
        "Sampled at 25.6 kHz\nSampling time: 10 s\nn,x,y",
        "Sample Interval,CH1:3.90625e-05\nn,x,y",
        "sample_rate_hz,25600\n\nn,x,y",
        "Sample Interval,3.90625e-05\nn,x,y",
        "Delta_X,3.90625E-5,3.90625E-5\nn,x,y",
        "Time step (ms),0.0390625\nn,x,y",
        "dt = 39.0625 \xb5s\nn,x,y",
        "sensor,range,ODR,filter\nADXL,4,25600,off\nn,x,y",
    ],
)
@pytest.mark.parametrize("german", [False, True])
def test_a_stated_rate_is_used_and_never_overruled(read, header, german):
    text = table(header, str)
    text = text.replace(",", ";").replace(".", ",").replace("25;600", "25.600") if german else text
    samples, rate, note = read(text)
    np.testing.assert_array_equal(samples, VALUES.astype(np.float32))
    assert (rate, note) == (25_600, None)
    with pytest.raises(ClipError, match="gives 1000 Hz but it states 25600 Hz"):
        read(text, 1000)


def test_two_stated_rates_must_agree(read):
    with pytest.raises(ClipError, match="states 5000 Hz but it states 10000 Hz"):
        read(table("Sample rate,5000\nSample interval,0.0001\nn,x,y", str))


@pytest.mark.parametrize(
    ("header", "row", "heading"),
    [
        ("Time,Channel A\n(s),(mV)", "{t},{x}", "Channel A [mV]"),
        ("Vertical Units,CH1:mV\nSource,CH1\nSecond,Value", "{t},{x}", "CH1 [mV]"),
        ("time,value,unit", "{t},{x},mV", "value [mV]"),
        ("Serial,A123\nt,g", "{t},{x}", "g"),
        ("Recorded 2026-01-05 10:00", "{x}", ""),
        ("Record Length,4000,,-0.00125,0.2", ",,,{t},{x}", ""),
    ],
)
def test_a_heading_has_the_unit_and_no_title(tmp_path, header, row, heading):
    (tmp_path / "a.csv").write_text(table(header, lambda n: n / 800, row))
    assert first_columns([tmp_path / "a.csv"], 800, "auto") == (heading,)


def test_a_rate_may_be_stated_all_down_a_column(read):
    assert read(table("x,fs", str, "{x},2000"), channel="x")[1] == 2000


@pytest.mark.parametrize(("title", "given"), [("Sample rate: 1 kHz\n", None), ("", 1000)])
def test_a_rate_that_the_time_column_contradicts_is_refused(read, title, given):
    with pytest.raises(ClipError, match="1000 Hz but its time column gives 800 Hz"):
        read(title + PLAIN, given)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN, r"0 \(x\), 1 \(y\)"),
        (table("", str, "{x},{y}"), r"0 \(unnamed\), 1"),
        (table("V_in,vibration", str, "5.0,{x}"), "V_in"),
        (table("speed,vibration", str, "{x},{y} g"), "column 2 may be the signal"),
        (table("speed,vibration", str, "{x},NaN"), "column 2 may be the signal"),
        (table("battery,samples", str, '{x},"[{x}, {y}]"'), "column 2 may be the signal"),
    ],
    ids=["axes", "no header", "a setting", "units in cells", "a dead sensor", "buffers in cells"],
)
def test_no_column_is_taken_by_position(read, text, cause):
    with pytest.raises(ClipError, match=f"{cause}.*--channel"):
        read(text, 800, channel="auto")


@pytest.mark.parametrize("channel", ["auto", "0", "mix"])
@pytest.mark.parametrize(
    "header", ["", ",".join(f"s{n}" for n in range(40))], ids=["bare", "named"]
)
def test_buffers_in_rows_are_not_channels(read, header, channel):
    rows = [",".join(map(str, row)) for row in (2048 + 500 * VALUES).astype(int).reshape(-1, 40)]
    with pytest.raises(ClipError, match="40 values each"):
        read("\n".join([header, *rows]), 800, channel=channel)


@pytest.mark.parametrize("channel", ["acc y", "acc_y (g)", "rpm"])
def test_a_column_is_chosen_by_name(read, channel):
    text = table("Acc_X (g),Acc_Y (g),RPM", str, "{x},{y},{y}")
    np.testing.assert_array_equal(read(text, 800, channel=channel)[0], np.float32(VALUES[:, 1:]))
    with pytest.raises(ClipError, match=r"no single column 'z'.*Acc_X"):
        read(text, 800, channel="z")


@pytest.mark.parametrize("channel", ["auto", "0", "1", "bearing"])
@pytest.mark.parametrize(
    ("header", "expected", "factor"),
    [
        ("casing,bearing", "bearing", 1),
        ("casing,Bearing\nV,V", "bearing [mV]", 1000),
        ("Vertical Units,mV\ncasing,bearing", "bearing (Volt)", 0.001),
        ("casing_g,bearing_g", "bearing [m/s\xb2]", 9.80665),
        ("casing,bearing\ncounts,counts", "bearing (counts)", 1),
    ],
)
def test_a_known_column_is_found_and_converted(read, header, expected, factor, channel):
    samples, _, _ = read(table(header, str, "{x},{y}"), 800, channel=channel, columns=[expected])
    np.testing.assert_allclose(select_channel(samples, channel, 800), VALUES[:, 1] * factor, 1e-6)


def test_near_and_far_columns_keep_their_roles(read):
    text = table("far,near", str, "{y},{x}")
    samples, _, _ = read(text, 800, channel="cancel", columns=["near", "far"])
    np.testing.assert_array_equal(samples, VALUES.astype(np.float32))


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        ("speed [mV]", "no single column"),
        ("", "no single column"),
        ("CH1 [g]", "unit is g, but .* mV"),
        ("CH1", "unit is not stated"),
    ],
)
def test_another_column_or_unit_is_refused(read, header, cause):
    with pytest.raises(ClipError, match=cause):
        read(table(header, str, "{x}"), 800, columns=["CH1 [mV]"])


def test_a_cache_holds_one_column_in_one_unit(tmp_path):
    def save(name, header, row):
        (tmp_path / "normal").mkdir(exist_ok=True)
        (tmp_path / "normal" / name).write_text(table(header, lambda n: n / 8000, row))

    save("b.csv", "time,casing [V],bearing [mV]", "{t},{x},{y}e3")
    cache = tmp_path / "frames.zarr"
    assert "--channel" in cli("extract", tmp_path, "--cache", cache).error
    ok("extract", tmp_path, "--cache", cache, "--channel", 1)
    save("a.csv", "time,bearing [V],casing [V]", "{t},{y},{x}")
    ok("extract", tmp_path, "--cache", cache, "--channel", 1)
    with open_cache(cache) as filled:
        np.testing.assert_array_equal(filled.frames(0), filled.frames(1))
    save("c.csv", "time,casing [V],bearing [g]", "{t},{x},{y}")
    assert "unit is g" in cli("extract", tmp_path, "--cache", cache, "--channel", 1).error


@pytest.mark.parametrize(("delimiter", "mark"), [("\t", ","), (";", ".")])
@pytest.mark.parametrize(("first", "later"), [(999, 1234), (1234, 999)])
def test_thousands_that_begin_or_end_late_are_not_read_as_decimals(
    read, delimiter, mark, first, later
):
    counts = [first - n % 7 for n in range(1000)] + [later - n % 7 for n in range(1000)]
    rows = [f"{n}{delimiter}{count:_}".replace("_", mark) for n, count in enumerate(counts)]
    with pytest.raises(ClipError, match="decimals or grouped thousands"):
        read("\n".join([f"index{delimiter}x", *rows]), 800)


def test_decimal_commas_that_begin_late_are_read(read):
    values = [0] * 1000 + [0.125, -0.5] * 500
    rows = [f"{n}\t{value}".replace(".", ",") for n, value in enumerate(values)]
    samples, _, _ = read("\n".join(["index\tx", *rows]), 800)
    assert samples.ravel().tolist() == values
