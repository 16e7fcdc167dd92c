import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asdpool import AsdpoolError
from asdpool.common.memory import parse_size
from asdpool.pipeline.settings import FIELDS
from asdpool.search.grid import combine_axes, read_axes

TOML = 'pool = ["max", "rdp:gamma=0..2"]\nalpha = ["varmin", 0.5]\nk = "1..2"\n'
AXES = {"pool": ["max", "rdp:gamma=0..2"], "alpha": "varmin,0.5", "k": range(1, 3)}


def build_grid(file, axes):
    return combine_axes(read_axes(file, axes))


def test_the_default_grid_has_the_papers_75_settings():
    families = [point.family for point in build_grid(None, {})]
    counts = {family: families.count(family) for family in families}
    assert counts == {"mean": 1, "max": 1, "gwrp": 11, "gem": 20, "rdp": 21, "rdp-gem": 21}


@pytest.mark.parametrize(
    "content",
    [
        TOML.encode(),
        TOML.encode("utf-8-sig"),
        TOML.encode("utf-16"),
        TOML.replace("\n", "\r\n\r\n").encode(),
        f"# a title\n[Grid]\n{TOML.upper()}".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, content):
    (tmp_path / "grid.toml").write_bytes(content)
    assert build_grid(tmp_path / "grid.toml", {}) == build_grid(None, AXES)
    assert len(build_grid(tmp_path / "grid.toml", {"k": 3})) == 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("k = 1\nalpha = 0,5", "not valid TOML.*line 2"),
        ('k = 1\nalpha = "0,5"', "alpha: .*one number or two"),
        ("k = 1\n\ngamma = 3", "gamma: .*no setting 'gamma'"),
        ("pool = []", "pool: .*no values"),
        ('metric = "cosine"\ndistance = "cosine"', "distance: .*twice"),
        ('pool = "rdp:gamma=0..1e9"', "toml, pool: "),
        ('alpha = "0..99"\nk = "1..99"', "limit is 100000"),
        ("", "no axis"),
    ],
)
def test_a_bad_grid_names_the_place_and_the_cause(tmp_path, text, cause):
    (tmp_path / "grid.toml").write_text(text)
    with pytest.raises(AsdpoolError, match=cause):
        build_grid(tmp_path / "grid.toml", {})


@given(st.sampled_from(list(FIELDS)), st.text('0123.,:+-e[]{}"= \nmaxrdp', max_size=16))
def test_any_file_gives_a_grid_or_our_error(tmp_path_factory, name, value):
    file = tmp_path_factory.getbasetemp() / "any.toml"
    file.write_text(f"{name} = {value}")
    with contextlib.suppress(AsdpoolError):
        assert build_grid(file, {})


def test_sizes():
    assert list(map(parse_size, ["8G", "500 MB", "1.5GiB", 77])) == [8e9, 5e8, 1.5 * 2**30, 77]
    with pytest.raises(AsdpoolError, match="such as 8G"):
        parse_size("lots")
