import hashlib
import shutil
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import pytest
from safetensors.torch import save

from asdpool import AsdpoolWarning, Detector
from asdpool.common.progress import show_progress
from asdpool.encoders import weights
from asdpool.encoders.catalog import BUILT_IN
from asdpool.encoders.weights import weights_origin
from asdpool.extract import extract_frames, load_encoder
from asdpool.fetch import transfer
from asdpool.storage.reader import peek
from tests.extract.encoders.tiny import refusal, take_for_official, tiny_tensors, write_tiny
from tests.support import dcase_names, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def files_under(folder):
    return [path.name for path in folder.rglob("*") if path.is_file()]


def serve(server, name, revision, seed=0):
    address = f"/{BUILT_IN[name].weights.hub_repo}/resolve/{revision}/model.safetensors"
    server.files[address] = save(tiny_tensors(name, seed))


def loaded(name, **options):
    """An encoder's record, and the notes that loading it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AsdpoolWarning)
        info = load_encoder(name, **options).info
    return info, [entry.message for entry in caught if entry.category is AsdpoolWarning]


@pytest.fixture
def openl3(server, tiny, monkeypatch):
    """The server, with a tiny OpenL3 whose hash is taken to be the official one."""
    content = server.files["/openl3"] = tiny["openl3"].read_bytes()
    digest = hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()
    listed = BUILT_IN["openl3"]
    source = replace(listed.weights, git_ids=(digest,))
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
    assert "lpepino/beats_ckpts" in message
    assert message.endswith(f"--weights or put it in {no_weights / 'beats'}")
    (no_weights / "beats").mkdir(parents=True)
    shutil.copy(tiny["beats"], no_weights / "beats" / "BEATs_iter3.pt")
    assert load_encoder("beats").info == load_encoder("beats", weights=tiny["beats"]).info


@pytest.fixture
def beats(server, tiny, monkeypatch):
    """The address at which the server has a tiny BEATs, whose hash is taken to be the known one."""
    take_for_official("beats", tiny["beats"], monkeypatch)
    address = "/lpepino/beats_ckpts/resolve/a2ddb6b0411c39942ae144a6414872e14e5a4329/BEATs_iter3.pt"
    server.files[address] = tiny["beats"].read_bytes()
    return address


def test_beats_comes_once_from_the_pinned_copy_whose_owner_is_named(server, beats, tiny, tmp_path):
    info, [note] = loaded("beats")
    assert (info, note.kind) == (load_encoder("beats", weights=tiny["beats"]).info, "download")
    assert "lpepino/beats_ckpts" in str(note)
    assert {request for request in server.requests if "/resolve/" in request} == {beats}
    assert files_under(tmp_path) == ["BEATs_iter3.pt"]
    server.requests.clear()
    assert (loaded("beats"), server.requests) == ((info, []), [])
    assert weights_origin(info, None).is_official


@pytest.mark.parametrize("is_cached", [False, True])
def test_a_copy_of_beats_with_another_hash_is_never_used(
    server, beats, no_weights, tmp_path, is_cached
):
    source, right = BUILT_IN["beats"].weights, server.files[beats]
    server.files[beats] = write_tiny("beats", tmp_path, seed=1).read_bytes()
    if is_cached:  # by another program
        weights.hub_file(source.hub_repo, source.files, source.revision)
    assert "does not have the official file's hash" in refusal("beats")
    assert not files_under(no_weights)
    assert weights.weights_status(BUILT_IN["beats"]).startswith("absent")
    server.files[beats] = right
    assert weights.find_weights("beats", source, None).read_bytes() == right


def test_openl3_is_downloaded_once_with_progress(openl3, no_weights, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(transfer, "_MB", 1)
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


@pytest.mark.parametrize("fault", ["hash", "broke off", "404", "is over"])
def test_a_failed_download_leaves_nothing(openl3, no_weights, monkeypatch, fault):
    monkeypatch.setattr(transfer, "sleep", lambda _: None)
    if fault == "hash":
        openl3.files["/openl3"] += b"!"
    elif fault == "broke off":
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
    serve(server, name, listed.weights.revision or "main")
    assert weights.weights_status(listed).startswith("absent")
    assert load_encoder(name).info == load_encoder(name, weights=tiny[name]).info
    assert weights.weights_status(listed) == "present"
    server.requests.clear()
    load_encoder(name)
    assert not server.requests


def test_an_upload_does_not_change_pinned_weights(server, tiny):
    source = BUILT_IN["eat-large"].weights
    serve(server, "eat-large", source.revision)
    serve(server, "eat-large", "main", seed=1)
    expected = load_encoder("eat-large", weights=tiny["eat-large"]).info
    assert loaded("eat-large") == (expected, [])
    assert not any("/main/" in request for request in server.requests)
    weights.hub_file(source.hub_repo, source.files)  # as another program would fetch the upload
    assert loaded("eat-large") == (expected, [])


def test_a_copy_from_before_the_pin_stays_in_use(server, tiny):
    source = BUILT_IN["eat-large"].weights
    serve(server, "eat-large", "main")
    serve(server, "eat-large", source.revision, seed=1)
    weights.hub_file(source.hub_repo, source.files)
    server.requests.clear()
    info, [note] = loaded("eat-large")
    assert info == load_encoder("eat-large", weights=tiny["eat-large"]).info
    assert (note.kind, server.requests) == ("weights", [])
    assert str(note).endswith(f"model.safetensors --revision {source.revision}")


def test_what_was_made_before_the_pin_outlives_the_pinned_copys_arrival(server, tiny, tmp_path):
    source = BUILT_IN["eat-large"].weights
    serve(server, "eat-large", "main")
    serve(server, "eat-large", source.revision, seed=1)
    weights.hub_file(source.hub_repo, source.files)
    data = write_sounds(tmp_path / "data", dcase_names("fan"))
    clips = sorted(data.rglob("train/*.wav"))
    extract = partial(extract_frames, data, encoder="eat-large")
    extract(tmp_path / "old")
    detector = Detector(encoder="eat-large", preset="paper").fit(clips[1:])
    detector.save(tmp_path / "detector")

    weights.hub_file(source.hub_repo, source.files, source.revision)
    shutil.copy(clips[1], clips[0])
    assert extract(tmp_path / "old").extracted == 1
    found = Detector.load(tmp_path / "detector").anomaly_score(clips[-1:])
    assert found == pytest.approx(detector.anomaly_score(clips[-1:]))
    extract(tmp_path / "new")
    old, new = (peek(tmp_path / name)[0].weights for name in ("old", "new"))
    assert old == detector.encoder.info.weights != new == load_encoder("eat-large").info.weights


def test_a_beats_file_other_than_the_papers_gets_a_note(tiny, tmp_path, monkeypatch):
    _, [note] = loaded("beats", weights=tiny["beats"])
    assert note.kind == "weights"
    assert "BEATs_iter3.pt" in str(note)
    take_for_official("beats", tiny["beats"], monkeypatch)
    assert loaded("beats", weights=tiny["beats"])[1] == []
    renamed = write_tiny("beats", tmp_path, seed=1).rename(tmp_path / "BEATs_iter3.pt")
    assert len(loaded("beats", weights=renamed)[1]) == 1


def test_what_is_known_of_each_kind_of_file(server, tiny, tmp_path, monkeypatch):
    def is_official(name, file):
        return weights_origin(load_encoder(name, weights=file).info, file).is_official

    for name in ("dasheng", "openl3"):
        assert is_official(name, tiny[name]) is False  # it is too narrow
        take_for_official(name, tiny[name], monkeypatch)
    serve(server, "dasheng", "main")
    assert is_official("dasheng", None) is True
    assert is_official("dasheng", tiny["dasheng"]) is None
    assert is_official("openl3", tiny["openl3"]) is True
    assert is_official("openl3", write_tiny("openl3", tmp_path, seed=1)) is False


@pytest.mark.parametrize("name", ["beats", "eat-base", "dasheng", "openl3"])
def test_without_a_connection_there_is_advice_and_no_retry(server, monkeypatch, name):
    server.shutdown()
    server.server_close()
    monkeypatch.setattr("time.sleep", lambda _: pytest.fail("it waited to try again"))
    message = refusal(name)
    assert "cannot be downloaded" in message
    assert f"from {BUILT_IN[name].weights.page}, then pass it with --weights" in message


@pytest.mark.parametrize("name", ["beats", "eat-base", "openl3"])
def test_offline_mode_sends_nothing(server, monkeypatch, name):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "--weights" in refusal(name)
    assert not server.requests
