import pytest

from asdpool.fetch import transfer
from tests.zenodo import Zenodo


@pytest.fixture
def server(monkeypatch):
    with Zenodo() as running:
        monkeypatch.setenv("ASDPOOL_MIRROR", running.url)
        yield running


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, which are noted and not made."""
    noted = []
    monkeypatch.setattr(transfer, "sleep", noted.append)
    return noted
