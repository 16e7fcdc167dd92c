import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from asdpool.common.errors import AsdpoolError
from asdpool.score.metrics import auc, harmonic_mean, pauc, precision_recall_f1, roc_curve


@given(st.integers(0, 2**32), st.integers(2, 120), st.sampled_from([1, 3, 20, 10**9]))
def test_figures_equal_scikit_learn(seed, count, levels):
    rng = np.random.default_rng(seed)
    labels = np.r_[0, 1, rng.random(count - 2) < rng.random()].astype(int)
    scores = rng.integers(levels, size=count) - 1.5
    decisions = rng.random(count) < rng.choice([0, 0.5])
    assert auc(labels, scores) == pytest.approx(sk.roc_auc_score(labels, scores), abs=1e-12)
    for rate in (0.1, 0.5):
        expected = sk.roc_auc_score(labels, scores, max_fpr=rate)
        assert pauc(labels, scores, max_fpr=rate) == pytest.approx(expected, abs=1e-12)
    curve = sk.roc_curve(labels, scores, drop_intermediate=False)[:2]
    np.testing.assert_array_equal(roc_curve(labels, scores), curve)
    rates = sk.precision_recall_fscore_support(labels, decisions, average="binary", zero_division=0)
    assert precision_recall_f1(labels, decisions) == pytest.approx(rates[:3], abs=1e-12)


def test_known_values():
    assert (auc([0, 1], [0, 1]), auc([0, 1], [1, 1]), auc([0, 1], [1, 0])) == (1, 0.5, 0)
    assert pauc([0, 1], [1, 0]) == pytest.approx(9 / 19, abs=1e-15)
    assert harmonic_mean([0.5, 1]) == pytest.approx(2 / 3, abs=1e-15)
    assert harmonic_mean([0, 1, 1]) == pytest.approx(3 * 2.220446049250313e-16, rel=1e-12, abs=0)


@pytest.mark.parametrize("figure", [auc, pauc])
def test_a_setting_does_not_depend_on_its_companions(figure):
    rng = np.random.default_rng(0)
    labels, scores = rng.random(97) < 0.4, rng.normal(size=(3, 4, 97))
    scores[1] = scores[1].round()
    alone = [[figure(labels, row) for row in block] for block in scores]
    np.testing.assert_array_equal(figure(labels, np.asfortranarray(scores)), alone)


@pytest.mark.parametrize(
    ("labels", "scores", "cause"),
    [
        ([0, 0], [1, 2], "both normal and anomalous"),
        ([], [], "both normal and anomalous"),
        ([0, 1], [1, np.nan], "finite"),
        ([0, 1], [1, 2, 3], "do not match"),
        ([-1, 1], [1, 2], "0 .normal. and 1"),
    ],
)
def test_bad_input_is_refused(labels, scores, cause):
    with pytest.raises(AsdpoolError, match=cause):
        auc(labels, scores)
