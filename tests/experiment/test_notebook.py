import base64
import re

import numpy as np
import pytest
from sklearn.decomposition import PCA

import asdpool
from asdpool.common.clips import Entry
from asdpool.experiment.page import map_section
from asdpool.extract import import_arrays
from asdpool.pipeline.sections import Section
from asdpool.score import KnnScorer
from tests.support import dcase_names, frames_for, ok

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


@pytest.fixture
def cache(tmp_path):
    import_arrays(frames_for(dcase_names(), strength=0.5), tmp_path / "cache")
    return tmp_path / "cache"


def section_of(train, tests):
    entries = [Entry(path="", domain="target" if n < 2 else "source") for n in range(train)]
    entries += [Entry(path="", label="normal")] * tests
    return Section("fan", "", (), tuple(entries), train)


def test_pooled_vectors_and_plain_metrics_give_the_official_score(cache):
    pooled = asdpool.pool_cache(cache, "max")
    assert list(pooled) == ["paths", "max"]
    train, vectors = pooled.splits == "train", pooled["max"]
    scores = KnnScorer().fit(vectors[train]).anomaly_score(vectors[~train])
    metrics = asdpool.official_metrics(
        pooled.labels[~train], scores, domains=pooled.domains[~train]
    )
    assert metrics.official_score == asdpool.score_cache(cache, pool="max").official_score


def test_the_file_has_labels_on_request(cache, tmp_path):
    assert (
        "1 settings"
        in ok("pool", cache, "--pool", "max", "--out", tmp_path / "a.npz", "--labels").out
    )
    with np.load(tmp_path / "a.npz") as file:
        assert list(file["labels"] == "anomaly") == ["anomaly" in path for path in file["paths"]]
        assert (set(file["machines"]), set(file["sections"])) == ({"fan"}, {"00"})
    ok("pool", cache, "--pool", "max", "--out", tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as file:
        assert list(file) == ["paths", "max"]


@pytest.mark.parametrize("scale", [1e-20, 1, 1e30])
def test_the_map_shows_the_principal_components(scale):
    vectors = np.random.default_rng(0).normal(5, [9, 4, *[1] * 28], (60, 30))
    chart = map_section(section_of(40, 20), (scale * vectors).astype(np.float32))
    pca = PCA(2)
    points = np.hstack([(series.x, series.y) for series in chart.series])
    for ours, theirs in zip(points / scale, pca.fit_transform(vectors).T, strict=True):
        assert np.sort(abs(ours)) == pytest.approx(np.sort(abs(theirs)), abs=1e-3)
    assert f": {pca.explained_variance_ratio_.sum():.0%} of" in chart.title


def test_a_large_section_is_thinned_but_keeps_its_target_references():
    chart = map_section(section_of(1000, 300), np.zeros((1300, 1, 1), np.float32))
    counts = {series.name: len(series.x) for series in chart.series}
    assert [counts[kind] for kind in ("reference, target", "reference", "normal")] == [2, 150, 50]
    assert not any(series.x.any() or series.y.any() for series in chart.series)


def test_the_report_has_a_dot_for_each_clip_on_any_thread_count(cache, tmp_path):
    pages = []
    for threads in (1, 2):
        ok("score", cache, "--out", tmp_path / "out", "--threads", threads)
        pages.append((tmp_path / "out/report.html").read_text(encoding="utf-8"))
    assert pages[0] == pages[1]
    [chart] = re.findall(r'base64,([^"]*)" alt="A map of each section"', pages[0])
    svg = base64.b64decode(chart).decode()
    assert svg.count("h0") == 24 + svg.count('text-anchor="start"')  # with the legend's
