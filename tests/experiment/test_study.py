import gc
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import asdpool
from asdpool import AsdpoolError, Study, score_cache
from asdpool.extract import extract_frames, import_arrays
from asdpool.pipeline import memory, open_section
from asdpool.pool import register_operator
from asdpool.pool.operators import OPERATORS
from asdpool.score.neighbours import space
from asdpool.storage.frames import FrameReader
from tests.layered import Stack
from tests.support import dcase_names, frames_for, write_sounds

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

DEV = dcase_names("fan", "00") + dcase_names("pump", "00")
EVAL = dcase_names("fan", "03")
SHAPE = (9, 2, 40)
TRIALS = [
    {"pool": "rdp-gem:gamma=7.3,p=2"},
    {"pool": "rdp-gem:gamma=7.3,p=2", "k": 3, "alpha": 0.5},
    {"pool": "rdp-gem:gamma=7.3,p=2", "k": 2, "false_alarm_rate": 0.2},
    {"pool": "rdp-gem:gamma=7.3,p=2", "metric": "cosine", "alpha": 0},
    {"pool": "rdp:gamma=2", "preprocessing": "clamp+tanh", "band_weights": True},
    {"pool": "rdp:gamma=2"},
    {"preset": "robust"},
    {"pool": "max", "references": 6, "seed": 1},
    {"pool": "max", "references": 6, "seed": 2},
    {"pool": "max", "transform": "standardise", "scorer": "lof"},
    {"pool": "max", "backend": "faiss-approx"},
]


def make(path, names=DEV, seed="", **options):
    import_arrays(frames_for(names, seed, SHAPE), path, **options)
    return path


@pytest.fixture
def cache(tmp_path):
    return make(tmp_path / "frames.zarr")


@pytest.fixture
def layered(tmp_path, monkeypatch):
    monkeypatch.setattr("asdpool.extract.jobs.load_encoder", Stack)
    extract_frames(write_sounds(tmp_path / "data", seconds=0.1), tmp_path / "all", layer="all")
    return tmp_path / "all"


def content(results):
    return results.rows(), results.to_json()


def expected(cache, **settings):
    return content(score_cache(cache, **{"false_alarm_rate": None} | settings))


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(a) or function(*a, **k))
    return calls


@pytest.mark.parametrize("limit", [None, "1MB"])
def test_a_trial_equals_score_cache_in_any_order_and_on_any_threads(cache, limit):
    with asdpool.use_threads(1):
        wanted = [expected(cache, **trial) for trial in TRIALS]
    with Study(cache, memory=limit) as study:
        assert [content(study.score(**trial)) for trial in TRIALS[::-1]] == wanted[::-1]
        with ThreadPoolExecutor(3) as threads:
            assert list(threads.map(lambda trial: content(study.score(**trial)), TRIALS)) == wanted


def test_folds_uneven_clips_float16_and_fused_caches(tmp_path):
    names = [f"{kind}/{n}.wav" for kind in ("normal", "abnormal") for n in range(6)]
    caches = [tmp_path / "a", tmp_path / "b.h5"]
    for path, dtype in zip(caches, ("float16", "float32"), strict=True):
        arrays = frames_for(names, dtype)
        arrays = {name: arrays[name][: 4 + n % 3] for n, name in enumerate(names)}
        import_arrays(arrays, path, encoder=dtype, dtype=dtype)
    with Study(caches) as study:
        for trial in TRIALS[:3]:
            assert content(study.score(**trial)) == expected(caches, **trial)


def test_frames_are_read_once_and_alpha_or_k_repeat_no_pooling_or_product(cache, monkeypatch):
    with Study(cache) as study:
        study.score(pool="rdp:gamma=3")
        reads = counted(monkeypatch, FrameReader, "read")
        pooled = counted(monkeypatch, open_section, "pool_sources")
        products = counted(monkeypatch, space, "multiply")
        study.score(pool="rdp:gamma=3", alpha=0.3, k=2)
        assert (products, [due for _, due, *_ in pooled if due]) == ([], [])
        study.score(pool="rdp:gamma=4")
        assert (len(products), reads) == (4, [])
    score_cache(cache)
    assert len(reads) >= len(DEV)


def test_evaluation_parts_are_scored_only_when_asked_for(tmp_path):
    both = make(tmp_path / "both", dcase_names() + EVAL, edition=2022)
    with Study(both) as study:
        development, evaluation = study.score(pool="max"), study.score(pool="max", part="eval")
        with pytest.raises(AsdpoolError, match="no part 'test'"):
            study.score(part="test")
    parts = score_cache(both, pool="max").metrics.parts
    assert development.official_score == parts["dev"].official_score
    assert evaluation.official_score == parts["eval"].official_score
    assert {(row["part"], row["decision"]) for row in development.rows()} == {("dev", None)}
    only = make(tmp_path / "eval", EVAL, edition=2022)
    with Study(only) as study, pytest.raises(AsdpoolError, match="one of eval"):
        study.score()


def test_a_trial_chooses_among_the_layers_that_the_cache_had_when_it_was_opened(layered):
    wanted = [expected(layered, layer=layer, pool="max") for layer in (1, 2, [1, 2])]
    with Study(layered) as study:
        assert [content(study.score(layer=n, pool="max")) for n in (1, 2, [1, 2])] == wanted
        with pytest.raises(AsdpoolError, match="--layer"):
            study.score()
    with Study(layered) as study:
        study.score(layer=1)
        truncate(layered)
        with pytest.raises(AsdpoolError):
            study.score(layer=2)


def truncate(cache):
    for file in cache.rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[:100])


def overwrite(cache):
    largest = max((f for f in cache.rglob("*") if f.is_file()), key=lambda f: f.stat().st_size)
    with largest.open("r+b") as file:
        file.seek(largest.stat().st_size // 2)
        file.write(bytes(64))


def update(cache):
    import_arrays(frames_for(DEV[::2], "new", SHAPE) | frames_for(DEV[1::2], "", SHAPE), cache)


def replace(cache):
    shutil.rmtree(cache)
    make(cache, seed="other")


@pytest.mark.parametrize("change", [truncate, overwrite, shutil.rmtree, replace, update])
@pytest.mark.parametrize(("limit", "warm"), [(None, True), (None, False), ("1MB", True)])
def test_a_cache_that_changes_gives_the_old_frames_or_an_error(cache, change, limit, warm):
    wanted = expected(cache, pool="rdp:gamma=2")
    with Study(cache, memory=limit) as study:
        if warm:
            study.score(pool="rdp:gamma=1")
        change(cache)
        outcomes = []
        for _ in range(2):  # nothing half read is kept
            try:
                outcomes.append(content(study.score(pool="rdp:gamma=2")))
            except AsdpoolError:
                outcomes.append(None)
    assert outcomes == [wanted] * 2 or (outcomes == [None] * 2 and (limit or not warm))


def test_a_users_operator_is_run_again_since_it_may_have_changed(cache, monkeypatch):
    monkeypatch.setattr(OPERATORS, "added", {})
    with Study(cache) as study:
        for function in (lambda frames: frames[0], lambda frames: frames[3]):
            register_operator("mine", function)
            assert content(study.score(pool="mine")) == expected(cache, pool="mine")


def test_a_closed_study_frees_its_memory_and_refuses_trials(cache):
    with Study(cache) as study:
        study.score()
        with pytest.raises(AsdpoolError, match="truth"):
            study.score(truth="labels")
        frames = weakref.ref(study._data.sections(None, lambda _: (), None)[0][0]._frames[0].base)
    gc.collect()
    assert frames() is None
    with pytest.raises(AsdpoolError, match="closed"):
        study.score()


def test_memory_keeps_frames_and_the_latest_values_within_its_room():
    room = memory.Memory(10_000, 6000)
    assert [room.admit_frames(4000), room.admit_frames(4000)] == [True, False]
    for key in "abc":
        block = np.zeros(2500, np.uint8)
        room.keep(room, key, {"views": [block[:10], block[10:]]})
    assert [room.take(room, key) is not None for key in "abc"] == [False, True, True]
    for key in range(memory.KEPT_POOLINGS + 1):
        room.keep(room, key, key)
    assert [room.take(room, key) for key in (0, 1)] == [None, 1]
