import json
import shutil

import numpy as np
import pytest
from scipy import stats

import asdpool
from asdpool.extract import import_arrays
from tests.support import cli, dcase_names, frames_for, ok, read_csv, seeded

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

KINDS = ("normal", "anomaly")
MIMII = [
    f"{machine}/id_00/{kind}/{n:08d}.wav"
    for machine in ("fan", "<b>pump")
    for kind in ("normal", "abnormal")
    for n in range(6)
]


def scored(folder, names, **options):
    """Two output folders, of max and of mean pooling, and their results."""
    import_arrays(frames_for(names, strength=0.8), folder / "cache", **options)
    return [
        (folder / pool, asdpool.score_cache(folder / "cache", out=folder / pool, pool=pool))
        for pool in ("max", "mean")
    ]


@pytest.fixture(scope="module")
def dcase(tmp_path_factory):
    return scored(tmp_path_factory.mktemp("dcase"), dcase_names(tests=10), edition=2023)


@pytest.fixture(scope="module")
def mimii(tmp_path_factory):
    return scored(tmp_path_factory.mktemp("mimii"), MIMII)


def figures(*arguments):
    found = json.loads(ok("compare", *arguments, "--json").out)
    return {key: found[key] for key in ("difference", "low", "high", "p_value", "unit", "units")}


def edited(source, target, change):
    """A copy of an output folder whose scores.csv has other rows."""
    shutil.copytree(source, target)
    header, *rows = (source / "scores.csv").read_text().splitlines()
    (target / "scores.csv").write_text("\n".join([header, *change(rows)]))
    return target


@pytest.mark.parametrize("data", ["dcase", "mimii"])
def test_every_form_of_a_side_gives_the_same(data, request, tmp_path):
    (a, ours), (b, theirs) = request.getfixturevalue(data)
    found = figures(a, b)
    assert found["difference"] == pytest.approx(ours.official_score - theirs.official_score)
    assert found["low"] < found["difference"] < found["high"]
    assert (found["unit"], found["units"]) == ("clips", len(ours.rows()))
    reordered = edited(b, tmp_path / "reordered", reversed)
    deeper = edited(b, tmp_path / "deeper", lambda rows: [f"data/{row}" for row in rows])
    for other in (b / "submission", b / "scores.csv", reordered, deeper):
        assert figures(a, other) == found
    assert asdpool.compare(ours, theirs).low == found["low"]
    assert figures(b, a)["high"] == -found["low"]
    assert figures(a, a) == found | {"difference": 0, "low": 0, "high": 0, "p_value": 1}


def test_labels_from_a_manifest_serve_a_rival_without_any(tmp_path):
    arrays = frames_for(MIMII[:12], strength=0.8)
    lines = ["path,label"]
    for number, (name, frames) in enumerate(arrays.items()):
        np.save(tmp_path / f"{number}.npy", frames)
        lines.append(f"{number}.npy,{int('abnormal' in name)}")
    (tmp_path / "list.csv").write_text("\n".join(lines))
    import_arrays(tmp_path / "list.csv", tmp_path / "cache")
    a, b = tmp_path / "a", tmp_path / "b"
    ours, theirs = (
        asdpool.score_cache(tmp_path / "cache", out=out, pool=pool).official_score
        for out, pool in ((a, "max"), (b, "mean"))
    )
    rival = (b / "submission").rename(tmp_path / "rival")
    assert figures(a, rival)["difference"] == pytest.approx(ours - theirs)
    assert "no labels" in cli("compare", rival, rival).error


def test_rivals_submissions_with_ground_truth(tmp_path):
    machines = ["ToyCar", "ToyConveyor", "fan", "pump", "slider"]
    names = [f"id_{{}}_{n:08d}.wav" for n in range(20)]
    lines = []
    for machine in machines:
        section = {"ToyCar": "05", "ToyConveyor": "04"}.get(machine, "01")
        own = [name.format(section) for name in names]
        lines += [machine, *(f"{name},{KINDS[n % 2]}_{name},{n % 2}" for n, name in enumerate(own))]
        for team in "ab":
            random = seeded(team + machine)
            rows = [f"{name},{random.random() + n % 2 / 3}\n" for n, name in enumerate(own)]
            file = tmp_path / f"{team}/anomaly_score_{machine}_id_{section}.csv"
            file.parent.mkdir(exist_ok=True)
            file.write_text("".join(random.permutation(rows)))
    (truth := tmp_path / "eval_data_list.csv").write_text("\n".join(lines))
    a, b = (
        [one.score for one in asdpool.evaluate_submission(tmp_path / t, truth=[truth]).sections]
        for t in "ab"
    )
    test = stats.ttest_rel(a, b)
    low, high = test.confidence_interval()
    expected = {"difference": np.mean(a) - np.mean(b), "low": low, "high": high}
    expected |= {"p_value": test.pvalue, "units": 5}
    found = figures(tmp_path / "a", tmp_path / "b", "--truth", truth, "--edition", 2020)
    assert found.pop("unit") == "sections"
    assert found == pytest.approx(expected, rel=1e-5)
    assert "--truth" in cli("compare", tmp_path / "a", tmp_path / "b").error


def test_ground_truth_is_used_although_one_side_has_labels(tmp_path):
    names = {f"id_01_{n:08d}.wav": KINDS[n % 2] for n in range(8)}
    listed = [f"{name},{kind}_{name},{KINDS.index(kind)}" for name, kind in names.items()]
    (truth := tmp_path / "eval_data_list.csv").write_text("\n".join(["fan", *listed]))
    clips = [f"fan/train/normal_id_01_{n:08d}.wav" for n in range(8)]
    clips += [f"fan/test/{name}" for name in names]
    import_arrays(frames_for(clips), tmp_path / "cache", edition=2020)
    labelled = asdpool.score_cache(tmp_path / "cache", truth=truth)
    bare = asdpool.score_cache(tmp_path / "cache", pool="max")
    assert "labels nothing" not in str(asdpool.compare(labelled, bare, truth=truth).notes)
    assert "labels nothing" in str(asdpool.compare(labelled, labelled, truth=truth).notes)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[1:], "max has <b>pump/id_00/abnormal/00000000"),
        (lambda rows: rows[12:], " in <b>pump 00"),
        (lambda rows: [*rows, rows[0]], "twice"),
        (
            lambda rows: [row.replace("id_00/", "day2/") for row in rows],
            "other has <b>pump/day2",
        ),
        (
            lambda rows: [rows[0].replace(",anomaly,", ",normal,"), *rows[1:]],
            "the label of <b>pump",
        ),
    ],
)
def test_different_clips_or_labels_are_named(mimii, tmp_path, change, cause):
    (a, _), (b, _) = mimii
    assert cause in cli("compare", a, edited(b, tmp_path / "other", change)).error


def test_other_bad_input(dcase, tmp_path):
    (a, _), (b, _) = dcase
    assert "editions differ" in cli("compare", a, b, "--edition", 2022).error
    assert "does not exist" in cli("compare", a, tmp_path / "none").error
    assert "holds no anomaly_score_" in cli("compare", a, tmp_path).error
    (edited(b, tmp_path / "killed", list) / "UNFINISHED-score.txt").touch()
    assert "did not finish" in cli("compare", a, tmp_path / "killed").error
    (tmp_path / "mine.html").write_text("mine")
    assert (
        "was not written by asdpool" in cli("compare", a, b, "--out", tmp_path / "mine.html").error
    )


def test_the_table_and_the_page(mimii, tmp_path):
    (a, ours), (b, theirs) = mimii
    outcome = ok("compare", a, b, "--out", tmp_path / "out")
    assert "95% interval over 24 clips" in outcome.out
    assert outcome.noted("data")
    *rows, whole = read_csv(tmp_path / "out/comparison.csv")
    assert float(whole["A"]) == pytest.approx(100 * ours.official_score)
    assert {row["machine"]: float(row["B"]) / 100 for row in rows} == pytest.approx(
        theirs.metrics.parts["unknown"].machines
    )
    comparison = asdpool.compare(a, b, out=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page == (tmp_path / "out/comparison.html").read_text(encoding="utf-8")
    assert '<img src="data:image/svg+xml' in page
    for text in (page, comparison._repr_html_(), ours._repr_html_()):
        assert "&lt;b&gt;pump" in text
        assert "<b>pump" not in text
