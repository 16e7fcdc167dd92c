import json
import statistics

import numpy as np
import pytest
from scipy import stats
from sklearn.metrics import roc_auc_score

import asdpool
from asdpool.extract import import_arrays
from asdpool.pipeline import open_section
from asdpool.pipeline.settings import FIELDS
from asdpool.pool import pool_frames
from asdpool.storage import Cache, open_cache
from tests.score.plain import Plain
from tests.support import cli, dcase_names, frames_for, ok, read_csv

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

DEV, EVAL = dcase_names("fan", "00", tests=5), dcase_names("fan", "03", tests=5)
SMALL = ["mean", "max", "rdp:gamma=0..8:4"]


def cache_of(path, names=DEV, *, encoder="a", edition=2022, arrays=None):
    arrays = arrays or frames_for(names, f"{encoder}{edition}", strength=0.8)
    import_arrays(arrays, path, encoder=encoder, edition=edition)
    return path


@pytest.fixture
def cache(tmp_path):
    return cache_of(tmp_path / "cache", DEV + EVAL)


def assert_equals_score(cache, rows):
    for row in rows:
        fields = {name: row["pooling" if name == "pool" else name] for name in FIELDS}
        results = asdpool.score_cache(cache, false_alarm_rate=None, **fields)
        [section] = [one for one in results.metrics.sections if one.section == row["section"]]
        assert row["score"] == section.score


def test_every_figure_of_the_default_grid_equals_the_plain_formulas(tmp_path):
    rows = asdpool.sweep(cache := cache_of(tmp_path / "cache"))
    assert len({row["pooling"] for row in rows}) == len(rows) == 75
    assert rows.computed == 71  # equivalent settings keep their rows, but are scored once
    with open_cache(cache) as opened:
        clips, frames = opened.clips, [opened.frames(n) for n in range(len(opened))]
    train = np.array([clip.split == "train" for clip in clips])
    faulty = np.array([clip.label == "anomaly" for clip in clips])[~train]
    domains = np.array([clip.domain for clip in clips])[~train]
    for row in rows:
        vectors = pool_frames(frames, row["pooling"])
        plain, alpha = Plain(vectors[train]), row["fitted_alpha"]
        assert plain.own(alpha).var() <= plain.least_variance() + 1e-10
        scores = plain.score(vectors[~train], alpha)
        terms = [roc_auc_score(faulty, scores, max_fpr=0.1)]
        for domain in ("source", "target"):
            counted = faulty | (domains == domain)
            terms.append(roc_auc_score(faulty[counted], scores[counted]))
        assert row["score"] == pytest.approx(statistics.harmonic_mean(terms), abs=1e-12)
    assert_equals_score(cache, rows[::7])


@pytest.mark.parametrize("crossed", [False, True])
def test_every_figure_on_the_other_axes_equals_scores(tmp_path, crossed):
    names = [f"{kind}/{n}.wav" for kind in ("normal", "abnormal") for n in range(5)]
    cache = cache_of(tmp_path / "cache", names if crossed else DEV, edition=None)
    rows = asdpool.sweep(
        cache,
        pool=["rdp:gamma=5", "mean+max"],
        alpha=["varmin", 0.5],
        k="1..2",
        metric="euclidean,cosine",
        bands="concat,mean,each",
        preprocessing=["none", "zero+tanh"],
        band_weights=[False, True],
    )
    assert len(rows) == 192
    assert_equals_score(cache, rows[::7])


def test_little_memory_means_more_passes_and_the_same_figures(cache, monkeypatch):
    passes, pool = [], open_section.pool_sources
    monkeypatch.setattr(open_section, "pool_sources", lambda *a: passes.append(1) or pool(*a))
    rows = asdpool.sweep(cache, pool=SMALL)
    assert len(passes) == 2
    with pytest.warns(asdpool.AsdpoolWarning, match="--memory"):
        assert asdpool.sweep(cache, pool=SMALL, memory="1MB") == rows
    assert len(passes) == 2 + 2 * 4


def test_only_what_is_new_is_computed(cache, tmp_path, monkeypatch):
    out = tmp_path / "out"
    monkeypatch.setattr("asdpool.search.results.SweepResults.files", lambda self: {})
    first = asdpool.sweep(cache, out=out, pool=SMALL)
    again = asdpool.sweep(cache, out=out, pool=SMALL)
    assert (first.computed, again.computed, again) == (8, 0, first)
    assert asdpool.sweep(cache, out=out, pool=[*SMALL, "gem:p=2"]).computed == 2
    assert asdpool.sweep(cache, out=out, pool=SMALL, alpha=0).computed == 8
    for file in out.rglob("*.npz"):
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 1
        file.write_bytes(content)
    assert asdpool.sweep(cache, out=out, pool=SMALL) == first
    arrays = frames_for(DEV + EVAL, "a2022", strength=0.8)
    cache_of(cache, arrays=arrays | {DEV[-1]: arrays[DEV[0]]})
    changed = asdpool.sweep(cache, out=out, pool=SMALL)
    assert (changed.computed, changed) == (4, asdpool.sweep(cache, pool=SMALL))


def test_evaluation_labels_cannot_affect_the_selection(tmp_path):
    hidden = {f"fan/test/section_03_{n:04d}.wav": name for n, name in enumerate(EVAL[12:])}
    caches = []
    for encoder in "ab":
        arrays = frames_for(DEV + EVAL, encoder, strength=0.8)
        arrays = {name: arrays[hidden.get(name, name)] for name in [*DEV, *EVAL[:12], *hidden]}
        caches.append(cache_of(tmp_path / encoder, encoder=encoder, arrays=arrays))
    chosen, figures = [], set()
    for seed in range(4):
        labels = np.random.default_rng(seed).permutation(20) % 2
        for kind, values in (("data", labels), ("domain", np.arange(20) // 10)):
            file = tmp_path / f"truth/ground_truth_{kind}/ground_truth_fan_section_03_test.csv"
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text("".join(f"{n[9:]},{v}\n" for n, v in zip(hidden, values, strict=True)))
        best = asdpool.sweep(caches, truth=tmp_path / "truth").best
        assert (best["selected_on"], best["selected_on_same_data"]) == ("dev", False)
        chosen.append([one["settings"] for one in (best, *best["encoders"].values())])
        figures.add(best["evaluation_score"])
    unlabelled = asdpool.sweep(caches).best
    assert unlabelled["selected_on_same_data"]
    assert (
        chosen == [[one["settings"] for one in (unlabelled, *unlabelled["encoders"].values())]] * 4
    )
    assert len(figures) == 4


def test_best_json_gives_each_encoder_its_own_choice(tmp_path):
    caches = [cache_of(tmp_path / name, encoder=name) for name in ("a", "eat-base")]
    out = tmp_path / "out"
    assert "selected on the same data" in ok("sweep", *caches, "--out", out, "--fuse").out
    best = json.loads((out / "best.json").read_text())
    for name, own in (("a", caches[:1]), ("eat-base", caches[1:]), ("a + eat-base", caches)):
        results = asdpool.score_cache(own, preset=out / "best.json")
        assert results.official_score == best["encoders"][name]["selection_score"]
    other = cache_of(tmp_path / "c", encoder="eat-large")
    with pytest.warns(asdpool.AsdpoolWarning, match="eat-large") as caught:
        [settings] = asdpool.score_cache(other, preset=out / "best.json").settings
    assert caught[0].message.kind == "settings"
    assert (settings.spec, str(settings.preprocessing)) == (best["settings"]["pool"], "clamp+tanh")


def test_the_tables_follow_from_the_results(tmp_path):
    years = (2022, 2023, 2024)
    evaluation = {2022: EVAL, 2023: dcase_names("grinder"), 2024: dcase_names("Scanner")}
    caches = [
        cache_of(tmp_path / f"{name}{year}", DEV + evaluation[year], encoder=name, edition=year)
        for name in ("beats", "eat-large")
        for year in years
    ]
    out = tmp_path / "out"
    rows = asdpool.sweep(caches, out=out, pool=SMALL)

    def figures(encoder, pooling, parts=("dev", "eval")):
        chosen = [r for r in rows if (r["encoder"], r["pooling"]) == (encoder, pooling)]
        return np.array([100 * row["score"] for row in chosen if row["part"] in parts])

    for row in read_csv(out / "tables/table2.csv"):
        own, mean = figures(row["encoder"], row["setting"]), figures(row["encoder"], "mean")
        assert float(row["average"]) == pytest.approx(own.mean())
        held_out = figures(row["encoder"], row["setting"], ["eval"])
        assert float(row["evaluation"]) == pytest.approx(held_out.mean())
        if row["setting"] != "mean":
            assert float(row["change"]) == pytest.approx((own - mean).mean())
            interval = [float(row["change low"]), float(row["change high"])]
            assert interval == pytest.approx(stats.ttest_rel(own, mean).confidence_interval())
            assert (row["change unit"], row["change units"]) == ("data set parts", "6")
            assert row["change held out low"] == row["change evaluation low"]
        assert (row["held out"], row["held out by"]) == (row["evaluation"], "evaluation parts")
    specs = [f"rdp:gamma={gamma}" for gamma in (0, 4, 8)]
    rdp = read_csv(out / "tables/table3.csv")[2]
    assert rdp["beats"] == max(specs, key=lambda spec: figures("beats", spec, ["dev"]).mean())
    assert rdp["all"] == max(
        specs, key=lambda spec: sum(figures(e, spec, ["dev"]).sum() for e in ("beats", "eat-large"))
    )
    for row in read_csv(out / "figure1.csv"):
        own = figures(row["encoder"], f"rdp:gamma={float(row['value']):g}", [row["part"]])
        ratios = own / figures(row["encoder"], "mean", [row["part"]])
        assert float(row["ratio"]) == pytest.approx(ratios.prod() ** (1 / 3))
    ablation = [row for row in read_csv(out / "tables/table1.csv") if row["encoder"] == "eat-large"]
    assert [row["pre-processing"] for row in ablation] == [
        "none",
        "tanh",
        "clamp",
        "clamp+tanh",
    ] * 2
    for row in read_csv(out / "tables/table5.csv"):
        assert float(row["mean"]) == pytest.approx(
            2 / (1 / float(row["dev."]) + 1 / float(row["eval."]))
        )
        assert "paper dev." not in row
    assert (
        "held out over 44 clips; average over 6 data set parts" in (out / "report.html").read_text()
    )
    for row in read_csv(out / "tables/table6.csv"):
        assert row["setting"] == rows.best["encoders"][row["encoder"]]["settings"]["pool"]
        year = years.index(int(row["data set"][5:]))
        held_out = figures(row["encoder"], row["setting"], ["eval"])
        assert float(row["eval."]) == pytest.approx(held_out[year])
    assert len(list((out / "tables").iterdir())) == 3 * 9


def test_published_values_appear_beside_a_whole_part(tmp_path):
    machines = ["ToyCar", "ToyTrain", "bearing", "fan", "gearbox", "slider", "valve"]
    names = [name for one in machines for name in dcase_names(one, train=1000, tests=50)]
    frames = np.random.default_rng(0).random((len(names), 1, 2), np.float32)
    arrays = dict(zip(names, frames, strict=True))
    cache = cache_of(tmp_path / "cache", encoder="beats", edition=2023, arrays=arrays)
    asdpool.sweep(cache, out=tmp_path / "out", pool="max", alpha=0)
    [row] = read_csv(tmp_path / "out/tables/table5.csv")
    assert float(row["paper dev."]) == pytest.approx(65.7)
    assert (
        "held out over 7 sections; average over 7 sections"
        in (tmp_path / "out/tables/table2.md").read_text()
    )


def test_a_section_with_one_class_is_named(tmp_path):
    normal = [name for name in dcase_names("valve") if "anomaly" not in name]
    rows = asdpool.sweep(cache_of(tmp_path / "mixed", DEV + normal), pool="max")
    assert [row["score"] is None for row in rows] == [False, True]
    assert (rows.notes[0].kind, "valve 00" in rows.notes[0]) == ("labels", True)
    only = cache_of(tmp_path / "only", normal)
    assert (
        "valve 00: no test clip is anomalous" in cli("sweep", only, "--out", tmp_path / "o").error
    )


def test_an_impossible_setting_has_no_figure_and_is_never_chosen(cache, tmp_path):
    rows = asdpool.sweep(cache, out=tmp_path / "out", pool=SMALL, k=[50, 1])
    assert {(row["k"], row["score"] is None) for row in rows} == {(50, True), (1, False)}
    assert rows.best["settings"]["k"] == 1
    assert "k = 50 is too large" in cli("sweep", cache, "--out", tmp_path / "o", "--k", 50).error


@pytest.mark.parametrize(
    ("other", "cause"),
    [
        ({"names": DEV[1:], "encoder": "b"}, "only one of them has fan/train"),
        ({"names": DEV + dcase_names("valve"), "encoder": "b"}, "valve 00 of DCASE2022, which a"),
        ({"encoder": "b", "edition": None}, "only one records an edition"),
        ({}, "give only one"),
    ],
)
def test_caches_that_do_not_match(tmp_path, other, cause):
    caches = cache_of(tmp_path / "first"), cache_of(tmp_path / "second", **other)
    assert cause in cli("sweep", *caches, "--out", tmp_path / "out").error


def test_a_part_in_float16_belongs_to_the_same_encoder(tmp_path):
    dev = cache_of(tmp_path / "dev")
    for name, names in (("eval", EVAL), ("again", DEV)):
        import_arrays(
            frames_for(names), tmp_path / name, encoder="a", edition=2022, dtype="float16"
        )
    best = asdpool.sweep([dev, tmp_path / "eval"], pool=SMALL).best
    assert (list(best["encoders"]), best["selected_on_same_data"]) == (["a"], False)
    best = asdpool.sweep([dev, tmp_path / "again"], pool=SMALL).best
    assert list(best["encoders"]) == ["a (dtype float32)", "a (dtype float16)"]


def test_a_dominant_reference_is_named_for_the_best_setting(tmp_path):
    arrays = frames_for(DEV)
    cache = cache_of(tmp_path / "cache", arrays=arrays | {DEV[3]: arrays[DEV[3]] - 50})
    for preset, kind in (("paper", "dominant"), ("auto", "isolated")):
        notes = asdpool.sweep(cache, preset=preset, pool="mean", alpha=1.2).notes
        assert (notes[0].kind, DEV[3] in notes[0]) == (kind, True)


def test_frames_that_fit_are_read_once_for_all_passes_and_sections(cache, monkeypatch):
    rows, read = asdpool.sweep(cache, pool=SMALL), []
    monkeypatch.setattr("asdpool.search.passes._SMALL_PASS_BYTES", 0)
    monkeypatch.setattr("asdpool.search.passes._SETTINGS_A_PASS", 1)
    view = Cache.view
    monkeypatch.setattr(Cache, "view", lambda self, at: read.append(at) or view(self, at))
    with asdpool.use_threads(3):
        assert asdpool.sweep(cache, pool=SMALL) == rows
    assert sorted(at for positions in read for at in positions) == list(range(len(DEV + EVAL)))
