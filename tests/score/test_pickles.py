import pickle
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose

from asdpool.score import KnnScorer, ReferenceModel


def test_every_kind_of_model_that_the_second_release_pickled_gives_its_scores():
    stored = pickle.loads((Path(__file__).parent / "second_release.pickle").read_bytes())
    assert len(stored) == 12
    for model, tests, scores, calibration in stored:
        assert_allclose(model.score(tests), scores, atol=1e-9)
        assert_allclose(model.calibration_scores(), calibration, atol=1e-9)


def test_a_pickle_of_this_release_is_not_fitted_again(monkeypatch):
    references = np.random.default_rng(0).normal(size=(20, 3))
    scorer = KnnScorer(alpha=0.5).fit(references)
    stored = pickle.dumps(scorer)
    monkeypatch.delattr(ReferenceModel, "__init__")
    scores = pickle.loads(stored).anomaly_score(references + 1)
    assert np.array_equal(scores, scorer.anomaly_score(references + 1))
