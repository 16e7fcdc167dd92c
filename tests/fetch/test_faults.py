"""Servers that fail, disks that fill, and downloads that are killed or run at once."""

import errno
import json
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from email.utils import formatdate
from types import SimpleNamespace

import pytest

import asdpool
from asdpool.common.progress import show_progress
from asdpool.data.dataset import find_dataset
from asdpool.fetch import folder, transfer
from asdpool.fetch.catalogue import select_archives
from asdpool.fetch.job import DownloadPlan
from tests.fetch.support import notes_of_kind
from tests.support import COMMAND, cli, ok
from tests.zenodo import LIST, Zenodo, labels_bytes, unzipped, zipped

FAN = "records/7882613/files/dev_fan.zip"


def fan(to):
    return cli("download", 2023, "--to", to, "--machine", "fan")


def files_in(root):
    """The contents of all that is not hidden, but for the receipt."""
    names = (path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    return {n: (root / n).read_bytes() for n in names if not n.startswith((".", "asdpool-"))}


def assert_whole(server, root):
    packed = unzipped(server.files[FAN]())
    assert files_in(root) == {name: data for name, data in packed.items() if data}
    assert len(find_dataset(root).entries) == 14


def refused(data):
    with pytest.raises(asdpool.AsdpoolError, match="download is not finished"):
        find_dataset(data)


def test_it_waits_as_long_as_the_server_asks(server, waits, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "time", lambda: 1000)
    server.fail("api/records", (429, {"Retry-After": 37}))
    date = formatdate(time.time() + 3000, usegmt=True)
    server.fail(FAN, 502, 504, (429, {"X-RateLimit-Reset": 1045}), (503, {"Retry-After": date}))
    server.fail(FAN, (429, {"Retry-After": "soon", "X-RateLimit-Reset": "soon"}), "drop", 500)
    done = fan(tmp_path)
    assert done.status == 0
    assert "429" in done.err
    assert 2000 < waits.pop(4) <= 3000
    assert waits == [37, 2, 4, 45, 32, 60, 60]
    assert_whole(server, tmp_path)


@pytest.mark.parametrize(
    ("failures", "cause", "requests"),
    [
        ([503] * 8, "answers 503", 8),
        ([(429, {"Retry-After": 7200})], "a wait of 120 minutes", 1),
        ([404], "answers 404", 1),
        ([403], "answers 403", 1),
        (["corrupt"] * 2, "twice lacked the MD5", 2),
        (["long"], "the file is over the", 1),
    ],
)
def test_it_gives_up_and_goes_on_later(failures, cause, requests, server, tmp_path):
    server.fail(FAN, *failures)
    assert cause in fan(tmp_path).error
    assert (len(server.fetched()), files_in(tmp_path)) == (requests, {})
    refused(tmp_path)
    assert fan(tmp_path).status == 0
    assert_whole(server, tmp_path)


@pytest.mark.parametrize("way", ["cut", "closed"])
def test_a_broken_connection_costs_no_byte_twice(way, server, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_CHUNK", 1)
    server.publish(
        FAN, zipped({name: "x" for name in unzipped(server.files[FAN]()) if ".wav" in name})
    )
    server.fail(FAN, *[way] * 10)  # more than the attempts, but each brings something
    with notes_of_kind("download"):
        asdpool.download(2023, tmp_path, machines="fan")
    assert server.sent == len(server.files[FAN]())
    assert_whole(server, tmp_path)


@pytest.mark.parametrize(
    "answer", ["whole", "gzip", 403, 416, (206, {"Content-Range": "bytes 0-9/10"}), "corrupt"]
)
def test_a_file_that_cannot_be_resumed_starts_again(answer, server, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_CHUNK", 1024)
    server.fail(FAN, "cut", answer)
    assert fan(tmp_path).status == 0
    assert server.requests[2][1].startswith("bytes=")
    assert_whole(server, tmp_path)


@pytest.mark.parametrize("refusals", [[403, 403], [404, 404], [503] * 8])
def test_a_refusal_keeps_what_has_arrived(refusals, server, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_CHUNK", 1)
    server.publish(FAN, zipped({n: "x" for n in unzipped(server.files[FAN]()) if "." in n}))
    server.fail(FAN, "cut", *refusals)
    assert str(refusals[0]) in fan(tmp_path).error
    assert fan(tmp_path).status == 0
    assert server.sent == len(server.files[FAN]())
    assert_whole(server, tmp_path)


def test_a_body_that_never_gets_further_is_given_up(server, tmp_path):
    server.fail(FAN, *["cut"] * 8)  # each before a whole chunk has come
    assert "broke off" in fan(tmp_path).error
    assert len(server.fetched()) == 8


def test_a_silent_server_is_left(server, tmp_path, monkeypatch):
    plan = DownloadPlan(2023, tmp_path, select_archives(2023, "fan"))
    monkeypatch.setattr(transfer, "TIMEOUT", 0.2)
    monkeypatch.setattr(transfer, "sleep", lambda _: monkeypatch.setattr(transfer, "TIMEOUT", 60))
    server.fail(FAN, "stall")
    with notes_of_kind("download"):
        plan.run()
    assert_whole(server, tmp_path)


def test_a_server_out_of_reach_is_reported_at_once(waits, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        mirror = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        error = cli("download", 2023, "--to", tmp_path / "data", "--mirror", mirror).error
    assert "cannot be reached" in error
    assert (waits, list(tmp_path.iterdir())) == ([2], [])


def test_a_server_that_goes_away_midway_is_waited_for(waits, tmp_path):
    with Zenodo() as server:
        plan = DownloadPlan(2023, tmp_path, select_archives(2023, "fan"), mirror=server.url)
    with socket.socket() as deaf:  # the port stays ours, and refuses
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        deaf.bind(("127.0.0.1", int(server.url.rpartition(":")[2])))
        with (
            notes_of_kind("download"),
            pytest.raises(asdpool.AsdpoolError, match="cannot be reached"),
        ):
            plan.run()
    assert waits == [2, 4, 8, 16, 32, 60, 60]


def test_a_redirect_is_followed(server, tmp_path):
    with Zenodo() as other:
        server.fail(FAN, (302, {"Location": f"{other.url}/{FAN}"}))
        assert fan(tmp_path).status == 0
    assert other.fetched() == ["dev_fan.zip"]


@pytest.mark.parametrize(
    "text",
    ["<html>Log in</html>", "[]", '{"id": 1, "files": [], "metadata": {}}', "[" * 10**5],
    ids=range(4),
)
def test_what_is_no_record_is_refused(text, server, tmp_path):
    server.replace("api/records", text.encode())
    assert "is not Zenodo's record 7882613" in fan(tmp_path).error


@pytest.mark.parametrize("form", ["deposit", "invenio"])
def test_the_other_forms_of_a_record(form, server, tmp_path):
    record = server.record(7882613)
    about, files = record["metadata"], record["files"]
    if form == "deposit":
        about["license"] = "cc-by-nc-sa-4.0"
        record["files"] = [
            {"filename": file["key"], "filesize": file["size"], "checksum": file["checksum"][4:]}
            for file in files
        ]
    else:
        record |= {"id": "7882613", "files": {"entries": {file["key"]: file for file in files}}}
        about["rights"] = [about.pop("license")]
        about["creators"] = [{"person_or_org": file} for file in about["creators"]]
    about["title"] = "Clears \x1b[2J the screen"
    server.replace("api/records", json.dumps(record).encode())
    out = fan(tmp_path).out
    assert "Licence: CC-BY-NC-SA-4.0\nCite: Stand-in Organisers (2024). Clears \\x1b[2J" in out
    assert_whole(server, tmp_path)


def test_bad_labels_stop_it_before_any_audio(server, tmp_path):
    evaluator = unzipped(labels_bytes(2022))
    for content, cause in [
        (b"<html>", "no intact zip"),
        (labels_bytes(2021), "lacks labels or domains for bearing 03"),
        (zipped({k: v for k, v in evaluator.items() if "_domain" not in k}), "or domains"),
        (
            zipped({k: v for k, v in evaluator.items() if "attrib" in k}),
            "holds neither",
        ),
        (zipped({k: v.replace(b",1", b",7") for k, v in evaluator.items()}), "/ground_truth_data/"),
    ]:
        server.replace("evaluator", content)
        error = cli("download", 2022, "--to", tmp_path, "--machine", "fan").error
        assert cause in error
        assert error.startswith(f"error: {server.url}/Kota-Dohi")
    server.fail(LIST, "corrupt")
    assert "lacks the MD5" in cli("download", 2020, "--to", tmp_path, "--machine", "fan").error
    assert (server.fetched(), list(tmp_path.iterdir())) == (["eval_data_list.csv"], [])


def test_clips_that_do_not_match_their_labels_are_found_at_once(server, tmp_path):
    path = "records/7860847/files/eval_data_shaker_test.zip"
    server.publish(path, zipped(dict(list(unzipped(server.files[path]()).items())[:-1])))
    error = cli("download", 2023, "--to", tmp_path, "--machine", "shaker").error
    assert "shaker 00 lacks section_00_0007" in error


def test_the_disk_is_checked_before_fetching_and_before_unpacking(server, tmp_path, monkeypatch):
    free = iter([1000, 1000, 10**9, 10**9, 1000])
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=next(free)))
        first = fan(tmp_path / "data")
        assert "the download needs about" in first.error
        assert "Licence" in first.out
        assert (server.fetched(), list(tmp_path.iterdir())) == ([], [])
        assert "unpacking dev_fan.zip needs about 112.6 kB, but only 1.0 kB" in fan(tmp_path).error
    assert "archive, 0 Bytes still to come" in fan(tmp_path).out
    assert server.fetched() == ["dev_fan.zip"]
    assert_whole(server, tmp_path)


@pytest.mark.parametrize("error", [OSError(errno.ENOSPC, "No space left"), KeyboardInterrupt()])
def test_a_half_placed_machine_is_refused(error, server, tmp_path, monkeypatch):
    move, moved = shutil.move, []

    def fail_late(*paths):
        if len(moved) == 12:
            raise error
        moved.append(move(*paths))

    with monkeypatch.context() as patch:
        patch.setattr(folder.shutil, "move", fail_late)
        assert "goes on" in fan(tmp_path).err
    assert len(files_in(tmp_path)) == 12
    for data in (tmp_path, tmp_path / "fan", tmp_path / "fan/test"):
        refused(data)
    assert "not finished" in cli("fit", tmp_path / "fan/train", "--out", tmp_path / ".d").error
    asdpool.download(2023, tmp_path, machines="valve")
    refused(tmp_path)
    assert len(find_dataset(tmp_path / "valve").entries) == 14
    assert fan(tmp_path).status == 0
    assert server.fetched() == ["dev_fan.zip", "dev_valve.zip"]
    assert len(find_dataset(tmp_path).entries) == 28


def test_a_narrower_download_forgets_what_never_began(server, tmp_path):
    server.fail("dev_valve", 404)
    assert cli("download", 2023, "--to", tmp_path, "--machine", "fan,valve").error
    refused(tmp_path)
    assert fan(tmp_path).status == 0
    assert_whole(server, tmp_path)


def test_progress_counts_megabytes_and_files(server, tmp_path):
    large = zipped({"fan/train/section_00_source_train_normal_0000_a.wav": os.urandom(3_500_000)})
    server.publish(FAN, large)
    server.fail(FAN, "cut", "whole")
    tasks = {}

    @contextmanager
    def display(description, total):
        steps = []
        yield steps.append
        tasks[description] = sum(steps), total

    with show_progress(display), notes_of_kind("download"):
        asdpool.download(2023, tmp_path, machines="fan")
    assert tasks == {
        "7882613, MB": (0, None),
        "dev_fan.zip, MB": (3, 3),
        "Unpacking dev_fan.zip": (1, 1),
    }


def start(*arguments):
    command = [*COMMAND, "download", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def test_a_second_download_waits_and_takes_over_from_a_killed_one(server, tmp_path):
    server.publish(
        FAN, whole := zipped(unzipped(server.files[FAN]()) | {"fan/x": os.urandom(10**6)})
    )
    server.fail(FAN, "stall")
    arguments = (2023, "--to", tmp_path, "--machine", "bearing,fan")
    partial = tmp_path / ".asdpool-download/dev_fan.zip.part"
    with start(*arguments) as first:
        try:
            assert server.stalled.wait(200)
            while first.poll() is None and partial.stat().st_size < 400_000:
                time.sleep(0.01)
            refused(tmp_path)
            second = start(*arguments)
            is_waiting = any(line.startswith("Waiting for another") for line in second.stderr)
        finally:
            first.kill()
    with second:
        assert is_waiting
        assert second.wait(200) == 0
    assert server.fetched() == ["dev_bearing.zip", "dev_fan.zip", "dev_fan.zip"]
    assert 400_000 <= int(server.requests[-1][1][6:-1]) <= len(whole) // 2
    assert len(find_dataset(tmp_path).entries) == 28


# Copies the folder before each change to the disk: what a SIGKILL at that moment would leave.
SNAPSHOTS = """
import os, shutil, sys, asdpool
root, copies = sys.argv[1:]
busy, count = False, 0
def snapshot(event, arguments):
    global busy, count
    changes = event in ("os.rename", "os.remove") or (event == "open" and arguments[2] & os.O_CREAT)
    if changes and not busy and str(arguments[0]).startswith(root):
        busy, count = True, count + 1
        shutil.copytree(root, f"{copies}/{count}")
        busy = False
sys.addaudithook(snapshot)
asdpool.download(2020, root, machines="fan")
"""


@pytest.mark.slow
def test_a_kill_at_any_moment_is_refused_as_data_and_mended(server, tmp_path):
    whole, copies = tmp_path / "whole", tmp_path / "copies"
    subprocess.run([sys.executable, "-c", SNAPSHOTS, whole, copies], check=True, timeout=300)
    due, entries = files_in(whole), {way: find_dataset(whole / way).entries for way in ("", "fan")}
    left = sorted(copies.iterdir(), key=lambda path: int(path.name))
    assert len(left) > 200
    for number, copy in enumerate(left):
        for way in entries:
            with suppress(asdpool.AsdpoolError):
                assert find_dataset(copy / way).entries == entries[way]
        if number % 5 == 0:
            arrived = {p.stem for p in copy.rglob("*.part") if p.stat().st_size}
            server.requests.clear()
            asdpool.download(2020, copy, machines="fan")
            assert files_in(copy) == due
            assert not arrived & set(server.fetched())
            assert not list(copy.rglob("*.part"))


def test_the_error_names_a_command_that_finishes_it(server, tmp_path):
    data = tmp_path / "my data's"
    server.fail("dev_data_pump", 404)
    assert cli("download", 2020, "--to", data, "--machine", "fan,pump", "--part", "dev").error
    _, command, _ = cli("run", data, "--out", tmp_path / "out").error.split("`")
    server.requests.clear()
    ok(*shlex.split(command)[1:])
    assert server.fetched() == ["dev_data_pump.zip"]


def test_what_a_kill_left_unpacked_does_not_count_against_the_disk(server, tmp_path):
    before = DownloadPlan(2023, tmp_path, select_archives(2023, "fan")).disk_needed
    (staging := tmp_path / ".asdpool-download/unpacking/train").mkdir(parents=True)
    (staging / "a.wav").write_bytes(bytes(5000))
    assert DownloadPlan(2023, tmp_path, select_archives(2023, "fan")).disk_needed == before - 5000
    assert fan(tmp_path).status == 0
    assert_whole(server, tmp_path)
