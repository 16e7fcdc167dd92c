import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from asdpool.common.errors import AsdpoolError
from asdpool.pool import (
    Parameter,
    Pooling,
    expand_numbers,
    expand_poolings,
    operators,
    parse_pooling,
    parse_preprocessing,
    pool_frames,
    pool_many,
    register_operator,
)


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(operators.OPERATORS, "added", {})


@pytest.mark.parametrize(
    ("text", "canonical"),
    [
        ("mean", "mean"),
        ("gwrp", "gwrp:r=0.7"),
        ("gem", "gem:p=6"),
        ("rdp", "rdp:gamma=10"),
        ("rdp-gem", "rdp-gem:gamma=9,p=3"),
        (" RDP-GeM : p = 2.50 , gamma = 1e1 ", "rdp-gem:gamma=10,p=2.5"),
        ("gwrp:r=-0", "gwrp:r=0"),
        ("gem:p=1e+300", "gem:p=1e300"),  # a plus sign in a SPEC fuses poolings
    ],
)
def test_canonical_spelling(text, canonical):
    pooling = parse_pooling(text)
    assert str(pooling) == canonical
    assert len({pooling, parse_pooling(canonical), pickle.loads(pickle.dumps(pooling))}) == 1


def test_ranges():
    assert expand_numbers("0..1:0.1") == [i / 10 for i in range(11)]
    assert expand_numbers("0.5..3") == [0.5, 1.5, 2.5]
    assert expand_numbers("-3") == [-3]
    grid = expand_poolings("rdp-gem:gamma=0..1,p=1..2")
    assert [(each["gamma"], each["p"]) for each in grid] == [(0, 1), (0, 2), (1, 1), (1, 2)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no operator"),
        ("rdp_gem", "choose from .*rdp-gem"),
        ("mean:p=1", "it takes none"),
        ("rdp:alpha=3", "it takes gamma"),
        ("gem:3", "as in gem:p=6"),
        ("gwrp:r=0,7", "decimal points"),
        ("gem:p=1,p=2", "once each"),
        ("gem:p=0", "above 0"),
        ("gwrp:r=1.1", "at most 1"),
        ("rdp:gamma=-1", "at least 0"),
        ("gem:p=nan", "not a number"),
        ("gem:p=1e999", "beyond the range"),
        ("gem:p=3..1", "rising"),
        ("gem:p=1...5", "two dots"),
        ("gem:p=1..3:0", "step"),
        ("gem:p=1..3", "range cannot be used"),
        ("rdp:gamma=0..1e9", "more than 10000"),
        ("rdp-gem:gamma=0..999,p=1..999", "more than 10000"),
        ("gem:p=" + "1" * 5000, "up to 1000 characters"),
        (3, "as text"),
    ],
)
def test_errors_give_the_cause(text, message):
    with pytest.raises(AsdpoolError, match=message):
        parse_pooling(text)


PIECES = st.sampled_from([*"0159.,:=-+e \n", "..", "p=", "gamma=", "e-999", "inf", "tanh", "zero"])
STARTS = st.sampled_from(["", "gem:p=", "gwrp:r=", "rdp-gem:gamma=", "mean", "clamp"])
TEXTS = st.text() | st.builds(lambda a, b: a + "".join(b), STARTS, st.lists(PIECES, max_size=8))


@pytest.mark.slow
@pytest.mark.parametrize(
    "parse", [parse_pooling, expand_poolings, expand_numbers, parse_preprocessing]
)
@settings(max_examples=200)
@given(text=TEXTS)
def test_any_text_gives_a_result_that_reads_back_or_a_one_line_error(parse, text):
    try:
        result = parse(text)
    except AsdpoolError as error:
        result = error
    if isinstance(result, AsdpoolError):
        assert len(str(result).splitlines()) == 1
    elif isinstance(result, list):
        assert parse(str(result[-1])) == result[-1:]
    else:
        assert parse(str(result)) == result


def test_simplest_and_cache_key():
    assert parse_pooling("rdp-gem:gamma=0,p=4").simplest() == Pooling("gem", {"p": 4})
    assert parse_pooling("gwrp:r=1").cache_key == Pooling("mean").cache_key is not None
    assert parse_pooling("gem:p=1").cache_key != Pooling("mean").cache_key


def test_parsing_imports_nothing_heavy():
    code = (
        "import sys, asdpool.pool as p; p.expand_poolings('gem:p=1..3'); p.PoolingTransformer();"
        "print({'numba', 'sklearn', 'torch'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_users_operator():
    def ranked(frames, p):
        frames.sort(axis=0)  # in place, which must harm neither the caller nor other settings
        return frames[int(p)]

    register_operator("ranked", ranked, p=Parameter(0, minimum=0))
    clips = np.random.default_rng(0).standard_normal((3, 5, 2, 32), dtype=np.float32)
    before = clips.copy()
    vectors = pool_many(clips, expand_poolings("ranked:p=0..4"))
    assert_array_equal(vectors, np.sort(clips, axis=1).swapaxes(0, 1))
    assert_array_equal(clips, before)
    assert parse_pooling("ranked").cache_key is None


def test_an_operator_with_the_band_axis():
    register_operator(
        "by-band", lambda x: np.stack([x.max((0, 2)), x.min((0, 2))], 1), band_axis=True
    )
    clips = np.random.default_rng(0).standard_normal((3, 5, 4, 6), dtype=np.float32)
    wanted = np.stack([clips.max((1, 3)), clips.min((1, 3))], axis=2)
    assert_array_equal(pool_frames(clips, "by-band"), wanted)
    assert_array_equal(pool_frames(clips[:, :, 1], "by-band"), wanted[:, 1])
    with pytest.raises(AsdpoolError, match="--band-weights no"):
        pool_frames(clips, "by-band", band_weights=True)


def test_parameters_that_are_words():
    how = Parameter("min", choices=("min", "ptp"))
    register_operator("reduce", lambda x, how, note: getattr(np, how)(x, axis=0), how=how, note="a")
    pooling = parse_pooling("reduce: how = PTP, note=inf")
    assert str(pooling) == "reduce:how=ptp,note=inf"
    assert parse_pooling(str(pooling)) == pooling == Pooling("reduce", pooling.parameters)
    assert pool_many([[[1], [4]]], ["reduce", pooling]).ravel().tolist() == [1, 3]
    for spec, message in {"how=max": "min or ptp", "note=1..2": "a word", "x=y": "no para"}.items():
        with pytest.raises(AsdpoolError, match=message):
            expand_poolings(f"reduce:{spec}")
    for unspellable in ("Upper", Parameter("a", choices=("a", "b,c"))):
        with pytest.raises(AsdpoolError, match="a word"):
            register_operator("reduce", np.min, how=unspellable)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda frames: frames, "one row of real numbers"),
        (lambda frames: frames[0] * np.nan, "clip 0: operator odd gave NaN"),
        (lambda frames: frames[99], "clip 0: operator odd failed: IndexError"),
    ],
)
def test_a_faulty_operator(function, message):
    register_operator("odd", function)
    with pytest.raises(AsdpoolError, match=message):
        pool_frames(np.ones((1, 2, 3)), "odd")


@pytest.mark.parametrize("name", ["mean", "a+b", "Upper", ""])
def test_names_that_cannot_be_registered(name):
    with pytest.raises(AsdpoolError, match="operator"):
        register_operator(name, np.min)


def test_operators_from_entry_points(tmp_path, monkeypatch):
    (tmp_path / "last_frame.py").write_text(
        "from asdpool.pool import register_operator\nregister_operator('last', lambda x: x[-1])\n"
    )
    info = tmp_path / "last_frame-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: last-frame\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[asdpool.operators]\nlast = last_frame\nlost = gone\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert pool_frames([[[1], [2]]], "last").tolist() == [[2]]
    with pytest.raises(AsdpoolError, match="cannot be loaded from gone"):
        parse_pooling("lost")
