import pytest


@pytest.fixture
def make(tmp_path):
    """Creates empty files below a folder called `plant`, and returns that folder."""

    def create(*paths):
        for path in paths:
            file = tmp_path / "plant" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.touch()
        return tmp_path / "plant"

    return create
