"""What `asdpool reproduce` plans, checks and refuses before any work."""

import re
import socket

import pytest

from asdpool.common.files import system_lock
from asdpool.reproduction import plan
from tests.reproduction.conftest import FAN, SMALLEST
from tests.support import cli, ok

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")


def test_the_plan_writes_nothing_and_its_time_is_the_measured_one(
    reproduce, zenodo, tmp_path, monkeypatch
):
    ok("download", 2023, "--to", tmp_path / "a/data/2023", "--part", "dev", "--mirror", zenodo.url)
    monkeypatch.setattr(plan, "measure", lambda *_: (0.25, "cuda:0 (Stand-in)"))
    out = reproduce("--to", tmp_path / "a", *SMALLEST, "--plan").out
    # 7 x 14 clips of 0.25 s, and their headers
    assert re.search(r"about 98\.\d s to extract 24\.\d s of sound, measured on 1 x cuda:0", out)
    zenodo.requests.clear()
    out = reproduce("--to", tmp_path / "b", "--edition", 2020, "--encoder", "beats", "--plan").out
    assert out.index("Licence: ") < out.index("Download: ") < out.index("Disk: up to about")
    assert out.endswith("All checks have passed.\n")
    assert zenodo.fetched() == ["eval_data_list.csv"]
    assert not (tmp_path / "b").exists()


def test_all_problems_are_reported_at_once(zenodo, standins, tmp_path, monkeypatch):
    (to := tmp_path / "study").mkdir()
    (to / "report.html").write_text("mine")
    zenodo.replace("eval_data_list.csv", None)
    zenodo.replace("dcase2023_task2_evaluator", b"not an archive")
    monkeypatch.setattr(plan, "free_bytes", lambda _: 1000)
    options = ("--edition", "2020,2023", "--encoder", "beats,dasheng,eat", "--device", "cuda:99")
    options += ("--weights", f"eat={standins['eat-large']}")
    weights = f"dasheng={standins['beats']}"
    outcome = cli("reproduce", "--to", to, "--mirror", zenodo.url, *options, "--weights", weights)
    assert "because of the 7 problems" in outcome.error
    for cause in (
        "report.html exists and was not written by asdpool",
        "beats's weights cannot be downloaded",
        "is missing; dasheng needs",
        "cuda:99 is not available",
        "eval_data_list.csv: the server answers 404",
        "dcase2023_task2_evaluator",
        "the study needs about",
    ):
        assert cause in outcome.err
    assert "--no-labels" not in outcome.err
    assert not (to / "data").exists()


def test_a_scheduler_that_does_not_answer_is_one_of_the_problems(
    attempt, zenodo, tmp_path, monkeypatch
):
    monkeypatch.setattr("asdpool.common.cluster._CONNECT_SECONDS", 0.2)
    zenodo.replace("eval_data_list.csv", None)
    with socket.socket() as closed:  # ours, and not listening
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        outcome = attempt("--to", tmp_path, "--edition", 2020, *FAN[2:], "--scheduler", address)
    assert "because of the 2 problems" in outcome.error
    assert f"no Dask scheduler answers at {address}" in outcome.err


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--edition", 2021), "the paper has no edition '2021'"),
        (("--edition", ""), "the paper has no edition ''"),
        (("--edition", 2020, "--machine", "grinder"), "have no machine 'grinder'"),
        (("--encoder", "spectra"), "several views"),
        ((*FAN[:2], *FAN[4:], "--encoder", "bets"), "no encoder 'bets'"),
        (("--drop", "all"), "give frames, audio or both"),
        (("--preprocessing", "tanh"), "give a pair such as zero+tanh"),
        (("--weights", "other.pt"), "one file for each encoder"),
        (("--encoder", "eat,dasheng", "--weights", "x.pt"), "as NAME=PATH"),
    ],
)
def test_a_wrong_choice_is_one_line(attempt, tmp_path, options, cause):
    assert cause in attempt("--to", tmp_path, *options).error


def test_a_download_is_no_place_for_the_study_but_can_be_linked_into_it(
    attempt, reproduce, zenodo, tmp_path
):
    ok("download", 2023, "--to", tmp_path / "mine", "--machine", "fan", "--mirror", zenodo.url)
    assert "link this one there as data/YEAR" in attempt("--to", tmp_path / "mine", *FAN).error
    (tmp_path / "study/data").mkdir(parents=True)
    (tmp_path / "study/data/2023").symlink_to(tmp_path / "mine")
    assert "Download:" not in reproduce("--to", tmp_path / "study", *FAN, "--plan").out


def test_no_place_for_the_frames_is_found_before_any_download(attempt, zenodo, tmp_path):
    (tmp_path / "frames").symlink_to(tmp_path / "unmounted/frames")
    assert "frames is not a folder" in attempt("--to", tmp_path, *FAN).error
    assert not zenodo.fetched()


def test_a_second_run_in_the_folder_is_refused_but_may_plan(attempt, tmp_path):
    with system_lock(tmp_path / ".asdpool-reproduce.lock", timeout=0):
        assert "another reproduce is at work" in attempt("--to", tmp_path, *FAN).error
        assert attempt("--to", tmp_path, *FAN, "--plan").status == 0
