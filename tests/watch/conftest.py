import pytest

from asdpool.watch.sources import file_queue
from tests.support import hum, ok, write
from tests.watch.plant import RULE, once


@pytest.fixture(scope="session")
def pump(tmp_path_factory):
    """A detector of one-second windows, with neither a budget nor a rule."""
    folder = tmp_path_factory.mktemp("pump")
    for number in range(40):
        write(folder / "normal" / f"{number}.wav", hum(f"reference {number}"))
    ok("fit", folder / "normal", "--out", folder / "pump.asd", "--encoder", "logmel")
    return folder / "pump.asd"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "sound").mkdir()
    return tmp_path / "sound"


@pytest.fixture
def again(pump, folder, tmp_path, monkeypatch):
    """One more run with the same state."""
    monkeypatch.setattr(file_queue, "_HOLDING_SECONDS", 0.5)
    return lambda: once(pump, folder, *RULE, "--state", tmp_path / "state")
