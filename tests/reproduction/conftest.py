import functools

import pytest

from asdpool.encoders import check
from asdpool.reproduction.claims import ENCODERS
from asdpool.search import published
from asdpool.search.grid import combine_axes, read_axes
from tests.extract.encoders.tiny import take_for_official, write_tiny
from tests.support import cli
from tests.zenodo import Zenodo

SMALLEST = ("--edition", 2023, "--encoder", "beats", "--part", "dev")
FAN = ("--edition", 2023, "--encoder", "beats", "--machine", "fan")


@pytest.fixture(scope="session")
def standins(tmp_path_factory):
    """Under this seed no tiny section has an AUC of 0, which would make an official score 0."""
    folder = tmp_path_factory.mktemp("standins")
    return {name: write_tiny(name, folder, seed=4) for name in ENCODERS}


@pytest.fixture
def zenodo(monkeypatch, tmp_path):
    """The stand-in server. No weights are at hand or to be had, and encoders are timed briefly."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ASDPOOL_WEIGHTS", str(tmp_path / "no-weights"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(check, "CLIP_SECONDS", 0.5)
    monkeypatch.setattr(check, "_LEAST_TIMED_SECONDS", 1e-9)
    with Zenodo() as server:
        yield server


@pytest.fixture
def arguments(zenodo, standins):
    weights = [f"--weights={name}={file}" for name, file in standins.items()]
    return ["reproduce", "--mirror", zenodo.url, "--device", "cpu", *weights]


@pytest.fixture
def attempt(arguments):
    return functools.partial(cli, *arguments)


@pytest.fixture
def reproduce(attempt):
    def run(*options):
        outcome = attempt(*options)
        assert outcome.status == 0, outcome.err
        return outcome

    return run


@pytest.fixture
def as_published(standins, monkeypatch):
    """The stand-in weights pass for the official ones, and the tiny sections for whole ones."""
    for name, file in standins.items():
        take_for_official(name, file, monkeypatch)
    monkeypatch.setattr(published, "_CLIPS_2020", (6, 8))
    monkeypatch.setattr(published, "_CLIPS_LATER", (6, 8))


@pytest.fixture
def small_grid(monkeypatch):
    """Two poolings for the 75. The paper's own settings are computed whatever the grid is."""
    use_grid(combine_axes(read_axes(None, {"pool": ["max", "rdp-gem:gamma=2,p=3"]})), monkeypatch)


def use_grid(points, monkeypatch):
    monkeypatch.setattr("asdpool.reproduction.claims.GRID", points)
