import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from asdpool import AsdpoolError, Detector
from asdpool.detector.archive import read_archive, write_archive
from tests.support import RATE, hum

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

RELEASED = Path(__file__).parent / "version1.asd"
TONE = 0.1 * np.sin(np.arange(RATE) / 3) * np.hanning(RATE)


def test_a_version_1_detector_opens_whole():
    """The fixture was written by the first release, and must never be made again."""
    detector = Detector.load(RELEASED)
    assert detector.describe().startswith(
        "logmel, pooling mean+max, 10 windows of 10 recordings; calibrated on 10 recordings for "
        "a false-alarm rate of 0.1 per 1 s"
    )
    [heard] = detector.detect(TONE, RATE)
    assert (heard.status, heard.score) == ("alarm", pytest.approx(72.2915, rel=1e-4))


def test_a_version_1_detector_is_saved_as_version_3_with_the_same_verdicts(tmp_path):
    (old := Detector.load(RELEASED, name="pump \udce9")).save(tmp_path / "new")
    assert b'"version": 3' in (tmp_path / "new").read_bytes()
    new = Detector.load(tmp_path / "new")
    assert (new.detect(TONE, RATE), new.info()) == (old.detect(TONE, RATE), old.info())


def test_a_name_that_is_not_unicode_is_kept(tmp_path):
    archive, _ = read_archive(RELEASED)
    first, *others = archive.references
    renamed = replace(first, name="\udce9.wav", file=tmp_path / "\udce9.wav")
    write_archive(tmp_path / "new", replace(archive, references=[renamed, *others]))
    assert read_archive(tmp_path / "new")[0].references[0].file == renamed.file


def test_saving_and_loading_changes_nothing(tmp_path):
    fitted = Detector("logmel", "paper", 0.2, window=0.5, hop=0.25, rule="2/3", channel="mix", k=2)
    fitted.fit([hum(n) for n in range(6)], RATE).save(tmp_path / "pump")
    loaded = Detector.load(tmp_path / "pump")
    assert loaded.detect([TONE, hum(9)], RATE) == fitted.detect([TONE, hum(9)], RATE)
    loaded.save(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == (tmp_path / "pump").read_bytes()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["again", "pump"]


def test_another_file_is_neither_read_nor_replaced(tmp_path):
    (notes := tmp_path / "notes").write_text("mine")
    for action in (Detector.load, Detector.load(RELEASED).save):
        with pytest.raises(AsdpoolError, match="not a detector"):
            action(notes)
    assert notes.read_text() == "mine"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda header: header.update(version=99), "version 99.*upgrade"),
        (lambda header: header["references"][0].update(windows=10**12), "damaged"),
        (lambda header: header["references"][0].update(windows=0), "damaged"),
        (lambda header: header["references"][0].update(vouched=[]), "damaged.*vouched"),
        (lambda header: header.update(references=[]), "damaged"),
        (lambda header: header["encoder"].update(channels=10**12), "damaged"),
        (lambda header: header["arguments"].update(window=1e12), "a window is from"),
        (lambda header: header["arguments"].update(sample_rate=10**12), "logmel runs at"),
    ],
)
def test_a_header_is_not_believed(tmp_path, change, cause):
    with zipfile.ZipFile(RELEASED) as old, zipfile.ZipFile(tmp_path / "new", "w") as new:
        first, *arrays = old.namelist()
        change(header := json.loads(old.read(first)))
        new.writestr(first, json.dumps(header))
        for name in arrays:
            new.writestr(name, old.read(name))
    with pytest.raises(AsdpoolError, match=cause):
        Detector.load(tmp_path / "new")


@pytest.mark.slow
def test_damage_is_refused_or_harmless(tmp_path):
    whole, expected = RELEASED.read_bytes(), Detector.load(RELEASED).anomaly_score(TONE, RATE)
    refused = 0
    for at in [*range(0, len(whole), 211), *range(len(whole) - 300, len(whole), 3)]:
        for content in (whole[:at], whole[:at] + bytes([whole[at] ^ 8]) + whole[at + 1 :]):
            (tmp_path / "d").write_bytes(content)
            try:
                assert Detector.load(tmp_path / "d").anomaly_score(TONE, RATE) == expected
            except AsdpoolError:
                refused += 1
    assert refused > 200
