import json

import numpy as np
import pytest

import asdpool
from asdpool.extract import import_arrays
from asdpool.pipeline.recipes import Pooler
from asdpool.pipeline.vectors import pool_sources
from asdpool.pool import pool_frames
from asdpool.score import KnnScorer
from tests.support import cli, dcase_names, frames_for, ok, read_csv, scores_in

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NAMES = dcase_names("fan") + dcase_names("valve")


def cache_of(path, arrays, **options):
    import_arrays(arrays, path, **options)
    return path


@pytest.fixture
def cache(tmp_path):
    return cache_of(tmp_path / "cache", frames_for(NAMES))


def test_each_section_is_scored_against_its_own_references(cache, tmp_path):
    ok("score", cache, "--out", tmp_path / "out", "--pool", "gwrp:r=0.7", "--alpha", "0.5")
    arrays, expected = frames_for(NAMES), {}
    for names in (NAMES[:24], NAMES[24:]):
        vectors = pool_frames([arrays[name].reshape(9, -1) for name in names], "gwrp:r=0.7")
        scores = KnnScorer(alpha=0.5).fit(vectors[:12]).anomaly_score(vectors[12:])
        expected |= zip(names[12:], scores, strict=True)
    assert scores_in(tmp_path / "out") == pytest.approx(expected, abs=1e-6)


def test_the_outputs_agree_with_evaluate(cache, tmp_path):
    out = tmp_path / "out"
    ok("score", cache, "--out", out)
    metrics = json.loads((out / "metrics.json").read_text())
    evaluated = json.loads(ok("evaluate", out / "submission", "--json").out)
    assert evaluated["official_score"] == metrics["official_score"] > 0.5
    assert evaluated["parts"] == metrics["parts"]
    assert metrics["settings"]["pool"] == "rdp-gem:gamma=9,p=3"
    columns = ["path", "machine", "section", "domain", "label", "score"]
    assert list(read_csv(out / "scores.csv")[0])[:6] == columns


def test_scores_and_decisions_do_not_depend_on_other_test_clips(cache, tmp_path):
    fewer = cache_of(tmp_path / "fewer", frames_for(NAMES[:14]))
    rows = asdpool.score_cache(fewer, preset="robust").rows()
    assert len(rows) == 2
    assert all(row in asdpool.score_cache(cache, preset="robust").rows() for row in rows)


def test_unlabelled_clips_get_a_submission_and_truth_adds_the_labels(tmp_path):
    names = dcase_names("grinder")
    hidden = {f"grinder/test/section_00_{n:04d}.wav": name for n, name in enumerate(names[12:])}
    arrays = frames_for(names)
    labelled = asdpool.score_cache(cache_of(tmp_path / "labelled", arrays))
    arrays = {name: arrays[hidden.get(name, name)] for name in [*names[:12], *hidden]}
    cache, out = cache_of(tmp_path / "cache", arrays), tmp_path / "out"
    assert "--truth" in ok("score", cache, "--out", out).noted("labels")
    assert json.loads((out / "metrics.json").read_text())["official_score"] is None
    assert len(list((out / "submission").iterdir())) == 2
    for kind, word in (("data", "anomaly"), ("domain", "target")):
        file = tmp_path / f"truth/ground_truth_{kind}/ground_truth_grinder_section_00_test.csv"
        file.parent.mkdir(parents=True)
        file.write_text("".join(f"{a[13:]},{int(word in b)}\n" for a, b in hidden.items()))
    results = asdpool.score_cache(cache, truth=f"2023={tmp_path / 'truth'}")
    assert results.official_score == labelled.official_score


def test_without_a_train_split_no_normal_clip_is_its_own_reference(tmp_path):
    names = [f"{kind}/{n:02d}.wav" for kind in ("normal", "abnormal") for n in range(15)]
    arrays = frames_for(names, strength=4)
    arrays["normal/copy.wav"] = arrays["normal/00.wav"]
    results = asdpool.score_cache(cache_of(tmp_path / "cache", arrays), pool="max", alpha=0)
    assert (results.notes[0].kind, results.sections[0].folds) == ("data", 10)
    scores = {row["path"]: row["score"] for row in results.rows()}
    assert len(scores) == 31
    assert scores["normal/copy.wav"] == scores["normal/00.wav"]
    assert min(scores.values()) > -2
    assert results.official_score == 1


def test_eat_keeps_its_preprocessing_under_another_pooling(tmp_path):
    arrays = frames_for(NAMES)
    raw = cache_of(tmp_path / "raw", arrays, encoder="eat-base")
    for name, frames in arrays.items():
        arrays[name] = np.where(frames > 0.5, np.tanh(frames), np.maximum(frames, 0.1))
    scores = [
        [row["score"] for row in asdpool.score_cache(cache, pool="mean", alpha=0).rows()]
        for cache in (raw, cache_of(tmp_path / "prepared", arrays))
    ]
    np.testing.assert_allclose(*scores, atol=1e-4)


def test_fused_caches_catch_what_either_hears(tmp_path):
    def deaf_to(machine):
        arrays = frames_for(NAMES, machine, strength=5)
        return arrays | frames_for([name for name in NAMES if machine in name], strength=0)

    caches = [cache_of(tmp_path / name, deaf_to(name), encoder=name) for name in ("fan", "valve")]
    alone = [asdpool.score_cache(one, pool="max", alpha=0).official_score for one in caches]
    assert max(alone) < asdpool.score_cache(caches, pool="max", alpha=0).official_score == 1
    other = cache_of(tmp_path / "other", frames_for(NAMES[1:]))
    assert "do not match" in cli("score", caches[0], other, "--out", tmp_path / "out").error


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        (dict.fromkeys(NAMES, np.ones((3, 4))), "fan 00: scoring needs at least two distinct"),
        (frames_for(NAMES[:12]), "no test clips"),
        (frames_for(NAMES[12:]), "fan 00 has test clips but no usable train clips"),
        (frames_for(["normal/a.wav", "normal/b.wav", "abnormal/a.wav"]), "needs 3"),
    ],
)
def test_sections_that_cannot_be_scored(tmp_path, arrays, cause):
    cache = cache_of(tmp_path / "cache", arrays)
    assert cause in cli("score", cache, "--out", tmp_path / "out").error


def test_pool_writes_paths_and_an_array_for_each_spec(cache, tmp_path):
    out = tmp_path / "vectors.npz"
    for _ in range(2):
        ok("pool", cache, "--pool", "max", "--pool", "rdp:gamma=0..2", "--out", out)
    with np.load(out) as stored:
        assert list(stored) == ["paths", "max", "rdp:gamma=0", "rdp:gamma=1", "rdp:gamma=2"]
        expected = [frames.max(0) for frames in frames_for(stored["paths"].tolist()).values()]
        np.testing.assert_array_equal(stored["max"], expected)
    np.savez(out, mine=1)
    assert "not a file of pooled vectors" in cli("pool", cache, "--pool", "max", "--out", out).error


def test_several_preprocessings_fetch_each_clip_once(monkeypatch):
    from asdpool.pool import parse_pooling, parse_preprocessing

    fetched = []

    class Counting(list):
        def __getitem__(self, index):
            fetched.append(index)
            return super().__getitem__(index)

    clips = list(frames_for(NAMES).values())
    variants = ["none", "clamp+tanh"]
    members = [Pooler(0, parse_pooling("gem:p=2"), parse_preprocessing(v), False) for v in variants]
    monkeypatch.setattr("asdpool.pipeline.vectors.BLOCK_BYTES", 2000)
    vectors = pool_sources([Counting(clips)], members, NAMES)
    assert fetched == list(range(len(clips)))
    for member, variant in zip(members, variants, strict=True):
        expected = pool_frames(clips, "gem:p=2", preprocessing=variant)
        np.testing.assert_array_equal(vectors[member], expected)
