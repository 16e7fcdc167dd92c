"""From nothing to an official score, for every edition, with no further option."""

import csv
import json
import re
import shutil
import warnings

import pytest

import asdpool
from asdpool.data.dataset import find_dataset
from asdpool.data.layouts.editions import EDITIONS, official_sections
from asdpool.fetch.catalogue import known_checksums, select_archives
from asdpool.fetch.labels import read_labels
from tests.fetch.support import notes_of_kind
from tests.support import cli, ok, read_csv, write_sounds
from tests.zenodo import labels_bytes, scored_clips, zipped


def metrics(out):
    return json.loads((out / "metrics.json").read_text())


@pytest.mark.slow
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("edition", sorted(EDITIONS))
def test_run_gives_the_evaluation_score(edition, whole, server, tmp_path):
    data, out = tmp_path / "data", tmp_path / "out"
    dev, due = official_sections(edition, "dev"), official_sections(edition, "eval")
    dev, due = ([key for key in part if whole or key[0] == part[0][0]] for part in (dev, due))
    choice = [] if whole else ["--machine", dev[0][0], "--machine", due[0][0]]
    assert "warning" not in ok("download", edition, "--to", data, *choice).err
    ok("run", data, "--out", out)
    found = metrics(out)
    assert found["edition"] == edition
    assert found["parts"]["eval"]["scored_sections"] == len(due)
    assert found["parts"]["dev"]["scored_sections"] == len(dev)
    assert found["official_score"] == found["parts"]["eval"]["official_score"] > 0.9
    assert any("whole part" in note for note in found["notes"]) != whole
    rows = [row for row in read_csv(out / "scores.csv") if row["part"] == "eval"]
    assert {(r["machine"], r["path"].split("/")[-1], r["domain"], r["label"]) for r in rows} == {
        (machine, name, domain, label)
        for machine, section in due
        for name, _, domain, label in scored_clips(edition, machine, section)
    }
    for options in ([], ["--truth", data]):
        evaluated = json.loads(ok("evaluate", out, "--json", *options).out)
        assert evaluated["official_score"] == found["official_score"]
    assert not list(data.rglob("*.part"))


def test_the_list_has_the_published_addresses_and_checksums(shared):
    with (shared / "dcase/zenodo.csv").open() as file:
        rows = list(csv.DictReader(file))
    paths = ["records/{record}/files/{file}".format(**row) for row in rows]
    assert known_checksums() == {p: r["md5"] for p, r in zip(paths, rows, strict=True) if r["md5"]}
    for edition in EDITIONS:
        *archives, _ = ok("download", edition, "--list").out.splitlines()
        assert sorted(archives) == sorted(
            f"https://zenodo.org/{path}"
            for path, row in zip(paths, rows, strict=True)
            if row["edition"] == str(edition) and row["file"].endswith(".zip")
        )


def test_the_list_fetches_and_writes_nothing(server, tmp_path):
    lines = ok("download", 2024, "--to", tmp_path / "a", "--list", "--machine", "3dprinter").out
    assert lines.splitlines() == [
        f"{server.url}/records/11259435/files/eval_data_3DPrinter_train_r2.zip",
        f"{server.url}/records/11363076/files/eval_data_3DPrinter_test.zip",
        f"{server.url}/nttcslab/dcase2024_task2_evaluator/archive/"
        "b5d17f63769bf4372a5412a7ede1f814c9590047.zip",
    ]
    assert (server.requests, list(tmp_path.iterdir())) == ([], [])


def test_the_list_of_2020_ends_with_its_labels():
    last = ok("download", 2020, "--list").out.splitlines()[-1]
    assert last == "https://zenodo.org/records/3951620/files/eval_data_list.csv"


def test_a_cache_keeps_the_labels_when_the_data_is_gone(server, tmp_path):
    data, cache = tmp_path / "data", tmp_path / "frames.zarr"
    asdpool.download(2026, data, machines="ToyDrone")  # a machine of 2023 too
    data = data.rename(tmp_path / "moved")
    ok("extract", data, "--cache", cache)
    shutil.rmtree(data)
    scored = ok("score", cache, "--out", tmp_path / "out")
    assert (metrics(tmp_path / "out")["edition"], metrics(tmp_path / "out")["official_score"]) == (
        2026,
        1.0,
    )
    partial = "DCASE 2026 also has BlowerDustCollector 00, Sander 00, SewingMachine 00 and 1 more"
    assert partial in scored.err
    evaluated = ok("evaluate", tmp_path / "out/submission")
    assert "Official score: 100.00" in evaluated.out
    assert partial in evaluated.err
    swept = ok("sweep", cache, "--out", tmp_path / "sweep", "--pool", "mean")
    assert partial in swept.err
    assert [row["score"] for row in read_csv(tmp_path / "sweep/results.csv")] == ["1.0"]


def test_any_way_to_the_clips_finds_edition_and_labels(server, tmp_path, monkeypatch):
    data = asdpool.download(2022, tmp_path / "above/data", machines=["fan", "valve"])
    (tmp_path / "farm").mkdir()
    (tmp_path / "farm/fan").symlink_to(data / "fan")
    (data / "valve").rename(tmp_path / "valve")
    (data / "valve").symlink_to(tmp_path / "valve")
    monkeypatch.chdir(data / "fan")
    for way in (".", "test", data / "valve", data, data.parent, tmp_path / "farm"):
        found = find_dataset(way)
        assert found.edition == 2022
        assert all(entry.label and entry.domain for entry in found.entries), way


def test_it_can_be_limited_and_widened(server, tmp_path):
    first = ok("download", 2020, "--to", tmp_path, "--machine", "FAN", "--part", "dev")
    assert server.fetched() == ["dev_data_fan.zip"]
    assert "Licence: CC-BY-NC-SA-4.0" in first.out
    assert (
        "Cite: Stand-in Organisers (2024). Stand-in data set 3678171. Zenodo. "
        "https://doi.org/10.5281/zenodo.3678171"
    ) in first.out
    assert f"Size: {server.sent / 1e3:.1f} kB in 1 archive," in first.out
    ok("download", 2020, "--to", tmp_path, "--machine", "fan,pump")
    assert len(server.fetched()) == len(set(server.fetched())) == 7
    assert all(entry.label for entry in find_dataset(tmp_path).entries)
    server.requests.clear()
    again = ok("download", 2020, "--to", tmp_path, "--machine", "fan", "--mirror", "unplugged")
    assert server.requests == []
    assert "CC-BY-NC-SA-4.0" in again.out


def test_labels_can_come_later_and_reach_the_cache(server, tmp_path):
    data, out, choice = tmp_path / "data", tmp_path / "out", ("--machine", "shaker")
    server.fail("evaluator", 404)
    assert "--no-labels" in cli("download", 2023, "--to", data, *choice).error
    assert (server.fetched(), data.exists()) == ([], False)
    ok("download", 2023, "--to", data, *choice, "--no-labels")
    ok("run", data, "--out", out)
    assert metrics(out)["official_score"] is None
    assert "--truth" in cli("evaluate", out).error
    ok("download", 2023, "--to", data, *choice)
    assert len(server.fetched()) == 2
    assert (data / "ground_truth_licence/LISENCEv2.1.pdf").is_file()
    ok("run", data, "--out", out)
    assert metrics(out)["official_score"] == 1


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([2019, "--to", "x"], "no edition 2019"),
        ([2023], "Missing option '--to'"),
        ([2023, "--to", ""], "is empty"),
        ([2023, "--to", "x", "--machine", "pump"], "no machine 'pump'; choose from ToyCar"),
        ([2023, "--to", "x", "--machine", ""], "no machine ''"),
        ([2023, "--to", "x", "--machine", "fan", "--part", "eval"], "eval part has no machine"),
        ([2023, "--to", "x", "--part", "test"], "choose from dev, eval"),
        ([2023, "--to", "x", "--mirror", "nowhere"], "no such folder"),
        ([2023, "--to", "x", "--mirror", "http://"], "no address such as"),
        ([2023, "--to", "file/x"], "is not a folder"),
    ],
)
def test_bad_arguments(arguments, cause, server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    error = cli("download", *arguments).error
    assert cause in error
    assert server.requests == []


def test_editions_are_never_mixed(server, tmp_path):
    data, fan = tmp_path / "years/2023", ("--machine", "fan")
    ok("download", 2023, "--to", data, *fan)
    assert "holds DCASE 2023" in cli("download", 2024, "--to", data, *fan).error
    assert "lies in the download" in cli("download", 2024, "--to", data / "next", *fan).error
    assert "already holds 2023" in cli("download", 2024, "--to", data.parent, *fan).error
    assert "not 2024" in cli("extract", data, "--edition", 2024, "--cache", tmp_path / "c").error
    ok("download", 2024, "--to", tmp_path / "years/2024", *fan)
    assert "several editions" in cli("extract", data.parent, "--cache", tmp_path / "c").error
    by_hand = write_sounds(tmp_path / "by-hand", seconds=0.01)
    assert "already holds fan" in cli("download", 2023, "--to", by_hand).error
    write_sounds(data, ["pump/train/normal_id_00_00000000.wav"])
    assert "a folder of its own" in cli("extract", data, "--cache", tmp_path / "c").error


def test_what_was_deleted_is_noted_and_restored(server, tmp_path):
    asdpool.download(2023, tmp_path, machines=["fan", "shaker", "valve"])
    whole = find_dataset(tmp_path).entries
    next(tmp_path.glob("fan/train/*")).unlink()
    with notes_of_kind("data", naming=r"fan/train\D+5\D+6"):
        find_dataset(tmp_path / "fan")
    next(tmp_path.glob("shaker/test/*")).unlink()
    with (
        notes_of_kind("data"),
        pytest.raises(asdpool.AsdpoolError, match=r"lacks section_00_.*asdpool download 2023"),
    ):
        find_dataset(tmp_path)
    shutil.rmtree(tmp_path / "ground_truth_data")
    with pytest.warns(asdpool.AsdpoolWarning) as caught:
        find_dataset(tmp_path)
    assert [note.message.kind for note in caught] == ["data", "labels"]
    server.requests.clear()
    asdpool.download(2023, tmp_path, machines=["fan", "shaker", "valve"])
    assert server.fetched() == ["dev_fan.zip", "eval_data_shaker_test.zip"]
    assert find_dataset(tmp_path).entries == whole


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[]",
        '{"version": 1, "edition": 1, "archives": {}}',
        '{"version": 1, "edition": 2023, "archives": {"fan-dev": {"machine": "fan"}}}',
        '{"version": 1, "edition": 2023, "archives": {}, "labels": {"a.csv": 7}}',
    ],
)
def test_a_damaged_receipt_is_named(text, tmp_path):
    (tmp_path / "asdpool-download.json").write_text(text)
    assert "is damaged" in cli("extract", tmp_path, "--cache", tmp_path / "c").error


def test_machines_and_parts_select_archives():
    assert [archive.name for archive in select_archives(2021, "fan", "evaluation")] == [
        "eval_data_fan_train.zip",
        "eval_data_fan_test.zip",
    ]


def flip(folder, kind="data"):
    """Turn the labels or the domains of shaker into their opposites."""
    file = folder / f"ground_truth_{kind}/ground_truth_shaker_section_00_test.csv"
    file.write_text(
        re.sub(r"[01]$", lambda bit: str(1 - int(bit[0])), file.read_text(), flags=re.M)
    )
    return file


def test_a_corrected_label_file_is_used_and_kept(server, tmp_path):
    data, out = asdpool.download(2023, tmp_path / "data", machines="shaker"), tmp_path / "out"
    again = ("download", 2023, "--to", data, "--machine", "shaker")
    ok("run", data, "--out", out)  # its cache now has the published labels
    file = flip(data)
    corrected = file.read_text()
    next(data.glob("ground_truth_domain/*")).unlink()
    with notes_of_kind("labels", naming=file.name):
        asdpool.download(2023, data, machines="shaker")
    assert file.read_text() == corrected
    assert f"delete ground_truth_data/{file.name}" in ok("run", data, "--out", out).err
    assert metrics(out)["official_score"] < 0.1
    file.write_text(corrected.replace(",1", ",7"))
    assert f"delete ground_truth_data/{file.name}" in cli("run", data, "--out", out).error
    file.unlink()
    assert "warning" not in ok(*again).err
    ok("run", data, "--out", out)
    assert metrics(out)["official_score"] == 1


def test_a_list_that_the_user_put_there_is_kept(server, tmp_path):
    (file := tmp_path / "eval_data_list.csv").write_bytes(mine := labels_bytes(2020) + b"# mine\n")
    done = ok("download", 2020, "--to", tmp_path, "--machine", "fan", "--part", "eval")
    assert "delete eval_data_list.csv" in done.err
    assert file.read_bytes() == mine


def test_truth_overrules_the_labels_that_came_along(server, tmp_path):
    data = asdpool.download(2023, tmp_path / "data", machines="shaker")
    cache, first, out = tmp_path / "frames.zarr", tmp_path / "first", tmp_path / "out"
    ok("run", data, "--cache", cache, "--out", first)
    for name in ("ground_truth_data", "ground_truth_domain"):
        shutil.copytree(data / name, tmp_path / "truth" / name)
    truth = ("--truth", tmp_path / "truth")
    assert "overrules the" not in ok("score", cache, "--out", out, *truth).err
    flip(truth[1])
    flip(truth[1], "domain")
    for command in (("score", cache), ("run", data, "--cache", cache)):
        assert "labels nothing" not in ok(*command, "--out", out, *truth).err
        assert metrics(out)["official_score"] < 0.1
        assert any(
            "overrules the" in note and "and 7 more" in note for note in metrics(out)["notes"]
        )
    for old, new in zip(*(read_csv(run / "scores.csv") for run in (first, out)), strict=True):
        assert (old["label"] != new["label"], old["domain"] != new["domain"]) == (True, True)
    ok("sweep", cache, "--out", tmp_path / "sweep", "--pool", "mean", *truth)
    assert float(read_csv(tmp_path / "sweep/results.csv")[0]["score"]) < 0.1
    assert json.loads(ok("evaluate", first, "--json", *truth).out)["official_score"] < 0.1
    assert "overrules the" in ok("compare", first, first, *truth).err
    ok("score", cache, "--out", out)
    assert metrics(out)["official_score"] == 1


def test_labels_that_a_run_took_from_truth_do_not_reach_a_bare_evaluate(server, tmp_path):
    data, out = asdpool.download(2023, tmp_path / "data", machines="shaker,fan"), tmp_path / "out"
    ok("run", data, "--out", out, "--truth", data)
    found = json.loads(ok("evaluate", out, "--json").out)
    assert found["official_score"] == metrics(out)["parts"]["dev"]["official_score"]
    assert found["parts"]["eval"]["official_score"] is None


def test_added_clips_are_noted_and_supplemental_ones_may_go(server, tmp_path):
    asdpool.download(2025, tmp_path, machines="fan")
    shutil.rmtree(tmp_path / "fan/supplemental")
    with warnings.catch_warnings(action="error"):
        find_dataset(tmp_path)
    write_sounds(tmp_path, ["fan/train/section_00_source_train_normal_0100_a.wav"], seconds=0.01)
    with notes_of_kind("data", naming=r"fan/train\D+7\D+6"):
        find_dataset(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("section_00_0003", "section_00_0099", "same clips"), (",label,", ",mine,", "no column")],
)
def test_evaluate_refuses_an_edited_table(old, new, cause, server, tmp_path):
    data, out = asdpool.download(2023, tmp_path / "data", machines="shaker,fan"), tmp_path / "out"
    ok("run", data, "--out", out)
    (out / "scores.csv").write_text((out / "scores.csv").read_text().replace(old, new))
    assert cause in cli("evaluate", out).error


@pytest.mark.parametrize("edition", [2021, 2022])
def test_the_organisers_own_label_files_are_taken(edition, shared):
    case = shared / f"dcase/cases/{edition}"
    files = {p.relative_to(case).as_posix(): p.read_bytes() for p in case.glob("ground_truth*/*")}
    packed = zipped({f"evaluator-main/{name}": content for name, content in files.items()})
    assert len(files) == 42
    assert read_labels(edition, "the evaluator", packed, None).files == files
