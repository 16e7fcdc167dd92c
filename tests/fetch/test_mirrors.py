"""Folders and plain servers that stand in for Zenodo and GitHub."""

import hashlib
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from asdpool.data.dataset import find_dataset
from asdpool.data.layouts.editions import EDITIONS
from asdpool.fetch import origins
from asdpool.fetch.catalogue import file_path, select_archives
from tests.support import cli, ok
from tests.zenodo import labels_bytes, unzipped


@pytest.fixture
def known(server, monkeypatch):
    """The stand-in's checksums in place of the real ones, for the same files."""
    wanted = [path for path in origins.known_checksums() if "fan" in path or "ToyDrone" in path]
    sums = {path: hashlib.md5(server.files[path]()).hexdigest() for path in wanted}
    monkeypatch.setattr(origins, "known_checksums", lambda: sums)


def save(server, folder, edition, machine, *, flat=True):
    """Fill a folder as a browser or wget does from the list."""
    for address in ok("download", edition, "--list", "--machine", machine).out.split():
        path = address.removeprefix(f"{server.url}/")
        file = folder / (path.rpartition("/")[2] if flat else path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(server.files[path]())


def from_mirror(mirror, edition, to, machine):
    return cli("download", edition, "--to", to, "--machine", machine, "--mirror", mirror)


def assert_labelled(folder, edition):
    found = find_dataset(folder)
    assert found.edition == edition
    assert {entry.label for entry in found.entries if entry.part == "eval"} == {"normal", "anomaly"}


def test_one_mirror_holds_every_year(server, tmp_path):
    mirror, years = tmp_path / "mirror", {2020: "fan", 2023: "ToyDrone", 2026: "ToyDrone"}
    for edition, machine in years.items():
        ok("download", edition, "--to", mirror, "--machine", machine, "--as-mirror")
    server.requests.clear()
    for edition, machine in years.items():
        done = from_mirror(mirror, edition, tmp_path / str(edition), machine)
        assert "warning" not in done.err
        assert "Licence: CC-BY-NC-SA-4.0\n" in done.out
        assert_labelled(tmp_path / str(edition), edition)
    assert server.requests == []
    assert len(list(mirror.rglob("*.zip"))) == 9

    handler = partial(SimpleHTTPRequestHandler, directory=mirror)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as plain:
        threading.Thread(target=plain.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://me:secret@127.0.0.1:{plain.server_port}/"
        assert from_mirror(address, 2023, tmp_path / "web", "ToyDrone").status == 0
        plain.shutdown()
    assert_labelled(tmp_path / "web", 2023)
    assert "secret" not in (tmp_path / "web/asdpool-download.json").read_text()


def test_a_damaged_mirror_is_found_and_mended(server, tmp_path):
    fill = ("download", 2024, "--to", tmp_path / "mirror", "--machine", "fan,valve", "--as-mirror")
    ok(*fill)
    file = tmp_path / "mirror/records/10902294/files/dev_fan.zip"
    file.write_bytes(file.read_bytes()[::-1])
    assert "has the MD5" in from_mirror(tmp_path / "mirror", 2024, tmp_path / "a", "fan").error
    assert file.exists()
    ok(*fill)
    assert server.fetched() == ["dev_fan.zip", "dev_valve.zip", "dev_fan.zip"]
    assert from_mirror(tmp_path / "mirror", 2024, tmp_path / "a", "fan").status == 0


@pytest.mark.parametrize("flat", [True, False])
@pytest.mark.parametrize(("edition", "machine"), [(2020, "fan"), (2023, "ToyDrone")])
def test_the_listed_files_are_enough(edition, machine, flat, server, known, tmp_path):
    save(server, tmp_path, edition, machine, flat=flat)
    done = from_mirror(tmp_path, edition, tmp_path, machine)
    assert "Licence: see https://zenodo.org/records/" in done.out
    assert "warning" not in done.err
    assert_labelled(tmp_path, edition)
    assert server.requests == []


def test_an_unknown_checksum_is_noted(server, tmp_path):
    save(server, tmp_path / "zips/2024", 2024, "fan")
    done = from_mirror(tmp_path / "zips", 2024, tmp_path / "data", "fan")
    assert (done.status, "no checksum is known for dev_fan.zip" in done.err) == (0, True)


@pytest.mark.parametrize(("saved", "asked"), [(2023, 2024), (2023, 2025), (2024, 2023)])
def test_a_namesake_of_another_year_is_refused(saved, asked, server, known, tmp_path):
    save(server, tmp_path / "zips", saved, "fan")
    error = from_mirror(tmp_path / "zips", asked, tmp_path / "data", "fan").error
    assert ("names recur" if saved == 2023 else "has the MD5") in error
    assert not (tmp_path / "data/fan").exists()


def test_a_recurring_name_always_has_a_checksum_that_tells_the_years_apart():
    unknown = [
        archive.name
        for edition in EDITIONS
        for archive in select_archives(edition)
        if file_path(archive.record, archive.name) not in origins.known_checksums()
    ]
    assert len(unknown) == len(set(unknown)) > 0


def test_what_a_folder_lacks_is_named_before_anything_is_written(server, tmp_path):
    (tmp_path / "dev_ToyCar.zip").touch()
    error = from_mirror(tmp_path, 2026, tmp_path / "data", "ToyCar").error
    assert "put https://zenodo.org/records/19336329/files/dev_ToyCar_r2.zip there" in error
    save(server, tmp_path, 2023, "shaker")
    (tmp_path / "HEAD.zip").unlink()
    error = from_mirror(tmp_path, 2023, tmp_path / "data", "shaker").error
    assert "put https://github.com/nttcslab/dcase2023_task2_evaluator/archive/HEAD.zip" in error
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize(
    "form", ["dcase2023_task2_evaluator", "dcase2023_task2_evaluator-main.zip"]
)
def test_labels_come_from_a_clone_or_a_browsers_zip(form, server, known, tmp_path):
    save(server, zips := tmp_path / "zips", 2023, "ToyDrone")
    (zips / "HEAD.zip").write_bytes(labels_bytes(2025))
    if form.endswith(".zip"):
        (zips / form).write_bytes(labels_bytes(2023))
    for name, content in unzipped(labels_bytes(2023)).items() if "." not in form else ():
        (file := zips / form / name.partition("/")[2]).parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    copy = ("--to", tmp_path / "copy", "--machine", "ToyDrone", "--mirror", zips, "--as-mirror")
    ok("download", 2023, *copy)
    for mirror in ("zips", "copy"):
        assert (
            from_mirror(tmp_path / mirror, 2023, tmp_path / f"{mirror}-data", "ToyDrone").status
            == 0
        )
        assert_labelled(tmp_path / f"{mirror}-data", 2023)
        assert (tmp_path / f"{mirror}-data/ground_truth_licence/LISENCEv2.1.pdf").is_file()
