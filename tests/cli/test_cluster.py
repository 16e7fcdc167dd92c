"""A real `dask scheduler` with two worker processes, and an S3 server, all on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import time

import pytest

from asdpool import sweep
from asdpool.extract import extract_frames
from asdpool.pool.operators import OPERATORS
from asdpool.score.settings import SCORERS, TRANSFORMS
from asdpool.storage import convert_cache, open_cache
from tests.cli import forks
from tests.extract.encoders.tiny import write_tiny
from tests.pipeline.test_plugins import OWN, PLUGIN
from tests.s3 import ACCESS_KEY, SECRET_KEY, s3, s3_server  # noqa: F401
from tests.support import cli, dcase_names, ok, read_csv, scores_in, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

GRID = ("--pool", "mean", "--pool", "gem:p=2..3", "--alpha", "varmin,0")
SUBCLASS = """
from asdpool.score import Scorer

class ToMean(Scorer):
    def fit(self, references):
        self.mean = references.vectors.mean(axis=0)

    def score(self, tests):
        return np.log(np.linalg.norm(tests.vectors - self.mean, axis=1))

register_scorer("to-mean", ToMean)
"""


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    names = [name for machine in ("fan", "slider", "valve") for name in dcase_names(machine)]
    ok("run", write_sounds(folder / "data", names), "--out", folder)
    ok("sweep", folder / "logmel.zarr", "--out", folder / "sweep", *GRID)
    return folder


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    from distributed import Client

    folder = tmp_path_factory.mktemp("dask")
    file, dask = folder / "scheduler.json", [sys.executable, "-m", "dask"]
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", str(file)]
    commands = [
        [*dask, "scheduler", "--port", "0", *common],
        [*dask, "worker", "--nworkers", "2", "--nthreads", "1", *common],
    ]
    with (folder / "log").open("w") as log:
        started = [
            subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)
            for command in commands
        ]
    try:
        for _ in range(1200):
            if file.exists() and file.read_text().endswith("}"):
                break
            time.sleep(0.05)
        with Client(json.loads(file.read_text())["address"], set_as_default=False) as connected:
            connected.wait_for_workers(2, timeout=120)
            yield connected
    finally:
        for child in started:
            os.killpg(child.pid, signal.SIGKILL)
            child.wait()


def assert_same_frames(cache, local):
    with open_cache(cache) as ours, open_cache(local / "logmel.zarr") as expected:
        assert list(ours.clips) == list(expected.clips)
        assert ours.digest(range(len(ours))) == expected.digest(range(len(ours)))
        assert ours.verify() == []


def assert_same_sweep(out, local):
    ours, expected = (
        [row | {"cache": "", "dataset": ""} for row in read_csv(folder / "results.csv")]
        for folder in (out, local / "sweep")
    )
    assert ours == expected


@pytest.mark.slow
def test_workers_give_the_local_results_and_resume(client, local, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # the workers have another working folder
    monkeypatch.delattr("asdpool.extract.recordings.open_recording")  # the client decodes nothing
    monkeypatch.delattr("asdpool.storage.reader.Cache.view")  # and reads no frames
    remote = ("--scheduler", client.scheduler.address)
    for expected in ("72 clips extracted", "72 unchanged"):
        assert expected in ok("extract", local / "data", "--cache", "frames", *remote).out
    assert_same_frames("frames", local)
    for expected in ("21 newly", " 0 newly"):
        assert expected in ok("sweep", "frames", "--out", "out", *GRID, *remote).out
    assert_same_sweep(tmp_path / "out", local)
    assert "one writer" in cli("extract", local / "data", "--cache", "a.h5", *remote).error


@pytest.mark.slow
def test_the_note_on_a_workers_weights_reaches_the_user(client, local, tmp_path):
    beats = ("--encoder", "beats", "--weights", write_tiny("beats", tmp_path), "--device", "cpu")
    remote = ("--cache", tmp_path / "frames", "--scheduler", client.scheduler.address)
    notes = ok("extract", local / "data/fan", *beats, *remote).err
    assert notes.count("is not the official BEATs_iter3.pt") == 1


def arm(client, target, flag):
    """The first worker to return from `target` dies, with that work done but unreported."""

    def patch():
        import pkgutil

        path, _, name = target.rpartition(".")
        owner = pkgutil.resolve_name(path)
        original = getattr(owner, name)

        def fatal(*arguments, **options):
            result = original(*arguments, **options)
            try:
                os.mkdir(flag)
            except FileExistsError:
                return result
            return os.kill(os.getpid(), signal.SIGKILL)

        setattr(owner, name, fatal)

    client.wait_for_workers(2, timeout=120)
    client.run(patch)


@pytest.mark.slow
def test_a_killed_worker_loses_and_duplicates_nothing(client, local, tmp_path):
    cache, out = tmp_path / "frames", tmp_path / "out"
    arm(client, "asdpool.storage.CacheWriter.commit", tmp_path / "died extracting")
    assert extract_frames(local / "data", cache, client=client).extracted == 72
    assert_same_frames(cache, local)
    assert open_cache(cache).stored_bytes > open_cache(local / "logmel.zarr").stored_bytes
    arm(client, "asdpool.pipeline.open_section.pool_sources", tmp_path / "died sweeping")
    ok("sweep", cache, "--out", out, *GRID, "--scheduler", client.scheduler.address)
    assert_same_sweep(out, local)
    assert len(list(tmp_path.glob("died *"))) == 2


@pytest.mark.slow
def test_workers_fill_and_read_a_bucket(client, local, s3, tmp_path):  # noqa: F811
    client.wait_for_workers(2, timeout=120)
    environment = s3.environment
    client.run(lambda: os.environ.update(environment))
    cache, remote = f"{s3.url}/frames.zarr", ("--scheduler", client.scheduler.address)
    printed = [
        ok("extract", local / "data", "--cache", cache, *remote),
        ok("sweep", cache, "--out", tmp_path / "sweep", *GRID, *remote),
        ok("score", cache, "--out", tmp_path / "score"),
        ok("info", cache, "--verify"),
    ]
    assert_same_sweep(tmp_path / "sweep", local)
    assert scores_in(tmp_path / "score") == scores_in(local)
    files = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    written = b"".join([repr(printed).encode(), *files, *map(s3.read, s3.keys())])
    assert ACCESS_KEY.encode() not in written
    assert SECRET_KEY.encode() not in written
    assert "bucket" in cli("extract", local / "data", "--cache", "s3://absent/frames").error


@pytest.mark.slow
def test_workers_open_a_cache_with_the_clients_options(client, local, s3):  # noqa: F811
    environment = s3.environment | {"AWS_ENDPOINT_URL": "no address"}
    client.run(lambda: os.environ.update(environment))
    url, options = f"{s3.url}/frames.zarr", {"endpoint_url": s3.environment["AWS_ENDPOINT_URL"]}
    convert_cache(local / "logmel.zarr", url)
    with open_cache(url, storage_options=options) as cache:
        assert sweep(cache, pool="max", client=client) == sweep(cache, pool="max")


@pytest.mark.slow
def test_shards_fill_one_cache_at_once(local, tmp_path):
    arguments = ("extract", local / "data", "--cache", tmp_path / "frames", "--shard")
    jobs = [forks.start(forks.command, *arguments, f"{index}/3") for index in (0, 1, 2, 2)]
    assert [wait().status for wait in jobs] == [0] * 4
    assert_same_frames(tmp_path / "frames", local)


def test_an_unreachable_scheduler(local, tmp_path, monkeypatch):
    monkeypatch.setattr("asdpool.common.cluster._CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        outcome = cli("sweep", local / "logmel.zarr", "--out", tmp_path, "--scheduler", address)
    assert f"no Dask scheduler answers at {address}" in outcome.error


@pytest.mark.slow
def test_workers_fill_add_and_sweep_layers(client, local, tmp_path):
    client.wait_for_workers(2, timeout=120)
    data, encoder = (
        local / "data/fan",
        {"encoder": "dasheng", "weights": write_tiny("dasheng", tmp_path)},
    )
    extract_frames(data, here := tmp_path / "here", layer="0..2", **encoder)
    for layer in ([1, 2], 0):
        extract_frames(data, there := tmp_path / "there", layer=layer, client=client, **encoder)
    for layer in range(3):
        ours, theirs = (open_cache(cache, layer=layer) for cache in (here, there))
        assert ours.digest(range(len(ours))) == theirs.digest(range(len(theirs)))
    assert sweep(there, pool="max", client=client) == sweep(there, pool="max")


@pytest.mark.slow
def test_workers_get_a_plugins_code(local, client, tmp_path, monkeypatch):
    for registry in (OPERATORS, SCORERS, TRANSFORMS):
        monkeypatch.setattr(registry, "added", {})
    (plugin := tmp_path / "my.py").write_text(PLUGIN + SUBCLASS)
    grid = ("sweep", local / "logmel.zarr", "--plugin", plugin, *OWN, "--scorer", "to-mean")
    ok(*grid, "--out", tmp_path / "here")
    ok(*grid, "--out", tmp_path / "there", "--scheduler", client.scheduler.address)
    here, there = (read_csv(tmp_path / name / "results.csv") for name in ("here", "there"))
    assert here == there
    assert all(row["score"] for row in there)
