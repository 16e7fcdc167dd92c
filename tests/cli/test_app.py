import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import asdpool
from asdpool.common.jit import COMPILING
from asdpool.extract import import_arrays
from tests.support import (
    cli,
    dcase_names,
    frames_for,
    ok,
    process,
    read_csv,
    scores_in,
    write_sounds,
)


@pytest.fixture
def data(tmp_path):
    return write_sounds(tmp_path / "data")


@pytest.mark.slow
def test_the_demo_says_that_it_is_synthetic_and_finds_the_faults(tmp_path):
    assert "synthetic" in ok("demo", "--out", tmp_path).out.splitlines()[0]
    assert json.loads((tmp_path / "metrics.json").read_text())["official_score"] > 0.7


def test_info_convert_and_scoring_without_the_audio(data, tmp_path):
    ok("run", data, "--out", tmp_path / "a")
    shutil.rmtree(data)
    ok("convert", tmp_path / "a/logmel.zarr", tmp_path / "b.h5")
    shown = ok("info", tmp_path / "b.h5", "--verify").out
    assert re.search(
        r"encoder +logmel.*\(14, 8, 16\) float32.*fan +00 +dev +12 +6 +6", shown, re.DOTALL
    )
    ok("score", tmp_path / "b.h5", "--out", tmp_path / "b", "--threads", 1)
    for name in ("scores.csv", "metrics.json", "report.html"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()


def test_a_manifest_gives_the_scores_of_the_folder(data, tmp_path):
    rows = [f"{name.replace('/', chr(92))};{name.split('/')[1]}" for name in dcase_names()]
    (data / "list.csv").write_text("\r\n".join(["Path;Split", *rows]), encoding="utf-16")
    ok("run", data, "--out", tmp_path / "a")
    ok("run", data / "list.csv", "--out", tmp_path / "b")
    assert scores_in(tmp_path / "a") == scores_in(tmp_path / "b")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run empty --out out", "empty: holds no"),
        ("run absent --out out", "absent: no such"),
        ("run data --out out --pool rdp:gamma=-1", "gamma"),
        ("run data --out out --pool median", "median"),
        ("run data --out out --alpha much", "much"),
        ("run data --out out --preset best", "best"),
        ("run data --out out --encoder other", "other"),
        ("run data --out out --false-alarm-rate 5", "fraction"),
        ("run data --out out --threads 0", "thread"),
        ("run data", "--out"),
        ("extract data --cache data", "data"),
        ("score data --out out", "not an asdpool cache"),
        ("sweep data --out out --pool rdp:gamma=0..1e9", "gamma"),
        ("fit empty --out out", "empty holds no"),
        ("detect out data", "out"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(data, monkeypatch, arguments, cause):
    monkeypatch.chdir(data.parent)
    os.mkdir("empty")
    outcome = cli(*arguments.split())
    assert cause in outcome.error
    assert (outcome.out, outcome.err) == ("", outcome.error + "\n")
    assert sorted(os.listdir()) == ["data", "empty"]
    assert os.listdir("data") == ["fan"]


def test_a_file_that_ends_early_does_not_pass_for_an_interruption(monkeypatch, tmp_path):
    def cut_short(*_, **__):
        raise EOFError("ran out of input")

    monkeypatch.setattr("asdpool.detector.detector.Detector.load", cut_short)
    outcome = cli("detect", tmp_path / "a.asd", tmp_path)
    assert outcome.status == 2
    assert "ran out of input" in outcome.err


def test_only_our_own_outputs_are_replaced(tmp_path):
    out = tmp_path / "out"
    for machine in ("fan", "valve"):
        import_arrays(frames_for(dcase_names(machine)), tmp_path / machine)
    (out / "submission").mkdir(parents=True)
    (out / "report.html").write_text("mine")
    assert "not written by asdpool" in cli("score", tmp_path / "fan", "--out", out).error
    (out / "report.html").rename(out / "submission/mine.csv")
    for machine in ("fan", "valve"):
        ok("score", tmp_path / machine, "--out", out)
    assert sorted(os.listdir(out / "submission")) == [
        "anomaly_score_valve_section_00_test.csv",
        "decision_result_valve_section_00_test.csv",
        "mine.csv",
    ]
    assert "not a folder" in cli("score", tmp_path / "fan", "--out", out / "scores.csv").error


def test_names_stay_text(tmp_path):
    machine, encoder = "=1+1 <script>[bold]\x1b[31m$x$", r"<i>\input{a}_%|"
    import_arrays(frames_for(dcase_names(machine)), tmp_path / "cache", encoder=encoder)
    printed = ok("score", tmp_path / "cache", "--out", tmp_path / "a").out
    printed += ok("sweep", tmp_path / "cache", "--out", tmp_path / "b", "--pool", "gem:p=1..2").out
    assert r"<script>[bold]\x1b[31m" in printed
    assert "\x1b" not in printed
    for out, table in (("a", "scores.csv"), ("b", "results.csv")):
        page = (tmp_path / out / "report.html").read_text()
        assert "<script" not in page
        assert "&lt;i&gt;" in page
        assert not re.search(r"(src|href)=\"(?!data:)", page)
        assert read_csv(tmp_path / out / table)[0]["machine"] == f"'{machine}".replace(
            "\x1b", "<U+001B>"
        )
    assert r"{\textbackslash}input\{a\}\_\%" in (tmp_path / "b/tables/table2.tex").read_text()
    assert r"\<i\>\\input{a}\_%\|" in (tmp_path / "b/tables/table2.md").read_text()


def imports_of(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "asdpool", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    return set(re.findall(r"\| +([\w.]+)$", done.stderr, re.MULTILINE))


def test_commands_import_only_what_they_need(tmp_path):
    assert not imports_of("--help") & {"numpy", "rich"}
    import_arrays(frames_for(dcase_names()), tmp_path / "cache")
    imported = imports_of("score", tmp_path / "cache", "--out", tmp_path / "out", "--threads=2")
    assert "numba" in imported
    assert not imported & {"torch", "faiss", "sklearn", "zarr", "soundfile", "av", "distributed"}


@pytest.mark.slow
def test_an_install_without_any_writable_folder_runs(data, tmp_path):
    """Files stand where the caches would go, since permissions do not stop root."""
    install = tmp_path / "install/asdpool"
    shutil.copytree(
        Path(asdpool.__file__).parent, install, ignore=shutil.ignore_patterns("__pycache__")
    )
    for folder in [install, *(path for path in install.rglob("*") if path.is_dir())]:
        (folder / "__pycache__").touch()
    environment = {
        k: v for k, v in os.environ.items() if not k.startswith(("XDG_", "NUMBA_", "MPL"))
    }
    environment["HOME"] = os.devnull
    arguments = ("run", data, "--out", tmp_path / "out", "--pool", "max", "--alpha", 0)
    outcome = process(*arguments, cwd=install.parent, env=environment)
    assert (outcome.status, outcome.err) == (0, f"{COMPILING}\n")
    assert len(scores_in(tmp_path / "out")) == 12
