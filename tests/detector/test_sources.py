"""A detector that listens through several layers."""

import numpy as np
import pytest

from asdpool import Detector
from tests.layered import stack  # noqa: F401
from tests.support import cli, dcase_names, ok, scores_in, write_sounds


@pytest.mark.usefixtures("stack")
@pytest.mark.parametrize(
    "choice",
    [["--layer=2", "--layer=4"], ["--layer=all"], ["--members=layer=1 pool=max; layer=2"]],
)
def test_fit_fuses_layers_as_score_does(tmp_path, choice):
    data = write_sounds(tmp_path / "data", dcase_names(tests=1), seconds=0.1)
    ok("run", data, "--out", tmp_path / "out", "--preset=robust", *choice)
    options = ["--out", tmp_path / "a.asd", "--encoder=logmel", *choice]  # which `stack` replaces
    assert "layers " in ok("fit", data / "fan/train", *options).out
    scores = scores_in(tmp_path / "out")
    heard = Detector.load(tmp_path / "a.asd").detect([data / path for path in scores])
    np.testing.assert_allclose(
        [verdict.score for verdict in heard], list(scores.values()), rtol=1e-5
    )
    assert all(verdict.alarm for verdict in heard if "anomaly" in verdict.path)


def test_an_encoder_without_layers_refuses_several(tmp_path):
    options = ["--out", tmp_path / "a.asd", "--encoder=logmel", "--layer=1..2"]
    assert "layers" in cli("fit", tmp_path, *options).error
