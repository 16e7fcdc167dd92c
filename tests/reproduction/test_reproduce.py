"""`asdpool reproduce` against the stand-in Zenodo, with stand-in weights."""

import hashlib
import json
import re
import shutil
import subprocess
import time
from statistics import harmonic_mean, mean

import pytest

import asdpool
from asdpool.reproduction import claims, job, plan
from asdpool.reproduction.caches import frame_files
from asdpool.reproduction.claims import Readings
from tests.cli.test_cluster import client  # noqa: F401
from tests.reproduction.conftest import FAN, SMALLEST, use_grid
from tests.support import COMMAND, hum, ok, read_csv, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

DROP = ("--drop", "frames,audio")


def fifth(folder):
    """The rows of Table V that were run."""
    return [row for row in read_csv(folder / "tables/table5.csv") if row["ours"]]


def outputs(folder):
    """Every table and figure, less the folder's own name."""
    files = [*folder.glob("tables/*"), *folder.glob("sweep/**/*.csv"), folder / "sweep/best.json"]
    return {
        str(file.relative_to(folder)): file.read_text("utf-8").replace(str(folder), "")
        for file in files
    }


def frames(folder):
    return [file for cache in folder.glob("frames/*/*.zarr") for file in frame_files(cache)]


def extracted(outcome):
    return re.findall(r"Extracting (\S+) with (\S+):", outcome.err)


def by_run(data, out, weights, *options):
    """Each part's official score in per cent, from `run` under preset paper."""
    ok("run", data, "--out", out, "--encoder", "beats", "--weights", weights, *options)
    parts = json.loads((out / "metrics.json").read_text())["parts"]
    return {name: 100 * part["official_score"] for name, part in parts.items()}


def test_the_smallest_run_yields_a_figure_and_the_readings_to_try(
    reproduce, as_published, small_grid, standins, tmp_path, monkeypatch
):
    out = reproduce("--to", (to := tmp_path / "study"), *SMALLEST).out
    assert "1 of the 104 published figures were compared" in out
    usual, other = (
        by_run(to / "data/2023", tmp_path / "run", standins["beats"], "--bands", bands)["dev"]
        for bands in ("concat", "mean")
    )
    [row] = fifth(to)
    assert [float(row[name]) for name in ("ours", "paper", "difference")] == pytest.approx(
        [usual, 65.7, usual - 65.7]
    )
    assert re.search(rf"V +beats, DCASE2023, dev\. +{usual:.2f} +65\.70 +\S+ +no\n", out)
    assert "paper dev." not in (to / "sweep/tables/table5.csv").read_text()

    # Had the paper averaged the bands, that option would come first, and typing it would do.
    assert abs(usual - other) > 1
    monkeypatch.setitem(claims.TABLE_V, ("beats", 2023), (other + 0.01, 50, 50))
    lines = reproduce("--to", to, *SMALLEST).out.splitlines()
    advice = lines[next(n for n, line in enumerate(lines) if "Readings to try" in line) + 1]
    assert advice.startswith("  --bands mean (the bands are averaged): 1 of 1 in Table V are")
    assert "not run</td>" not in (to / "report.html").read_text("utf-8")
    again = reproduce("--to", to, *SMALLEST, *advice.split()[:2])
    assert again.out.endswith("1 of those are within half a point. The run had --bands mean.\n")
    assert not extracted(again)


@pytest.mark.slow
def test_2020_works_to_the_end(reproduce, as_published, small_grid, standins, tmp_path):
    reproduce("--to", (to := tmp_path / "study"), "--edition", 2020, "--encoder", "BEATs")
    parts = by_run(to / "data/2020", tmp_path / "run", standins["beats"])
    expected = [parts["dev"], parts["eval"], harmonic_mean(parts.values())]
    assert [float(row["ours"]) for row in fifth(to)] == pytest.approx(expected)
    assert [row["within half a point"] for row in fifth(to)] == ["no"] * 3
    for number in range(1, 5):  # averages over editions that were not run
        rows = read_csv(to / f"tables/table{number}.csv")
        assert {(row["ours"], row["within half a point"]) for row in rows} == {("", "not run")}


@pytest.mark.parametrize(
    ("fault", "verdict", "summary"),
    [
        ("machines", "not comparable: sections are missing from 2023", "0 of the 104 published"),
        ("clips", "no, but with missing clips", "missing clips does not count"),
        ("weights", "no, but with other weights", "other weights does not count"),
        ("unverified", "no, but with unverified weights", "unverified weights does not count"),
    ],
)
@pytest.mark.slow
def test_what_does_not_compare_is_never_passed_off(
    reproduce, as_published, small_grid, standins, tmp_path, monkeypatch, fault, verdict, summary
):
    options = {"machines": FAN, "unverified": (*SMALLEST[:3], "dasheng", *SMALLEST[4:])}
    if fault == "clips":
        monkeypatch.setattr("asdpool.search.published._CLIPS_LATER", (7, 8))
    if fault == "weights":
        monkeypatch.setattr("hashlib.file_digest", _unless_sha256(standins["beats"]))
    out = reproduce("--to", tmp_path / "study", *options.get(fault, SMALLEST)).out
    [row] = fifth(tmp_path / "study")
    assert row["within half a point"] == verdict
    assert summary in out
    assert summary in (tmp_path / "study/report.html").read_text("utf-8")
    covered = fault != "machines"
    assert f"{covered:d} of the 104 published figures were compared" in out
    assert bool(row["difference"]) == ("--alpha closed-form" in out) == covered


def _unless_sha256(file):
    digest = hashlib.file_digest
    return lambda stream, kind: (
        hashlib.sha256() if stream.name == str(file) else digest(stream, kind)
    )


@pytest.mark.slow
def test_dropping_and_widening_give_the_tables_of_one_run_that_keeps_all(
    reproduce, zenodo, small_grid, tmp_path
):
    kept, lean = tmp_path / "kept", tmp_path / "lean"
    whole = ("--edition", "2020,2025", "--encoder", "beats,eat", "--machine", "fan")
    reproduce("--to", kept, *whole)
    first = reproduce("--to", lean, *DROP, "--edition", 2020, *FAN[2:], "--part", "dev")
    wider = reproduce("--to", lean, *DROP, *whole)
    assert (
        len(extracted(first) + extracted(wider)) == len({*extracted(first), *extracted(wider)}) == 6
    )
    assert outputs(lean) == outputs(kept)
    assert (frames(lean), list(lean.rglob("*.wav"))) == ([], [])
    assert frames(kept)
    zenodo.requests.clear()
    for options in (DROP, ()):
        assert not extracted(again := reproduce("--to", lean, *whole, *options))
        assert "Time: nothing is left to extract" in again.out
    assert not zenodo.requests
    assert outputs(lean) == outputs(kept)
    assert not extracted(reproduce("--to", kept, *whole, *DROP))
    assert (frames(kept), list(kept.rglob("*.wav"))) == ([], [])


@pytest.mark.slow
def test_it_deletes_only_what_it_made(reproduce, zenodo, small_grid, tmp_path):
    to, other = tmp_path / "study", tmp_path / "other"
    reproduce("--to", other, *FAN[:4], "--machine", "slider")
    shutil.copytree(other / "frames", to / "frames")
    ok("download", 2023, "--to", to / "data/2023", "--machine", "valve", "--mirror", zenodo.url)
    reproduce("--to", to, *FAN)
    [cache] = to.glob("frames/*/2023-dev-fan.zarr")
    stray = to / "data/2023/fan/train/section_00_source_train_normal_0099_mine.wav"
    notes = [write(stray, hum("mine", 0.25)), to / "data/2023/fan/attributes_00.csv"]
    notes.append(cache / "notes.txt")
    for file in notes[1:]:
        file.write_text("my own")
    theirs = {
        *notes,
        *to.glob("data/2023/valve/*/*"),
        *frame_files(cache.with_name("2023-dev-slider.zarr")),
    }
    outcome = reproduce(
        "--to", to, *FAN, "--machine", "slider,valve", "--encoder", "dasheng", *DROP
    )
    assert "2023-dev-fan with dasheng: 14 clips" in outcome.err  # the stray clip is no reference
    assert all(file.exists() for file in theirs)
    assert {*frames(to), *to.rglob("*.wav")} <= theirs
    reproduce("--to", to, *FAN, "--encoder", "eat", *DROP)  # what is left does not bar the folder
    assert {*to.rglob("*.wav")} <= theirs


@pytest.mark.slow
def test_lost_scores_and_damaged_frames_are_made_again(reproduce, small_grid, tmp_path):
    reproduce("--to", (to := tmp_path / "study"), *FAN)
    expected = outputs(to)
    shutil.rmtree(to / ".asdpool-sweep")
    frames(to)[0].write_bytes(bytes(frames(to)[0].stat().st_size))
    assert ".zarr" in reproduce("--to", to, *FAN, *DROP).noted("data")
    assert outputs(to) == expected
    shutil.rmtree(to / ".asdpool-sweep")
    assert ".zarr" in reproduce("--to", to, *FAN).noted("disk")
    assert outputs(to) == expected


def test_clips_that_have_changed_are_extracted_again(zenodo, small_grid, tmp_path):
    chosen = ("--edition", 2023, "--encoder", "logmel", "--machine", "fan", "--part", "dev")
    command = ("reproduce", "--to", tmp_path, "--mirror", zenodo.url, *chosen, "--drop", "frames")
    ok(*command)
    before = outputs(tmp_path)
    assert not extracted(ok(*command))
    normal, faulty = (min(tmp_path.rglob(f"*test_{label}*.wav")) for label in ("normal", "anomaly"))
    sounds = normal.read_bytes(), faulty.read_bytes()
    for file, sound in zip((faulty, normal), sounds, strict=True):
        file.write_bytes(sound)
    assert extracted(ok(*command))
    assert outputs(tmp_path) != before


@pytest.mark.slow
def test_other_settings_get_frames_of_their_own(reproduce, small_grid, tmp_path):
    reproduce("--to", tmp_path, *FAN)
    before = frames(tmp_path)
    outcome = reproduce("--to", tmp_path, *FAN, "--dtype", "float16", *DROP)
    assert (len(extracted(outcome)), frames(tmp_path)) == (1, before)


@pytest.mark.slow
def test_dropping_fits_a_disk_that_keeping_does_not(attempt, small_grid, tmp_path, monkeypatch):
    options = ("--to", tmp_path, "--edition", "2023,2024", "--encoder", "beats", "--part", "dev")
    options += ("--machine", "fan,valve")
    monkeypatch.setattr(plan, "free_bytes", lambda _: 1000)
    monkeypatch.setattr(plan, "naturalsize", lambda size: f"{size:.0f} B")
    errors = (attempt(*options, *drop).error for drop in ((), DROP))
    kept, lean = (int(re.search(r"needs about (\d+) B", error)[1]) for error in errors)
    assert lean < 0.6 * kept
    peak, score = [], job.score_grids

    def watched(*arguments):
        peak.append(
            sum(file.stat().st_size for file in (*frames(tmp_path), *tmp_path.rglob("*.wav")))
        )
        return score(*arguments)

    monkeypatch.setattr(job, "score_grids", watched)
    monkeypatch.setattr(plan, "free_bytes", lambda _: lean + 100)
    assert attempt(*options, *DROP).status == 0
    assert lean / 3 < max(peak) <= lean


@pytest.mark.slow
def test_in_python_and_with_an_encoder_that_the_paper_lacks(zenodo, small_grid, tmp_path):
    chosen = {"editions": 2024, "encoders": "logmel", "machines": ["fan", "Scanner"]}
    rows = asdpool.reproduce(tmp_path, **chosen, mirror=zenodo.url)
    assert {(row["verdict"], row["within"]) for row in rows} == {("not run", None)}
    [row] = read_csv(tmp_path / "sweep/tables/table6.csv")
    assert float(row["eval."]) == 100  # the whistle is plain, so the labels are right


@pytest.mark.parametrize("step", ["remove", "unlink"])
@pytest.mark.slow
def test_an_interrupted_drop_is_finished(
    reproduce, attempt, small_grid, tmp_path, monkeypatch, step
):
    def interrupt(folder, archive):
        next((folder.path / archive.machine).glob("test/*.wav")).unlink()
        raise KeyboardInterrupt

    def some_frames(cache):
        yield from frame_files(cache)[:1]
        raise KeyboardInterrupt

    options = ("--to", tmp_path, "--edition", 2020, *FAN[2:])
    with monkeypatch.context() as patch:
        if step == "remove":
            patch.setattr("asdpool.fetch.folder.EditionFolder.remove", interrupt)
        else:
            patch.setattr(job, "frame_files", some_frames)
        assert attempt(*options, "--part", "eval", *DROP).status == 130
    assert extracted(reproduce(*options, *DROP)) == [("2020-dev-fan", "beats")]
    assert (frames(tmp_path), list(tmp_path.rglob("*.wav"))) == ([], [])


@pytest.mark.slow
def test_it_goes_on_after_being_killed_in_each_step(reproduce, arguments, zenodo, tmp_path):
    options = ("--edition", 2020, "--encoder", "beats", "--machine", "fan,pump")
    reproduce("--to", tmp_path / "calm", *options)
    to = tmp_path / "killed"
    zenodo.fail("dev_data_pump.zip", "stall")
    for moment in (
        zenodo.stalled.is_set,
        lambda: any(to.glob("frames/*/2020-dev-pump.zarr")),
        lambda: len(list(to.glob(".asdpool-sweep/*/*.npz"))) > 9,
    ):
        command = [*COMMAND, *map(str, (*arguments, "--to", to, *options, *DROP))]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
            while not moment():
                assert job.poll() is None
                time.sleep(0.002)
            job.kill()
    assert ("2020-dev-fan", "beats") not in extracted(reproduce("--to", to, *options, *DROP))
    assert outputs(to) == outputs(tmp_path / "calm")
    assert (frames(to), list(to.rglob("*.wav"))) == ([], [])


@pytest.mark.slow
def test_a_cluster_gives_the_same_tables(reproduce, attempt, client, tmp_path, monkeypatch):  # noqa: F811
    client.wait_for_workers(2, timeout=120)
    options, there = ("--edition", 2020, *FAN[2:]), ("--scheduler", client.scheduler.address)
    reproduce("--to", tmp_path / "here", *options)
    outcome = reproduce("--to", tmp_path / "there", *options, *there, *DROP)
    assert "measured on 2 x cpu" in outcome.out
    assert "standin-beats.pt" in outcome.noted("weights")
    assert outputs(tmp_path / "there") == outputs(tmp_path / "here")
    monkeypatch.setattr(plan, "code_digest", lambda _: "another")
    assert "lacks this version" in attempt("--to", tmp_path / "x", *options, *there).error


@pytest.mark.slow
def test_the_whole_study_despite_a_failing_server(
    reproduce, zenodo, as_published, tmp_path, monkeypatch
):
    settings = [point for one in Readings().claims for point in one.points.values()]
    use_grid(list(dict.fromkeys(one for one in settings if len(one.values) == 1)), monkeypatch)
    monkeypatch.setattr("asdpool.fetch.transfer.sleep", lambda _: None)
    zenodo.fail("api/records/3678171", 429, 503)
    zenodo.fail("dev_fan.zip", "cut", 500, "drop")
    zenodo.fail("eval_data_test_pump.zip", "corrupt")
    out = reproduce("--to", tmp_path, *DROP).out
    assert "104 of the 104 published figures were compared" in out
    assert len(re.findall(r"^(?:I|II|IV|V) .*  (?:yes|no)\b", out, re.MULTILINE)) == 104

    # Each figure again, from the sections' own terms and with the settings typed out.
    terms = {}
    for row in read_csv(tmp_path / "sweep/results.csv"):
        key = row["encoder"], row["pooling"], row["dataset"], row["part"]
        names = ("auc", "pauc") if "2020" in key[2] else ("auc_source", "auc_target", "pauc")
        own = terms.setdefault(key, {}).setdefault(row["machine"], [])
        own += [max(100 * float(row[name]), 1e-14) for name in names]

    def average(encoder, spec, parts=("dev", "eval")):
        return mean(
            mean(map(mean, own.values()))
            if key[2] == "DCASE2020"
            else harmonic_mean([term for machine in own.values() for term in machine])
            for key, own in terms.items()
            if key[:2] == (encoder, spec) and key[3] in parts
        )

    first, second, third, fourth = (
        read_csv(tmp_path / f"tables/table{n}.csv") for n in range(1, 5)
    )
    for row in second:
        assert float(row["ours"]) == pytest.approx(average(row["encoder"], row["setting"]))
        assert float(row["difference"]) == pytest.approx(float(row["ours"]) - float(row["paper"]))
    assert [first[0]["paper"], first[1]["paper's interval"]] == ["62.87", "[1.22, 3.33]"]
    assert float(first[3]["ours"]) == pytest.approx(average("eat-large", "mean"))
    swept = [
        r for r in read_csv(tmp_path / "sweep/tables/table1.csv") if r["encoder"] == "eat-large"
    ]
    assert [float(r["ours"]) for r in first] == pytest.approx([float(r["average"]) for r in swept])
    for row in third[:-4]:
        ours, paper = (average(row["encoder"], row[name], ["dev"]) for name in ("ours", "paper"))
        assert float(row["difference"]) == pytest.approx(ours - paper, abs=1e-9)
        assert ours >= paper - 1e-9
        start = "the same setting" if row["ours"] == row["paper"] else "another setting"
        assert row["within half a point"].startswith(start)
    gammas = {"openl3": 10, "beats": 19, "eat-large": 1, "dasheng": 20}
    shared = mean(average(name, "rdp:gamma=10") for name in gammas)
    own = mean(average(name, f"rdp:gamma={gamma}") for name, gamma in gammas.items())
    assert [float(r["ours"]) for r in fourth if r["pooling"] == "RDP"] == pytest.approx(
        [shared, own]
    )

    if shutil.which("pdflatex"):
        inputs = "".join(
            rf"\input{{{file.name}}}" for file in sorted(tmp_path.glob("tables/*.tex"))
        )
        preamble = r"\documentclass{article}\usepackage{graphicx}"
        document = rf"{preamble}\begin{{document}}{inputs}\end{{document}}"
        (tmp_path / "tables/all.tex").write_text(document)
        command = ["pdflatex", "-interaction=nonstopmode", "all.tex"]
        done = subprocess.run(command, cwd=tmp_path / "tables", capture_output=True, text=True)
        assert done.returncode == 0, done.stdout
        assert not re.search("Overfull|Float too large", done.stdout)
