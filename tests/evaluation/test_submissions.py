import json
import re
from dataclasses import replace

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from asdpool.cli.scores import evaluate
from asdpool.common.errors import AsdpoolError
from asdpool.evaluation import evaluate_submission, load_truth, submission_files, summarise
from asdpool.evaluation.submissions import read_submission
from asdpool.extract.layouts import dataset_entries
from tests.evaluation.made_up import (
    ANONYMOUS,
    CLASSES,
    LABELLED,
    evaluator_files,
    listing,
    scored,
    write,
)

NUMBERED = list(enumerate(CLASSES))
SCORES, DECISIONS = (
    f"{kind}_fan_section_00_test.csv" for kind in ("anomaly_score", "decision_result")
)


@pytest.mark.parametrize(
    ("paths", "endings", "first_row"),
    [
        (
            [f"fan/test/{label}_id_00_{i:08}.npy" for i, (_, label) in NUMBERED],
            ["fan_id_00.csv"],
            "anomaly_id_00_00000001.wav",
        ),
        (
            [f"fan/{d}_test/section_00_{d}_test_{label}_{i:04}.wav" for i, (d, label) in NUMBERED],
            ["fan_section_00_source_test.csv", "fan_section_00_target_test.csv"],
            "section_00_source_test_anomaly_0001.wav",
        ),
        (
            [f"fan/test/{name}.wav.npy" for name in LABELLED],
            ["fan_section_00_test.csv"],
            "section_00_source_test_anomaly_0001_a.wav",
        ),
        (
            [f"6dB/fan/id_00/{label}/{i // 2}.flac" for i, (_, label) in NUMBERED],
            ["fan_id_00.csv"],
            "6dB/fan/id_00/anomaly/0.flac",
        ),
        (
            [f"m/test/{d}/{label}/a,{i}.wav" for i, (d, label) in NUMBERED],
            ["m_test.csv"],
            '"m/test/source/anomaly/a,1.wav"',
        ),
        (
            [f"m/test/{label}_{i}.wav" for i, (_, label) in NUMBERED],
            ["m_test.csv"],
            "anomaly_1.wav",
        ),
    ],
)
def test_a_written_submission_gives_the_same_metrics(tmp_path, paths, endings, first_row):
    entries, edition = dataset_entries(paths)
    sections = scored(entries)
    files = submission_files(sections, edition)
    prefixes = ["anomaly_score_"] + ["decision_result_"] * (edition != 2020)
    assert sorted(files) == [prefix + ending for prefix in prefixes for ending in endings]
    assert files[min(files)].startswith(f"{first_row},{float(sections[0].scores[0])!r}\n")
    if edition == 2020:
        sections = [replace(section, decisions=None) for section in sections]
    assert evaluate_submission(write(tmp_path, files)) == summarise(sections, edition)


def test_the_files_names_tell_a_later_edition_from_2021(tmp_path):
    sections = scored(listing(2023, fan=[name.removesuffix("_a") for name in LABELLED])[0])
    metrics = evaluate_submission(write(tmp_path, submission_files(sections, 2023)))
    assert metrics.official_score == summarise(sections, 2023).official_score


def test_a_runs_folder_may_cover_some_machines_but_a_bare_submission_may_not(tmp_path):
    truth = [write(tmp_path / "truth", evaluator_files("Vacuum", "shaker"))]
    entries, edition = listing(Vacuum=ANONYMOUS)
    sections = scored(load_truth(truth).label(entries, edition))
    metrics, out = summarise(sections, edition), tmp_path / "out"
    write(out / "submission", submission_files(sections, edition))
    with pytest.raises(AsdpoolError, match="give no labels"):
        evaluate_submission(out)
    with pytest.raises(AsdpoolError, match="no scores for shaker 00"):
        evaluate_submission(out, truth=truth)
    rows = [f"{entry.path},Vacuum,00,,,1,eval" for entry in entries]
    table = "\n".join(["path,machine,section,domain,label,score,part", *rows])
    write(out, {"metrics.json": json.dumps(metrics.to_json()), "scores.csv": table})
    evaluated = evaluate_submission(out, truth=truth)
    assert evaluated.sections == metrics.sections
    assert (evaluated.notes[0].kind, "shaker" in evaluated.notes[0]) == ("labels", True)


def test_the_baselines_file_names(tmp_path):
    sections = scored(listing(fan=LABELLED)[0])
    files = {
        name.replace("fan", "DCASE2024T2fan").replace(".csv", "_seed13711_id(0_)_Eval.csv"): text
        for name, text in submission_files(sections, 2024).items()
    }
    write(tmp_path / "teams/team/system", files)
    assert evaluate_submission(tmp_path) == summarise(sections, 2024)
    with pytest.raises(AsdpoolError, match="named as in DCASE 2024"):
        evaluate_submission(tmp_path, edition=2023)


HOSTILE = st.lists(st.sampled_from([*"aA/\\.%:_ \0\nß", "_id", "_section_", "_test", "x" * 120]))


@given(st.sets(HOSTILE.map("".join), min_size=1, max_size=4), st.sampled_from([2020, 2021, 2023]))
def test_machine_names_neither_leave_the_folder_nor_collide(machines, edition):
    (section,) = scored(listing(fan=LABELLED[:2])[0])
    files = submission_files(
        [replace(section, machine=m, decisions=None) for m in machines], edition
    )
    assert len({name.casefold() for name in files}) == len(machines)
    assert not any(re.search(r"[/\\:\0\n]", name) or len(name.encode()) > 255 for name in files)


@pytest.mark.parametrize("edition", [2020, 2021, 2023])
def test_machine_and_section_names_round_trip(tmp_path, edition):
    (section,) = scored(dataset_entries(["test/normal/a.wav"])[0])
    keys = [
        ("", ""),
        ("../x", "a_b"),
        ("Fan", "00"),
        ("a_id", ""),
        ("a_section_1", ""),
        ("fan", "00"),
    ]
    sections = [replace(section, machine=machine, section=name) for machine, name in keys]
    found, _ = read_submission(write(tmp_path, submission_files(sections, edition)))
    assert sorted((s.machine, s.section) for s in found.sections()) == keys


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        (SCORES, f"{LABELLED[0]}.wav,nan", "line 1: 'nan' is not a finite number"),
        (SCORES, f"{LABELLED[0]}.wav,0,5", "line 1: has more cells"),
        (SCORES, f"{LABELLED[0]}.wav,1\n{LABELLED[0]},2", "line 2: .* also on line 1"),
        (SCORES, "section_01_0000.wav,1", "line 1: .* not of section 00"),
        (SCORES, f"{LABELLED[0]}.wav,1", "must list the same clips"),
        (DECISIONS, f"{LABELLED[0]}.wav,0.5", "line 1: '0.5' is not 0 or 1"),
        (SCORES.replace("fan", "valve"), "", "decision_result_ file is missing"),
        (DECISIONS.replace("fan", "valve"), "", "anomaly_score_ file is missing"),
        ("anomaly_score_old.csv", "", "does not give a machine and a section"),
    ],
)
def test_a_faulty_submission_is_refused(tmp_path, name, text, cause):
    files = submission_files(scored(listing(fan=LABELLED)[0]), 2023)
    with pytest.raises(AsdpoolError, match=cause):
        evaluate_submission(write(tmp_path, files | {name: text}))


def test_a_submission_of_2021_needs_both_domains(tmp_path):
    files = submission_files(scored(listing(m=LABELLED)[0]), 2021)
    write(tmp_path, {name: text for name, text in files.items() if "source" in name})
    with pytest.raises(AsdpoolError, match="m 00 has no target score file"):
        evaluate_submission(tmp_path)


def test_the_command_prints_a_table_or_json(tmp_path):
    sections = scored(listing(fan=LABELLED)[0])
    metrics, folder = summarise(sections, None), write(tmp_path, submission_files(sections, None))
    table = CliRunner().invoke(evaluate, [str(folder)]).stdout
    assert f"Official score: {100 * metrics.official_score:.2f} % (development part)" in table
    assert f"{100 * metrics.sections[0].auc_target:.2f}" in table
    printed = CliRunner().invoke(evaluate, [str(folder), "--json"]).stdout
    assert json.loads(printed) == metrics.to_json()
