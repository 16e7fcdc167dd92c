"""What selects and what reports, the baseline, and the two tables that a report leads with."""

import json
import re
import statistics

import numpy as np
import pytest

import asdpool
from asdpool.common.clips import Entry
from asdpool.common.errors import Note
from asdpool.evaluation import Rule
from asdpool.evaluation.intervals import contrasts, paired_difference
from asdpool.evaluation.jackknife import ClipRanking
from asdpool.evaluation.rules import Classes
from asdpool.extract import import_arrays
from asdpool.search.plan import said_once
from tests.support import cli, dcase_names, frames_for, ok, read_csv

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

POOLS = ["mean", "max", "rdp:gamma=4"]


def plain_names(machine, tests=12):
    kinds = ["train", "test/normal", "test/abnormal"]
    return [f"{machine}/{kind}/{n}" for kind in kinds for n in range(tests)]


def imported(path, names, **options):
    import_arrays(frames_for(names, path.name, strength=0.5), path, **options)
    return path


@pytest.fixture(scope="module")
def plant(tmp_path_factory):
    names = [name for machine in ("fan", "pump", "valve") for name in plain_names(machine)]
    return imported(tmp_path_factory.mktemp("plant") / "plant.zarr", names)


def mean_score(rows, **where):
    return statistics.mean(r["score"] for r in rows if all(r[k] == v for k, v in where.items()))


def records(table):
    return [dict(zip(table.columns, row, strict=True)) for row in table.rows]


@pytest.mark.parametrize("names", [["fan"], ["PUMP", "valve"]])
def test_the_named_machines_choose_and_the_others_are_held_out(plant, names):
    rows = asdpool.sweep(plant, pool=POOLS, select_on=names)
    assert {row["machine"] for row in rows if row["selects"]} == set(map(str.lower, names))
    best = max(POOLS, key=lambda spec: mean_score(rows, pooling=spec, selects=True))
    assert rows.best["settings"]["pool"] == best
    assert not rows.best["selected_on_same_data"]
    assert rows.best["evaluation_score"] == pytest.approx(
        mean_score(rows, pooling=best, selects=False)
    )
    for leader in records(rows.overview()[0]):
        spec = leader["setting"].removesuffix(" (baseline)")
        assert leader["held out"] == pytest.approx(mean_score(rows, pooling=spec, selects=False))


def test_a_cache_or_a_data_set_selects_under_every_encoder(plant, tmp_path):
    dcase = imported(tmp_path / "a.zarr", dcase_names(), edition=2023)
    for name in (dcase, "a.zarr", "dcase2023", "2023"):
        rows = asdpool.sweep([plant, dcase], pool="max", select_on=name)
        assert {row["dataset"] for row in rows if row["selects"]} == {"DCASE2023"}
    error = cli("sweep", plant, "--out", tmp_path / "out", "--select-on", "fen").error
    assert "pump" in error


def test_a_name_means_a_path_then_a_machine_and_then_a_file_name(plant, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "more").mkdir()
    mill = imported(tmp_path / "fan.zarr", plain_names("mill"))
    saw = imported(tmp_path / "more/fan.zarr", plain_names("saw"))
    for name, machine in (("fan.zarr", "mill"), ("fan", "fan")):
        rows = asdpool.sweep([plant, mill, saw], pool="max", select_on=name)
        assert {row["machine"] for row in rows if row["selects"]} == {machine}


def test_the_official_development_part_can_choose_alone(plant, tmp_path):
    names = dcase_names("fan") + dcase_names("grinder")
    dcase = imported(tmp_path / "a.zarr", names, edition=2023)
    rows = asdpool.sweep([plant, dcase], pool="max", select_on="dev")
    assert {row["part"]: row["selects"] for row in rows} == {
        "dev": True,
        "eval": False,
        "unknown": False,
    }
    assert "DCASE2023" in {row[1] for row in rows._tables.numbered()["table5"][0].rows}


def test_data_without_labels_cannot_select(plant, tmp_path):
    names = [f"mill/{split}/{n}" for split in ("train", "test") for n in range(4)]
    with pytest.raises(asdpool.AsdpoolError, match="--truth"):
        asdpool.sweep([plant, imported(tmp_path / "mill", names)], pool="max", select_on="mill")


def test_the_optimistic_and_the_cross_validated_figure_cover_the_same_data(plant, tmp_path):
    dcase = imported(tmp_path / "a.zarr", dcase_names(tests=6), edition=2023)
    rows = asdpool.sweep([plant, dcase], pool="max")
    [row] = records(rows.selection())
    both = [mean_score(rows, dataset=name) for name in {row["dataset"] for row in rows}]
    assert row["score there"] == pytest.approx(np.mean(both))
    assert row["cross-validated"] == pytest.approx(np.mean(both))


@pytest.mark.parametrize("baseline", ["max", "gem:p=5", "robust"])
def test_every_difference_refers_to_the_baseline(plant, baseline):
    setting = {"preset" if baseline == "robust" else "pool": baseline}
    base = asdpool.score_cache(plant, **setting).official_score
    rows = asdpool.sweep(plant, pool=POOLS, baseline=baseline)
    leaders, effects = map(records, rows.overview())
    compared = [(row["selecting"], row["Δ selecting [95% CI]"]) for row in leaders]
    compared += [(row["mean score"], row["Δ [95% CI]"]) for row in effects]
    compared += [(row["average"], row["Δ [95% CI]"]) for row in records(rows._tables.poolings())]
    assert sum(change is not None for _, change in compared) >= 6
    for score, change in compared:
        assert (change.value if change else 0) == pytest.approx(score - base)


def test_an_ensemble_is_not_its_own_baseline(plant):
    ensemble = "pool=gem:p=5 scorer=lof:k=2; pool=rdp scorer=mean-knn:k=2"
    base = asdpool.score_cache(plant, pool="max").official_score
    [best] = asdpool.sweep(plant, members=ensemble, baseline="max").overview()
    leader, baseline = records(best)
    assert (baseline["setting"], baseline["selecting"]) == ("max (baseline)", pytest.approx(base))
    assert leader["Δ selecting [95% CI]"].value == pytest.approx(leader["selecting"] - base)
    rows = asdpool.sweep(plant, members=["none", ensemble], pool=["mean", "max"])
    [row] = [row for row in records(rows.overview()[1]) if row["value"] == "max"]
    assert (row["settings"], row["mean score"]) == (1, pytest.approx(base))
    effects = asdpool.sweep(plant, members=ensemble, fusion="max,mean").overview()[1]
    assert "scorer=knn" not in effects.caption


def test_presets_are_an_axis_and_keep_their_poolings(plant):
    rows = asdpool.sweep(plant, preset=["paper", "robust"])
    assert len(rows) == 2 * 3
    for name in ("paper", "robust"):
        expected = asdpool.score_cache(plant, preset=name).official_score
        assert mean_score(rows, preset=name) == pytest.approx(expected)
    rows = asdpool.sweep(plant, preset=["paper", "robust"], pool=["preset", "gem:p=1..12"])
    settings = [row["setting"] for row in records(rows.overview()[0])]
    assert {"mean+max; preset=robust", "rdp-gem:gamma=9,p=3; preset=paper"} <= set(settings)


def test_the_report_leads_with_the_best_systems_and_each_axis(plant, tmp_path):
    axes = ["--pool", "max", "--pool", "rdp:gamma=2..4:2", "--metric", "euclidean,cosine"]
    axes += ["--scorer", "knn", "--scorer", "lof:k=2", "--k", "1,2"]
    ok("sweep", plant, "--out", tmp_path, *axes)
    rows = [
        row | {"score": 100 * float(row["score"])} for row in read_csv(tmp_path / "results.csv")
    ]
    effects = {(r["axis"], r["value"]): r for r in read_csv(tmp_path / "tables/effects.csv")}
    assert {axis for axis, _ in effects} == {"pool", "metric", "scorer", "k"}
    cosine, euclidean = (mean_score(rows, metric=name) for name in ("cosine", "euclidean"))
    found = effects["metric", "cosine"]
    assert float(found["mean score"]) == pytest.approx(cosine)
    assert float(found["change"]) == pytest.approx(cosine - euclidean)
    assert float(found["change low"]) < cosine - euclidean < float(found["change high"])
    assert float(effects["k", "2"]["mean score"]) == pytest.approx(
        mean_score(rows, k="2", scorer="knn")
    )
    leaders = [row for row in read_csv(tmp_path / "tables/best.csv") if row["rank"]]
    assert [int(row["rank"]) for row in leaders] == list(range(1, 11))
    assert len({row["setting"] for row in leaders}) == 10
    assert all(row["held out"] for row in leaders)
    assert all(("; k=" in row["setting"]) == ("knn" in row["setting"]) for row in leaders)
    titles = re.findall("<h2>(.*?)[.<]", (tmp_path / "report.html").read_text())
    assert titles[:2] == ["The best systems", "The effect of each axis"]
    assert [title for title in titles if "Table" in title] == ["Table II", "Table V", "Table VII"]
    assert "Held fixed: alpha=varmin; drop" in (tmp_path / "tables/effects.md").read_text()


def test_a_table_names_no_setting_that_its_scorer_ignores(plant):
    for table in asdpool.sweep(plant, pool=POOLS, scorer="lof:k=2", preset="paper").overview():
        assert table.caption.endswith("Held fixed: metric=euclidean; scorer=lof:k=2.")


def test_the_report_can_show_score_against_cost(plant, tmp_path):
    rows = asdpool.sweep(plant, out=tmp_path, pool=[*POOLS, "mean+max"], cost=True)
    costs = {row["setting"]: row for row in read_csv(tmp_path / "cost.csv")}
    for spec, row in costs.items():
        assert float(row["score"]) == pytest.approx(mean_score(rows, pooling=spec))
    mean, most, both = (float(costs[s]["seconds_per_clip"]) for s in ("mean", "max", "mean+max"))
    assert both == pytest.approx(mean + most)
    assert "Score against cost" in (tmp_path / "report.html").read_text()


def test_an_ensemble_from_a_file_is_not_its_own_baseline(plant, tmp_path):
    chosen = asdpool.sweep(plant, members="pool=max; pool=rdp:gamma=4").best
    (best := tmp_path / "best.json").write_text(json.dumps(chosen))
    rows = asdpool.sweep(plant, preset=best, pool="preset")
    ours, baseline = records(rows.overview()[0])
    assert baseline["selecting"] == pytest.approx(
        asdpool.score_cache(plant, pool="mean").official_score
    )
    assert ours["selecting"] == pytest.approx(chosen["selection_score"])
    assert "held out" not in ours
    for row in records(rows._tables.numbered()["table1"][0]):
        expected = asdpool.score_cache(plant, pool=row["pooling"]).official_score
        assert row["average"] == pytest.approx(expected)


def test_an_encoder_without_the_selecting_data_is_refused(plant, tmp_path):
    other = imported(tmp_path / "other", dcase_names("mill"), encoder="other")
    with pytest.raises(asdpool.AsdpoolError, match="other has no cache"):
        asdpool.sweep([plant, other], pool="max", select_on="pump")


def test_repeated_notes_are_said_once():
    notes = [(name, Note(f"alpha is {n}.5", "fit")) for n, name in enumerate("abc")]
    merged = said_once([*notes, ("a", Note("too few", "references"))])
    assert merged == ["a: alpha is 0.5 (likewise b, c)", "a: too few"]
    assert [note.kind for note in merged] == ["fit", "references"]


def rankings(random, shifts, sections, clips=40):
    """Systems that share half their noise, and whose anomalies score higher by `shifts`."""
    entries = [Entry(path=str(n), label=("normal", "anomaly")[n % 2]) for n in range(2 * clips)]
    classes, found = Classes(entries), []
    for section in range(sections):
        noise = random.normal(size=len(entries)) + random.normal(size=(len(shifts), len(entries)))
        scores = noise + np.outer(shifts, classes.anomalous)
        terms = classes.terms(Rule.MEAN, scores)
        found.append(ClipRanking("", str(section), "", Rule.MEAN, classes, scores, terms))
    return found


def systems(stacked, rows):
    return [
        [
            ClipRanking("", s.machine, "", s.rule, s.classes, s.scores[r], s.terms[r])
            for s in stacked
        ]
        for r in rows
    ]


@pytest.mark.parametrize("sections", [2, 6])
def test_an_effect_is_the_paired_difference_of_two_groups(sections):
    stacked = rankings(np.random.default_rng(0), [1, 2, 1.5, 0.5], sections)
    [found] = contrasts([(stacked, np.array([[0.5, 0.5, -0.5, -0.5]]))])
    expected = paired_difference(systems(stacked, [0, 1]), systems(stacked, [2, 3]))
    assert vars(found) == pytest.approx(vars(expected))


@pytest.mark.slow
@pytest.mark.parametrize("sections", [1, 6])
def test_an_effects_interval_holds(sections):
    random, weights = np.random.default_rng(1), np.array([[1, 1, 1, -1, -1, -1]]) / 3
    shifts = [1, 1.5, 2, 0.5, 1, 1]
    found = [contrasts([(rankings(random, shifts, sections), weights)])[0] for _ in range(1000)]
    truth = np.mean([change.value for change in found])
    held = np.mean([change.low <= truth <= change.high for change in found])
    assert 0.93 <= held <= 0.97
