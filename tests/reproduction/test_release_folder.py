"""stored/release.zip is a folder that asdpool 0.1 left, with its frames and audio dropped."""

import shutil
from pathlib import Path

import pytest

from tests.support import ok, read_csv

OPTIONS = ("--edition", "2020,2023", "--encoder", "logmel", "--machine", "fan", "--part", "dev")


def test_a_dropped_study_of_the_release_needs_no_audio_and_no_extraction(zenodo, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("stored") / "release.zip", tmp_path)
    before = read_csv(tmp_path / "sweep/results.csv")
    outcome = ok("reproduce", "--to", tmp_path, "--mirror", zenodo.url, *OPTIONS)
    assert "2 of 2 caches are scored already" in outcome.out
    assert not zenodo.requests
    after = read_csv(tmp_path / "sweep/results.csv")
    assert [row["pooling"] for row in after] == [row["pooling"] for row in before]
    assert [float(row["score"]) for row in after] == pytest.approx(
        [float(row["score"]) for row in before], abs=1e-12
    )
