import re
import statistics

import numpy as np
import pytest

import asdpool
from asdpool.evaluation.rules import AREAS
from asdpool.extract import import_arrays
from asdpool.search.report.figures import heat_map
from tests.support import dcase_names, frames_for, read_csv

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

POOLS = ["mean", "max", "rdp:gamma=2..10:2"]
MACHINES = ["ToyCar", "ToyTrain", "bearing", "fan", "gearbox", "slider", "valve"]


def swept(folder, names, edition=2023, **axes):
    import_arrays(frames_for(names, strength=0.4), folder / "cache", edition=edition)
    return asdpool.sweep(folder / "cache", out=folder, pool=POOLS, **axes)


def official(rows):
    terms = [row[name] for row in rows for name in ("auc_source", "auc_target", "pauc")]
    return statistics.harmonic_mean(terms)


def test_without_an_evaluation_part_halves_of_the_sections_choose_for_each_other(tmp_path):
    rows = swept(tmp_path, [n for one in MACHINES for n in dcase_names(one, tests=5)], k="1..3")

    def under(spec, k, machines):
        return [r for r in rows if (r["pooling"], r["k"]) == (spec, k) and r["machine"] in machines]

    settings = list(dict.fromkeys((row["pooling"], row["k"]) for row in rows))
    ours, baseline = [], []
    for choosing in (MACHINES[::2], MACHINES[1::2]):
        merits = {one: official(under(*one, choosing)) for one in settings}
        _, k = max(merits, key=merits.get)
        rdp = max((one for one in merits if one[0][:3] == "rdp" and one[1] == k), key=merits.get)
        ours += under(*rdp, {*MACHINES} - {*choosing})
        baseline += under("mean", k, {*MACHINES} - {*choosing})
    table = read_csv(tmp_path / "tables/table2.csv")
    assert float(table[2]["held out"]) == pytest.approx(100 * official(ours))
    gain = 100 * (official(ours) - official(baseline))
    assert float(table[2]["change held out"]) == pytest.approx(gain)
    assert table[2]["held out by"] == "cross-validation over sections"
    assert {row["setting"].split("; ")[1] for row in table} == {f"k={rows.best['settings']['k']}"}
    for number in (2, 4):
        text = (tmp_path / f"tables/table{number}.md").read_text(encoding="utf-8")
        assert "| held out | Δ held out [95% CI] | average (optimistic) |" in text
        assert "selected on the same data" in text
    assert "<table>" in rows._repr_html_()


@pytest.mark.parametrize(("tests", "how"), [(5, "cross-validation over clips"), (4, "nothing")])
def test_one_section_is_halved_if_it_has_the_clips(tmp_path, tests, how):
    swept(tmp_path, dcase_names(tests=tests))
    row = read_csv(tmp_path / "tables/table2.csv")[2]
    assert (row["held out by"], "held out" in row) == (how, how != "nothing")
    text = (tmp_path / "tables/table2.md").read_text(encoding="utf-8")
    assert ("Nothing is held out" in text) == (how == "nothing")
    assert f"average over {4 * tests} clips (too few" in text


def test_with_nothing_to_choose_the_cross_validated_score_is_the_score(tmp_path):
    import_arrays(frames_for(dcase_names(tests=8), strength=0.4), tmp_path / "cache")
    asdpool.sweep(tmp_path / "cache", out=tmp_path, pool=["max"])
    row = read_csv(tmp_path / "tables/table2.csv")[-1]
    assert float(row["average"]) < 99
    assert float(row["held out"]) == pytest.approx(float(row["average"]))


def test_an_evaluation_part_that_chose_is_not_held_out(tmp_path):
    swept(tmp_path, dcase_names("grinder", tests=5))
    assert read_csv(tmp_path / "tables/table2.csv")[2]["held out by"].startswith("cross-")


@pytest.mark.parametrize("edition", [2020, 2021, 2022])
def test_terms_and_machines_equal_those_of_score(tmp_path, edition):
    names = [name for section in ("00", "02") for name in dcase_names("fan", section)]
    if edition == 2021:
        names = [name.replace("_a.", ".") for name in names]
    if edition == 2020:
        kinds = [("train", "normal"), ("test", "normal"), ("test", "anomaly")]
        names = [
            f"fan/{split}/{label}_id_{section}_{n:08d}.wav"
            for section in ("00", "02")
            for split, label in kinds
            for n in range(6)
        ]
    rows = swept(tmp_path, names, edition)
    spec = rows.best["settings"]["pool"]
    metrics = asdpool.score_cache(tmp_path / "cache", pool=spec).to_json()
    own = [row for row in rows if row["pooling"] == spec]
    for row, section in zip(own, metrics["sections"], strict=True):
        assert [row[name] for name in AREAS] == [section[name] for name in AREAS]
        assert row["auc"] is not None
    [machine] = read_csv(tmp_path / "tables/table7.csv")
    assert float(machine["score"]) == pytest.approx(100 * metrics["official_score"])
    mean = np.mean if edition == 2020 else statistics.harmonic_mean
    name, column = ("auc", "AUC") if edition == 2020 else ("auc_target", "AUC target")
    assert float(machine[column]) == pytest.approx(100 * mean([row[name] for row in own]))


@pytest.mark.parametrize(
    ("data_sets", "expected"),
    [
        (["synthetic_"], ["synthetic_fan", "synthetic_pump"]),
        (["a_", "b_"], [f"{s}_fan +1 dev: {s}_{m}" for s in "ab" for m in ("fan", "pump")]),
    ],
)
def test_the_heat_maps_rows_say_only_what_sets_them_apart(tmp_path, data_sets, expected):
    for start in data_sets:
        names = [name for one in ("fan", "pump") for name in dcase_names(start + one)]
        import_arrays(frames_for(names), tmp_path / start)
    selection = asdpool.sweep([tmp_path / name for name in data_sets], pool="max")._tables.chosen
    svg = heat_map(selection, selection.results[0]).svg.decode()
    assert re.findall(r">([^<>]+) \([\d.]+\)</text>", svg) == expected
