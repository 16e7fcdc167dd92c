import json
from dataclasses import replace

import numpy as np
import pytest

from asdpool.evaluation import evaluate_submission, submission_files
from asdpool.evaluation.submissions import read_submission
from tests.evaluation.made_up import write


@pytest.mark.parametrize("name", ["2021", "2022", "2025_dev", "synthetic", "synthetic_zero"])
def test_figures_equal_the_official_evaluators(shared, tmp_path, name):
    case = shared / "dcase/cases" / name
    expected = json.loads((case / "expected.json").read_text())
    truth = [] if name == "2025_dev" else [case]
    official = pytest.approx(expected["official_score"], rel=1e-12, abs=0)
    assert evaluate_submission(case / "submission", truth=truth).official_score == official

    folder = case / "submission"
    if "median" in expected["decisions"]:
        sections = read_submission(folder)[0].sections()
        sections = [replace(s, decisions=above_median(s, name)) for s in sections]
        folder = write(tmp_path, submission_files(sections, expected["edition"]))
    metrics = evaluate_submission(folder, truth=truth, edition=expected["edition"]).to_json()
    assert metrics["official_score"] == official
    assert metrics["notes"] == []
    ours = {(row["machine"], row["section"]): row for row in metrics["sections"]}
    assert ours.keys() == {(row["machine"], row["section"]) for row in expected["sections"]}
    for row in expected["sections"]:
        section = ours[row.pop("machine"), row.pop("section")]
        ending = f"_{row.pop('domain')}" if "domain" in row else ""
        figures = {key: section[key.removesuffix("_all") + ending] for key in row}
        assert figures == pytest.approx(row, abs=1e-12)


def above_median(section, case):
    files = np.array([entry.domain if case == "2021" else "" for entry in section.entries])
    return section.scores > [np.median(section.scores[files == file]) for file in files]
