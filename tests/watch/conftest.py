import pytest

from tests.support import hum, ok, write


@pytest.fixture(scope="session")
def pump(tmp_path_factory):
    """A detector of one-second windows, with neither a budget nor a rule."""
    folder = tmp_path_factory.mktemp("pump")
    for number in range(40):
        write(folder / "normal" / f"{number}.wav", hum(f"reference {number}"))
    ok("fit", folder / "normal", "--out", folder / "pump.asd")
    return folder / "pump.asd"
