"""That the benchmark runs and checks its answers. Its timings are never asserted."""

import json

import pytest

from asdpool.bench import pooling
from asdpool.bench.groups import GROUPS
from asdpool.bench.measure import cost, speedup
from asdpool.bench.workload import Workload
from asdpool.extract import import_arrays
from scripts.benchmarks import __main__ as further
from tests.support import cli, dcase_names, frames_for, ok


@pytest.fixture
def cache(tmp_path):
    import_arrays(frames_for(dcase_names(train=40)), tmp_path / "cache")
    return tmp_path / "cache"


def groups_measured(out):
    assert (out / "bench.svg").read_text().startswith("<?xml")
    rows = json.loads((out / "bench.json").read_text())["rows"]
    return list(dict.fromkeys(row["group"] for row in rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    "groups",
    [["pooling", "cache", "scoring", "trials"], pytest.param(["sweep"], marks=pytest.mark.slow)],
)
def test_it_runs_on_the_users_cache(cache, tmp_path, groups):
    only = [f"--only={group}" for group in groups]
    outcome = ok("bench", cache, "--quick", "--out", tmp_path, *only)
    assert "48 clips of 9 x 12" in outcome.out
    assert groups_measured(tmp_path) == groups


@pytest.mark.slow
@pytest.mark.parametrize("own_frames", [True, False])
def test_each_named_pooling_has_a_row(cache, tmp_path, own_frames):
    plugin = tmp_path / "mine.py"
    plugin.write_text(
        "from asdpool.pool import register_operator\nregister_operator('first', lambda x: x[0])\n"
    )
    specs = ["--pool=first", "--pool=gem:p=1..2"]
    ok("bench", *[cache] * own_frames, "--quick", "--plugin", plugin, *specs, "--out", tmp_path)
    assert groups_measured(tmp_path) == ["pool"]
    rows = json.loads((tmp_path / "bench.json").read_text())["rows"]
    assert [row["work"].partition(", ")[0] for row in rows] == ["first", "gem:p=1", "gem:p=2"]
    size = 48 * 4 * (9 * 12 if own_frames else 62 * 6144)
    for row in rows:
        wanted = {"clips_per_second": 48 / row["ours"], "bytes_per_second": size / row["ours"]}
        assert row["rates"] == pytest.approx(wanted)
        assert row["ratio"] == pytest.approx(row["theirs"] / row["ours"])


@pytest.mark.slow
def test_every_group_runs(tmp_path):
    ok("bench", "--all", "--quick", "--out", tmp_path)
    assert groups_measured(tmp_path) == list(GROUPS)
    written = json.loads((tmp_path / "bench.json").read_text())
    row = next(row for row in written["rows"] if row["group"] == "extraction")
    limits = row["against"].startswith(("bare decoding", "bare writing"))
    assert (written["extraction_share"], limits) == (row["theirs"] / row["ours"], True)


@pytest.mark.slow
@pytest.mark.parametrize(
    "group",
    [
        group if group in ("layers", "spectra") else pytest.param(group, marks=pytest.mark.slow)
        for group in further.GROUPS
    ],
)
def test_the_scripts_groups_run(tmp_path, group):
    if group == "pyod":
        pytest.importorskip("librosa", reason="PyOD hears through librosa, which is optional")
    further.main([group, "--quick", "--out", str(tmp_path)], standalone_mode=False)
    assert groups_measured(tmp_path) == [group]


def test_a_contender_with_another_answer_stops_it(cache, tmp_path, monkeypatch):
    monkeypatch.setitem(pooling.BASELINES, "NumPy", lambda clips, _: clips[:, 0])
    assert "differ" in cli("bench", cache, "--quick", "--only=pooling", "--out", tmp_path).error


def test_a_row_compares_with_the_fastest_baseline_and_says_its_direction():
    row = speedup("work", 2.0, {"slow": 30.0, "fast": 6.0})
    assert (row.against, row.ratio, row.verdict) == ("fast", 3.0, "3.00x as fast")
    assert cost("work", 2.0, "other", 1.0).verdict == "2.00x as much"


def test_a_references_copy_does_not_count_for_the_baseline_either(tmp_path):
    workload = Workload(tmp_path, quick=True)
    workload.section[1] = workload.section[-1]
    assert [bool(entry.label) for entry in workload.test_entries] == [True, False, *[True] * 6]
