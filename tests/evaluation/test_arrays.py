import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import asdpool
from asdpool import AsdpoolError, official_metrics

LABELS, DOMAINS = np.tile([0, 1], 20), np.repeat([0, 1], 20)
SCORES = np.random.default_rng(0).random(40) + 0.3 * LABELS


def test_without_domains_it_is_the_mean_of_auc_and_pauc():
    areas = [roc_auc_score(LABELS, SCORES, max_fpr=rate) for rate in (1, 0.1)]
    for labels in (LABELS, LABELS == 1, 1.0 * LABELS, np.array(["normal", "Anomaly"])[LABELS]):
        assert official_metrics(labels, SCORES).official_score == pytest.approx(np.mean(areas))


def test_with_domains_it_is_the_harmonic_mean():
    terms = [roc_auc_score(LABELS, SCORES, max_fpr=0.1)]
    for domain in (0, 1):
        counted = (domain == DOMAINS) | (LABELS == 1)
        terms.append(roc_auc_score(LABELS[counted], SCORES[counted]))
    metrics = official_metrics(LABELS, SCORES, domains=DOMAINS)
    assert metrics.official_score == pytest.approx(3 / np.sum(1 / np.array(terms)))
    assert metrics.to_json()["asdpool_version"] == asdpool.__version__
    assert official_metrics(LABELS, SCORES, domains=DOMAINS, edition=2021).rule == "within-domains"


def test_unlabelled_clips_are_left_out_with_a_warning():
    with pytest.warns(asdpool.AsdpoolWarning, match="40 of 42"):
        metrics = official_metrics([*LABELS, None, np.nan], [*SCORES, 9, 9])
    assert metrics.official_score == official_metrics(LABELS, SCORES).official_score


def test_a_notebook_shows_names_as_text():
    page = official_metrics(LABELS, SCORES, machines=["<script>"] * 40)._repr_html_()
    assert "<td>&lt;script&gt;</td>" in page
    assert "<script" not in page


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"labels": 2 * LABELS - 1}, "labels holds '-1'"),
        ({"labels": LABELS[1:]}, "one for each of 40"),
        ({"labels": 0 * LABELS}, "both normal and anomalous"),
        ({"scores": SCORES[None]}, "scores has shape"),
        ({"scores": [np.nan, *SCORES[1:]]}, "clip 0: its score is not finite"),
        ({"edition": 2023}, "needs domains"),
        ({"parts": ["dev", "eval"] * 20}, "in two parts"),
    ],
)
def test_bad_arrays(given, cause):
    with pytest.raises(AsdpoolError, match=cause):
        official_metrics(**{"labels": LABELS, "scores": SCORES} | given)
