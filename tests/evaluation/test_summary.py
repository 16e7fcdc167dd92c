import json
from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from asdpool.common.errors import AsdpoolError
from asdpool.evaluation import Rule, combine_terms, metric_rule, section_terms, summarise
from asdpool.extract.layouts import dataset_entries
from tests.evaluation.made_up import ANONYMOUS, LABELLED, listing, scored


def test_data_without_domains_averages_ids_and_then_machines():
    ids = ("a/id_00", "a/id_02", "b/id_00")
    paths = [
        f"{id_}/{kind}/{i}.wav" for id_ in ids for kind in ("normal", "abnormal") for i in range(9)
    ]
    sections = scored(dataset_entries(paths)[0])
    means = [
        np.mean([roc_auc_score(labels, s.scores, max_fpr=rate) for rate in (None, 0.1)])
        for s in sections
        for labels in [[entry.label == "anomaly" for entry in s.entries]]
    ]
    metrics = summarise(sections, None)
    assert metrics.rule is Rule.MEAN
    assert metrics.official_score == pytest.approx(np.dot(means, [0.25, 0.25, 0.5]), abs=1e-12)


@pytest.mark.parametrize("edition", [2020, 2021, 2023])
def test_terms_of_many_settings_give_exactly_the_summary(edition):
    machines = dict.fromkeys("abcd", LABELLED) | {"e": [n for n in LABELLED if "source" in n]}
    sections = scored(listing(**machines)[0])
    rule = metric_rule(edition, [])
    terms = [section_terms(rule, s.entries, [-s.scores, s.scores]) for s in sections]
    combined = combine_terms(rule, terms, [section.machine for section in sections])
    assert combined[1] == summarise(sections, edition).official_score


def test_parts_are_scored_apart_and_evaluation_leads():
    metrics = summarise(scored(listing(fan=LABELLED, Vacuum=LABELLED)[0]), 2023)
    vacuum, fan = metrics.sections
    assert metrics.official_score == metrics.parts["eval"].official_score == vacuum.score
    assert metrics.parts["dev"].official_score == fan.score != vacuum.score

    metrics = summarise(scored(listing(fan=LABELLED, Vacuum=ANONYMOUS)[0]), 2023)
    assert metrics.official_score == fan.score
    assert metrics.parts["eval"].official_score is None
    assert summarise(scored(listing(Vacuum=ANONYMOUS)[0]), 2023).official_score is None


@pytest.mark.parametrize(
    ("names", "fact", "has_score"),
    [
        ([name for name in LABELLED if "normal" in name], "anomalous", False),
        ([name for name in LABELLED if "source" in name], "auc_target", True),
        ([*LABELLED, ANONYMOUS[0]], "16 of 17", True),
        (ANONYMOUS, "--truth", False),
    ],
)
def test_what_a_figure_leaves_out_is_noted(names, fact, has_score):
    sections = scored(listing(fan=LABELLED, m=names)[0])
    metrics = json.loads(json.dumps(summarise(sections, None).to_json(), allow_nan=False))
    [note] = summarise(sections, None).notes
    assert (note.kind, "m 00" in note, fact in note) == ("labels", True, True)
    assert metrics["notes"] == [note]
    assert (metrics["sections"][1]["score"] is not None) == has_score
    terms = section_terms(Rule.ACROSS_DOMAINS, sections[1].entries, sections[1].scores)
    assert (terms is not None) == has_score


def test_a_score_that_is_not_finite_names_its_clip():
    (section,) = scored(listing(fan=LABELLED)[0])
    with pytest.raises(AsdpoolError, match=f"{section.entries[-1].path}: its score is not finite"):
        replace(section, scores=np.r_[section.scores[:-1], np.inf])
