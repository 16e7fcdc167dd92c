import functools
import os
import sys
from types import ModuleType

import numpy as np
import pytest

import asdpool
from asdpool.common.plugins import fingerprint
from asdpool.encoders.registry import ENCODERS
from asdpool.extract import import_arrays
from asdpool.pool import Pooling, register_operator
from asdpool.score.settings import SCORERS
from tests.support import dcase_names, frames_for, ok, process

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

PLUGIN = """
from numpy import quantile
from sklearn.svm import OneClassSVM
from asdpool.pool import register_operator
from asdpool.score import register_scorer

LEVEL = 0.9

class Rule:
    def apply(self, frames):
        return quantile(frames, LEVEL, axis=0)

register_operator("high", lambda frames: Rule().apply(frames))
register_scorer("boundary", OneClassSVM(nu=0.2))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(Pooling.registry, "added", {})
    monkeypatch.setattr(SCORERS, "added", {})
    monkeypatch.setattr("asdpool.search.results.SweepResults.files", lambda *_: {})
    import_arrays(frames_for(dcase_names()), tmp_path / "cache")
    return tmp_path / "cache"


def test_a_plug_in_is_computed_again_only_when_it_changes(cache, tmp_path):
    def computed(source, run=ok):
        (tmp_path / "mine.py").write_text(source)
        options = "--plugin", tmp_path / "mine.py", "--pool", "high", "--scorer", "boundary"
        printed = run("sweep", cache, "--out", tmp_path / "out", *options).out
        return int(printed.partition(" newly computed")[0].split()[-1])

    assert computed(PLUGIN) == 3  # with mean and max
    assert computed(f"# A comment\n{PLUGIN}", process) == 0
    assert computed(PLUGIN.replace("0.9", "0.8")) == 1
    assert computed(PLUGIN.replace("axis=0", "axis=-2")) == 1
    assert computed(PLUGIN.replace("nu=0.2", "nu=0.3")) == 3


def test_the_same_source_with_other_values_is_other_code(cache, tmp_path):
    def score(weights):
        register_operator("weighted", lambda frames: weights @ frames)
        return asdpool.sweep(cache, out=tmp_path / "out", pool="weighted")

    first, again, other = (score(np.eye(9, dtype=np.float32)[frame]) for frame in (3, 3, 0))
    assert (again.computed, other.computed) == (0, 1)
    assert again[0]["score"] == first[0]["score"] > other[0]["score"]


def test_a_module_of_the_users_counts_even_if_it_is_imported_late(tmp_path, monkeypatch):
    def operator(frames):
        import helper_of_mine

        return helper_of_mine.SCALE * frames

    monkeypatch.syspath_prepend(tmp_path)
    prints = []
    for scale in (1, 1, 2):
        (tmp_path / "helper_of_mine.py").write_text(f"SCALE = {scale}")
        prints.append(fingerprint(operator))
    assert None is not prints[0] == prints[1] != prints[2]


def test_arguments_count_and_what_cannot_be_pickled_has_no_digest():
    median, high = (fingerprint(functools.partial(np.quantile, q=q)) for q in (0.5, 0.9))
    assert median
    assert median != high
    numbers = (number for number in range(9))
    assert fingerprint(lambda frames: next(numbers) * frames) is None


def decorated(function):
    return functools.wraps(function)(lambda *arguments: function(*arguments))


class Scaled:
    def __init__(self, function, scale):
        functools.update_wrapper(self, function)
        self.scale = scale

    def __call__(self, frames):
        return self.scale * self.__wrapped__(frames)

    @decorated
    def pool(self, frames):
        return self.scale * frames.max(axis=0)


def with_attribute(level):
    def operator(frames):
        return np.quantile(frames, operator.level, axis=0)

    operator.level = level
    return operator


@pytest.mark.parametrize(
    "make",
    [
        lambda level: functools.wraps(np.quantile)(functools.partial(np.quantile, q=level)),
        lambda level: Scaled(np.median, level),
        lambda level: Scaled(np.median, level).pool,
        with_attribute,
        lambda level: type("Rule", (), {"__call__": functools.partial(np.quantile, q=level)})(),
        lambda level: (lambda x, a, b: a * x + b) if level < 0.9 else (lambda x, b, a: b * x + a),
    ],
    ids=["named partial", "decorator", "decorated method", "attribute", "__call__", "keywords"],
)
def test_no_wrapper_hides_a_change(make):
    assert None is not fingerprint(make(0.5)) == fingerprint(make(0.5)) != fingerprint(make(0.9))


def test_a_package_that_is_installed_again_under_its_version_is_other_code(tmp_path, monkeypatch):
    (file := tmp_path / "site-packages" / "mine.py").parent.mkdir()
    file.touch()
    monkeypatch.setitem(sys.modules, "mine", package := ModuleType("mine"))
    vars(package).update(__file__=str(file), __version__="0.1")
    before = fingerprint(package)
    os.utime(file, (0, 0))
    assert None is not before != fingerprint(package)


def test_a_late_import_that_cannot_be_followed_has_no_digest():
    def operator(frames):
        from .sweeps import SCORERS

        return len(SCORERS) * frames

    assert fingerprint(operator) is None


NOTEBOOK = """
import threading
import numpy as np
import torch
from asdpool.extract import register_encoder
lock, model = threading.Lock(), torch.nn.Linear(2, 2)

class Net(torch.nn.Module):
    @staticmethod
    def squash(frames, kind="tanh"):
        return frames.tanh() if kind in {"tanh", "soft"} else frames

    @torch.no_grad()
    def forward(self, waves):
        with lock:
            return self.squash(model(waves) * np.pi)

def maker(size):
    return lambda options: Net(size)

register_encoder("net", maker(4), sample_rate=16_000, hop=160)
"""


@pytest.mark.parametrize("edit", [("maker(4)", "maker(5)"), (".tanh()", ".sin()"), ("pi", "e")])
def test_a_notebooks_closures_and_wrapped_methods_count_but_not_its_libraries(edit, monkeypatch):
    import torch

    def digest(text):
        exec(text, {"__name__": "__main__"})
        return ENCODERS["net"].code.code.digest

    monkeypatch.setattr(ENCODERS, "added", {})
    before = digest(NOTEBOOK)
    monkeypatch.setattr(torch, "__version__", "99")
    assert before == digest(NOTEBOOK) != digest(NOTEBOOK.replace(*edit))
