import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import pytest
from safetensors.torch import save

from asdpool.common.progress import show_progress
from asdpool.extract import load_encoder
from asdpool.extract.encoders import weights
from asdpool.extract.encoders.catalog import BUILT_IN
from tests.extract.encoders.tiny import refusal, tiny_tensors


def files_under(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


@pytest.fixture
def openl3(server, tiny, monkeypatch):
    """The server, with a tiny OpenL3 whose hash is taken to be the official one."""
    content = server.files["/openl3"] = tiny["openl3"].read_bytes()
    digest = hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()
    listed = BUILT_IN["openl3"]
    source = replace(
        listed.weights, download=replace(listed.weights.download, git_blob_sha1=digest)
    )
    monkeypatch.setitem(BUILT_IN, "openl3", replace(listed, weights=source))
    return server


def test_a_folder_gives_the_official_name_or_its_only_weight_file(tiny, tmp_path):
    expected = load_encoder("beats", weights=tiny["beats"]).info
    assert "no weight file" in refusal("beats", weights=tmp_path)
    shutil.copy(tiny["beats"], tmp_path / "mine.PT")
    (tmp_path / "._mine.PT").write_bytes(b"junk")
    assert load_encoder("beats", weights=tmp_path).info == expected
    (tmp_path / "other.pt").write_bytes(b"junk")
    assert "several weight files (mine.PT, other.pt)" in refusal("beats", weights=tmp_path)
    (tmp_path / "mine.PT").rename(tmp_path / "BEATs_iter3.pt")
    assert load_encoder("beats", weights=tmp_path).info == expected


def test_a_path_that_is_not_there(tmp_path):
    assert refusal("beats", weights=tmp_path / "no.pt").startswith(f"{tmp_path / 'no.pt'}: ")


def test_beats_says_where_to_get_it_and_is_found_where_it_says(no_weights, tiny):
    message = refusal("beats")
    assert "microsoft/unilm" in message
    assert message.endswith(f"--weights or put it in {no_weights / 'beats'}")
    (no_weights / "beats").mkdir(parents=True)
    shutil.copy(tiny["beats"], no_weights / "beats" / "BEATs_iter3.pt")
    assert load_encoder("beats").info == load_encoder("beats", weights=tiny["beats"]).info


def test_openl3_is_downloaded_once_with_progress(openl3, no_weights, tiny, tmp_path):
    totals, steps = [], []

    @contextmanager
    def display(_description, total):
        totals.append(total)
        yield steps.append

    with show_progress(display):
        assert load_encoder("openl3").info == load_encoder("openl3").info
    assert totals == [sum(steps)] == [tiny["openl3"].stat().st_size]
    assert openl3.requests == ["/openl3"]
    assert files_under(no_weights) == ["torchopenl3_mel128_env_512.pth.tar"]
    (tmp_path / "ordinary").touch()
    assert next(no_weights.glob("*/*")).stat().st_mode == (tmp_path / "ordinary").stat().st_mode


def test_jobs_that_start_together_all_get_the_file(openl3, no_weights, tiny):
    under_way, together = threading.Semaphore(0), threading.Barrier(3, timeout=30)

    @contextmanager
    def display(_description, _total):
        under_way.release()
        together.wait()
        yield lambda steps: None

    def job():
        with show_progress(display):
            return weights.find_weights("openl3", BUILT_IN["openl3"].weights, None).read_bytes()

    with ThreadPoolExecutor(3) as threads:
        jobs = []
        for _ in range(3):  # each starts while the earlier ones hold a part of the file
            jobs.append(threads.submit(job))
            assert under_way.acquire(timeout=30)
    assert [job.result() for job in jobs] == [tiny["openl3"].read_bytes()] * 3
    assert len(files_under(no_weights)) == 1


@pytest.mark.parametrize("fault", ["hash", "Connection broken", "404", "is over"])
def test_a_failed_download_leaves_nothing(openl3, no_weights, monkeypatch, fault):
    if fault == "hash":
        openl3.files["/openl3"] += b"!"
    elif fault == "Connection broken":
        openl3.cut = 1000
    elif fault == "404":
        openl3.files.clear()
    else:
        monkeypatch.setattr(weights, "MAX_DOWNLOAD_BYTES", 1000)
    cause, _, advice = refusal("openl3").partition("; get ")
    assert fault in cause
    assert "--weights" in advice
    assert not files_under(no_weights)


@pytest.mark.parametrize("name", ["eat-large", "eat-base", "dasheng"])
def test_the_hub_is_asked_only_the_first_time(server, tiny, name):
    listed = BUILT_IN[name]
    address = f"/{listed.weights.hub_repo}/resolve/main/model.safetensors"
    server.files[address] = save(tiny_tensors(name))
    assert weights.weights_status(listed).startswith("absent")
    assert load_encoder(name).info == load_encoder(name, weights=tiny[name]).info
    assert weights.weights_status(listed) == "present"
    server.requests.clear()
    load_encoder(name)
    assert not server.requests


@pytest.mark.parametrize("name", ["eat-base", "dasheng", "openl3"])
def test_without_a_connection_there_is_advice_and_no_retry(server, monkeypatch, name):
    server.shutdown()
    server.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited to try again"))
    message = refusal(name)
    assert "cannot be downloaded" in message
    assert f"from {BUILT_IN[name].weights.page}, then pass it with --weights" in message


@pytest.mark.parametrize("name", ["eat-base", "openl3"])
def test_offline_mode_sends_nothing(server, monkeypatch, name):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "--weights" in refusal(name)
    assert not server.requests
