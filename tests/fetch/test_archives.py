"""What an archive may hold, and which revision of it counts."""

import io
import stat
import struct
import zipfile

import pytest

from asdpool.data.dataset import find_dataset
from asdpool.fetch import unpack
from tests.support import cli, ok
from tests.zenodo import labels_bytes, unzipped, zipped

FAN = "records/7882613/files/dev_fan.zip"
CLIP = "fan/train/section_00_source_train_normal_0000_a.wav"


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK | 0o777) << 16
    return member


def stating(size):
    """A megabyte of zeros, of which the archive's directory states another size."""
    content = bytearray(zipped({CLIP: bytes(10**6)}))
    struct.pack_into("<I", content, content.rindex(b"PK\x01\x02") + 24, size)
    return bytes(content)


def packed_with(method):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        archive.writestr(CLIP, "x")
    return content.getvalue()


BAD = {
    "up": ({"../../../outside.wav": "x"}, "lead out of"),
    "down and up": ({"fan/train/../../../../../outside.wav": "x"}, "lead out of"),
    "backslashes": ({"fan\\..\\..\\outside.wav": "x"}, "lead out of"),
    "dots and a space": ({"fan/.. /outside.wav": "x"}, "lead out of"),
    "drive": ({"C:/outside.wav": "x"}, "lead out of"),
    "link": ({link("fan/test"): "../..", "fan/test/outside.wav": "x"}, "is a link"),
    "letter case": ({CLIP.upper(): "x"}, "there twice"),
    "two folders": ({f"copy/{CLIP}": "x"}, "there twice"),
    "file as folder": ({f"{CLIP}/a.wav": "x"}, "there twice"),
    "deep": ({"fan/" + "a/" * 20 + "b.wav": "x"}, "too deep"),
    "bomb": ({"fan/zeros": bytes(10**6)}, "grow to over 20 times"),
    "larger than stated": (stating(100), "no intact zip"),
    "bzip2": (packed_with(zipfile.ZIP_BZIP2), "unusual way"),
    "no zip": (b"<html>", "no intact zip"),
    "another machine": (zipped({CLIP.replace("fan", "valve"): "x"}), "no clips in a folder fan/"),
}


def download(server, to, content):
    server.publish(FAN, content if isinstance(content, bytes) else zipped({CLIP: "x"} | content))
    return cli("download", 2023, "--to", to, "--machine", "fan")


def written(folder):
    return {path.name for path in folder.rglob("*") if not path.is_dir()} - {
        "lock",
        "dev_fan.zip.part",
    }


@pytest.mark.parametrize(("content", "cause"), BAD.values(), ids=BAD)
def test_a_bad_archive_writes_nothing(content, cause, server, tmp_path):
    error = download(server, tmp_path / "a/b/c/data", content).error
    assert error.startswith("error: dev_fan.zip: ")
    assert cause in error
    assert written(tmp_path) == {"asdpool-download.json"}


def test_an_absolute_path_writes_nothing(server, tmp_path):
    assert "lead out of" in download(server, tmp_path / "data", {f"{tmp_path}/a.wav": "x"}).error
    assert written(tmp_path) == {"asdpool-download.json"}


def test_an_archive_has_only_so_many_files(server, tmp_path, monkeypatch):
    monkeypatch.setattr(unpack, "MAX_MEMBERS", 2)
    assert "over 2 files" in download(server, tmp_path, {"fan/a": "", "fan/b": ""}).error


@pytest.mark.parametrize("top", ["fan/", "fan_r2/", "dev_data/fan/", "./Fan/", "fan\\"])
def test_ordinary_oddities_do_no_harm(top, server, tmp_path):
    files = {top + name[4:]: data for name, data in unzipped(server.files[FAN]()).items()}
    files |= dict.fromkeys(["__MACOSX/fan/._a.wav", "fan/.DS_Store", "fan/Icon\r"], "x")
    files |= dict.fromkeys(["asdpool-download.json", CLIP.replace("fan", "valve")], "x")
    assert (
        "leaving out what is not in fan/: asdpool" in download(server, tmp_path, zipped(files)).err
    )
    assert len(find_dataset(tmp_path).entries) == 14
    assert sorted(path.name for path in tmp_path.glob("[!.]*")) == ["asdpool-download.json", "fan"]
    assert len(written(tmp_path / "fan")) == 15


def test_only_the_labels_of_a_repository_are_written(server, tmp_path):
    files = unzipped(labels_bytes(2022)) | {link("top/tools"): "..", "../outside.csv": "x"}
    server.replace("evaluator", zipped(files, "f" * 40))
    ok("download", 2022, "--to", tmp_path / "data", "--machine", "fan", "--part", "eval")
    assert sorted(path.name for path in tmp_path.glob("*/g*")) == [
        f"ground_truth_{kind}" for kind in ("data", "domain", "licence")
    ]
    assert "outside.csv" not in written(tmp_path)
    assert "f" * 40 in (tmp_path / "data/asdpool-download.json").read_text()


def test_a_revision_replaces_its_namesake(server, tmp_path):
    server.publish("records/19336329/files/dev_ToyCar.zip", b"superseded")
    ok("download", 2026, "--to", tmp_path / "2026", "--machine", "ToyCar")
    assert server.fetched() == ["dev_ToyCar_r2.zip"]
    del server.files["records/19336329/files/dev_ToyCar_r2.zip"]
    error = cli("download", 2026, "--to", tmp_path / "new", "--machine", "ToyCar").error
    assert "lists no dev_ToyCar_r2.zip" in error


def test_a_later_revision_removes_the_clips_of_the_earlier(server, tmp_path):
    ok("download", 2023, "--to", tmp_path, "--machine", "fan")
    server.publish(FAN.replace(".zip", "_r2.zip"), zipped({CLIP: "x"}))
    ok("download", 2023, "--to", tmp_path, "--machine", "fan,valve")
    assert server.fetched() == ["dev_fan.zip", "dev_fan_r2.zip", "dev_valve.zip"]
    assert list(tmp_path.glob("fan/*/*.wav")) == [tmp_path / CLIP]
