"""Times in the names that real recorders give their files."""

from datetime import UTC, datetime

import pytest

from asdpool import AsdpoolError
from asdpool.audio.timestamps import DATED, DOUBTFUL, named_time, patterns, read_stamp

LOCAL = datetime(2026, 1, 5, 10, 20, 30)


@pytest.mark.parametrize(
    "name",
    [
        "20260105_102030.WAV",
        "24F3190361DA539A_20260105_102030T.WAV",
        "20260105_102030_123.WAV",
        "20260105_102030_AM01.wav",
        "20260105_102030_Z.csv",
        "20260105-102030-0001.wav",
        "20260105-102030-01.wav",
        "SM3_0+1_20260105$102030.wav",
        "20260105102030.mp3",
        "2026.01.05.10.20.30",
        "2026-01-05_10h20m30s.flac",
        "2026-01-05T10-20-30_to_10-30-30.wav",
        "January-2026/05-Monday/2026-01-05-birdnet-10:20:30.wav",
        "2026-01-05-birdnet-RTSP_1-10:20:30.wav",
        "Recording 2026-01-05 at 10.20.30.m4a",
        "2026-01-05/pump 2/10-20-30.wav",
        "2026/01/05/102030.wav",
        "2026/01/05/10/20/30.wav",
        "2026/01/05/10/20260105_102030.wav",
        "2026/01/05/listen-10-20-30.wav",
        "2026-01-05/10/10-20-30.wav",
        "2026-01-05/10/rec_102030.wav",
        "2026-01-05/10/20-30.wav",
        "2026010510/20m30s.wav",
        "2026-01-05/10/camera1/20.30.mp4",
        "20260104_080000/20260105_102030.wav",
        "20260104_080000/2026-01-05-pump-10:20:30.wav",
        "20260105_102030/0007.wav",
    ],
)
def test_local_times(name):
    assert (read_stamp(name), DOUBTFUL.search(name)) == (LOCAL, None)


@pytest.mark.parametrize(
    "name",
    [
        "data-20260105T102030Z.wav",
        "20260105_102030_UTC.wav",
        "20260105T202030+1000_REC.wav",
        "S20260105T202030.123456+1000_E20260105T212030.000000+1000_-27.5+153.0.wav",
        "20260105T052030-0500_REC.wav",
        "2026-01-05T06:50:30.250-03:30.wav",
        "2026-01-05T15-50-30+05-30.wav",
        "2026-01-05T05-20-30-05-00.wav",
        "2026-01-05 11:20:30 +01.wav",
        "Swift_20260105_052030_-0500.wav",
        "Swift_20260105_052030(-0500).wav",
        "20260105_122030_UTC+2.wav",
        "20260105_155030 GMT+5:30.wav",
        "2026-01-05-pump-11:20:30+0100.wav",
        "20260106T002030+1400.wav",
        "pump1_1767608430.mp3",
        "2026-01-05/1767608430123.wav",
    ],
)
def test_times_with_a_zone(name):
    assert named_time(name, 0) == LOCAL.replace(tzinfo=UTC).timestamp()
    assert not DOUBTFUL.search(name)


@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("05-01-2026_10-20-30.wav", "%d-%m-%Y_%H-%M-%S"),
        ("1-5-2026 10.20.30.wav", "%m-%d-%Y %H.%M.%S"),
        ("05012026_102030.wav", "%d%m%Y_%H%M%S"),
        ("1677738025.260105102030.wav", ".%y%m%d%H%M%S"),
        ("260105-102030.WAV", "%y%m%d-%H%M%S"),
        ("05Jan2026_102030.wav", "%d%b%Y_%H%M%S"),
        ("January 5 2026 10.20.30.wav", "%B %d %Y %H.%M.%S"),
        ("2026-01-05 at 10.20.30 AM.wav", "%Y-%m-%d at %I.%M.%S %p"),
        ("20260105_pump7_102030.wav", "%Y%m%d*_%H%M%S"),
        ("20260105_01_102030.wav", "%Y%m%d_*_%H%M%S"),
        ("2026-01-05/10/2030.wav", "%Y-%m-%d/%H/%M%S"),
        ("2026-01-05_mic_01_10_20_30.wav", "%Y-%m-%d*_%H_%M_%S.wav"),
    ],
)
def test_what_is_unsure_is_noticed_and_takes_a_format(name, form):
    assert read_stamp(name) is None
    assert DATED.search(name)
    assert read_stamp(name, form) == LOCAL


@pytest.mark.parametrize(
    "name",
    [
        "2026-01-05_05-20-30-0500.wav",
        "20260105T052030-05.wav",
        "20260105_112030_CET.wav",
        "2026-01-05/10/10-20.wav",
        "2026-01-05/000001.wav",
    ],
)
def test_names_with_two_meanings(name):
    assert DOUBTFUL.search(name)


@pytest.mark.parametrize(
    "name",
    [
        "normal_id_00_00000012.wav",
        "section_00_source_test_normal_0001_vel_6_loc_A.wav",
        "1101010001_ToyCar_case1_normal_IND_ch1_0001.wav",
        "2025-07-01/rec_000001.wav",
        "2025/02/a.wav",
        "t12000.wav",
        "machine-2/marker_10.wav",
    ],
)
def test_names_without_a_time(name):
    assert (read_stamp(name), DATED.search(name)) == (None, None)


def test_a_format_may_have_a_zone_repeat_a_field_or_be_none():
    moment = LOCAL.replace(tzinfo=UTC)
    assert read_stamp("2026-01-05_05-20-30-0500.wav", "%Y-%m-%d_%H-%M-%S%z") == moment
    assert read_stamp("260105102030Z.wav", "%y%m%d%H%M%SZ") == moment
    assert read_stamp("2026/005/10/10-20.wav", "%Y/%j/%H/%H-%M") == LOCAL.replace(second=0)
    assert read_stamp("20260105_102030.wav", "None") is None
    assert read_stamp("20260231_102030.wav") is None


@pytest.mark.parametrize("form", ["", "%H%M%S", "%Y%m%d%Q", "%Y%m%d%(", "%Y%m%d %I", "YYYYMMDD"])
def test_a_format_without_a_date_or_with_unknown_fields_is_refused(form):
    with pytest.raises(AsdpoolError, match="--time-format"):
        patterns(form)
