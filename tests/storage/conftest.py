import pytest

from tests.s3 import s3, s3_server  # noqa: F401


@pytest.fixture(params=["zarr", "h5"])
def path(request, tmp_path):
    """A place for a local cache of each kind, alone in its folder."""
    (tmp_path / "home").mkdir()
    return tmp_path / "home" / f"cache.{request.param}"


@pytest.fixture(params=["zarr", "h5", "s3"])
def location(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3").url + "/some/cache.zarr"
    return tmp_path / f"cache.{request.param}"
