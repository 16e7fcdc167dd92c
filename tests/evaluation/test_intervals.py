import numpy as np
import pytest
from scipy import stats

import asdpool
from asdpool.common.clips import Entry
from asdpool.evaluation import Rule, combine_terms, section_terms
from asdpool.evaluation.intervals import paired_difference
from asdpool.evaluation.jackknife import ClipRanking, Unit, figures_without_each
from asdpool.evaluation.rules import Classes
from asdpool.extract import extract_frames
from scripts.intervals import (
    CASES,
    DESIGNS,
    coverage,
    figure_interval,
    held,
    mean_interval,
    select_on_noise,
)


def clips(each):
    return [
        Entry(path="", domain=domain, label=label)
        for domain in ("source", "target")
        for label in ("normal", "anomaly")
        for _ in range(each)
    ]


def ranking(rule, entries, scores, machine="", section=0):
    scores = np.asarray(scores, float)
    terms = section_terms(rule, entries, scores)
    return ClipRanking("", machine, section, rule, Classes(entries), scores, terms)


def test_a_mean_has_students_interval_and_p_value():
    values = [0.1, -0.05, 0.2, 0.12, 0.03]
    found, test = mean_interval(values, Unit.SECTIONS), stats.ttest_1samp(values, 0)
    assert [found.low, found.high] == pytest.approx(test.confidence_interval())
    assert found.p_value == pytest.approx(test.pvalue)


@pytest.mark.parametrize("rule", Rule)
@pytest.mark.parametrize(("each", "levels"), [(2, 3), (5, 1), (11, 4), (11, 30), (16, 10**9)])
def test_leaving_out_a_clip_equals_scoring_the_rest(rule, each, levels):
    entries = [*clips(each), Entry(path="unlabelled")]
    scores = np.random.default_rng(each).integers(levels, size=(2, 3, len(entries)))
    sections = [ranking(rule, entries, own, name) for own, name in zip(scores, "ab", strict=True)]
    found = np.concatenate([own for _, own in figures_without_each(sections, Unit.CLIPS)], -1)
    for clip in range(4 * each):
        rest = entries[:clip] + entries[clip + 1 :]
        terms = section_terms(rule, rest, np.delete(scores[0], clip, -1))
        expected = combine_terms(rule, [terms, sections[1].terms], "ab")
        assert found[:, clip] == pytest.approx(expected, abs=1e-12)


def test_leaving_out_a_section_survives_a_term_of_zero():
    entries, rule = clips(4), Rule.ACROSS_DOMAINS
    scores = np.random.default_rng(0).random((5, 16))
    scores[2] = [entry.label == "normal" for entry in entries]
    sections = [ranking(rule, entries, own, section=n) for n, own in enumerate(scores)]
    [(_, found)] = figures_without_each(sections, Unit.SECTIONS)
    terms = np.array([one.terms for one in sections])
    expected = [combine_terms(rule, np.delete(terms, n, 0), "aaaa") for n in range(5)]
    assert found == pytest.approx(expected, rel=1e-9, abs=0)


def test_over_sections_a_plain_mean_gives_the_paired_t_test():
    scores = np.random.default_rng(0).random((2, 7, 20))
    ours, theirs = (
        [ranking(Rule.MEAN, clips(5), own, str(n)) for n, own in enumerate(side)] for side in scores
    )
    a, b = (np.array([one.terms.mean() for one in side]) for side in (ours, theirs))
    test = stats.ttest_rel(a, b)
    for found in (paired_difference([ours], [theirs]), mean_interval(a - b, Unit.SECTIONS)):
        assert (found.low, found.high) == pytest.approx(test.confidence_interval())
        assert found.p_value == pytest.approx(test.pvalue, rel=1e-5)
        assert found.basis == "7 sections"


def test_only_equal_rankings_give_an_interval_of_no_width():
    entries = clips(10)
    noise = np.random.default_rng(0).random((2, 40))
    perfect = noise + [2 * (entry.label == "anomaly") for entry in entries]
    first, second, scaled, blind = (
        [ranking(Rule.MEAN, entries, own)] for own in (*perfect, 3 * perfect[0], np.zeros(40))
    )
    same = paired_difference([first], [scaled])
    assert (same.low, same.high, same.p_value) == (0, 0, 1)
    tied = paired_difference([first], [second])
    assert (tied.low, tied.high, tied.p_value) == (-3 / 20, 3 / 20, 1)
    clear = paired_difference([first], [blind])
    assert (clear.low, clear.high) == pytest.approx((0.35, 0.65))
    assert 0 < clear.p_value < 0.001
    alone = figure_interval(first)
    assert (alone.low, alone.high) == pytest.approx((0.85, 1))


@pytest.mark.parametrize("case", ["noise", "a real gain"])
@pytest.mark.parametrize("design", [DESIGNS[0], DESIGNS[3], DESIGNS[9]], ids=lambda one: one.unit)
def test_each_unit_covers(design, case):
    assert 93 <= coverage(design, CASES[case], 1500)[0] <= 97


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS, ids=str)
def test_every_design_covers(design):
    for name, shifts in CASES.items():
        difference, figure = coverage(design, shifts, 4000)
        assert 93 <= difference <= 97
        assert name != "a real gain" or 93 <= figure <= 97


@pytest.mark.slow
@pytest.mark.parametrize("design", [DESIGNS[4], DESIGNS[9]], ids=lambda one: one.unit)
def test_selecting_on_noise_gains_nothing_held_out(design):
    held_out, average = zip(*select_on_noise(design, 20, 1000), strict=True)
    assert 0.93 <= np.mean([one.low <= 0 <= one.high for one in held_out]) <= 0.97
    assert abs(np.mean([one.value for one in held_out])) < 0.005
    assert np.mean([one.value for one in average]) > 0.03


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
@pytest.mark.parametrize(("data", "trials"), [("dcase2023", 30_000), ("mimii", 4000)])
def test_real_scores_are_covered(shared, tmp_path, data, trials):
    """Shuffled labels leave no difference. Clips drawn anew from the real ones leave theirs."""
    extract_frames(shared / "audio" / data, tmp_path / "cache")
    both = [asdpool.score_cache(tmp_path / "cache", preset=one) for one in ("robust", "paper")]
    rule, random = both[0].metrics.rule, np.random.default_rng(0)
    for shuffled in (True, False):
        ours, theirs = [], []
        for pair in zip(*(results.sections for results in both), strict=True):
            first = pair[0].scored
            classes, rows = (
                Classes(first.entries),
                np.tile(np.arange(len(first.entries)), (trials, 1)),
            )
            if shuffled:
                rows = random.permuted(rows, axis=1)
            for members in () if shuffled else classes.strata:
                rows[:, members] = random.choice(np.flatnonzero(members), rows[:, members].shape)
            for side, own in zip((ours, theirs), pair, strict=True):
                scores = own.scored.scores[rows]
                side.append(ranking(rule, first.entries, scores, first.machine, first.section))
        # The same ids are in every draw, so only their clips vary unless labels are shuffled.
        found = paired_difference([ours], [theirs], None if shuffled else Unit.CLIPS)
        print(
            data, shuffled, found.unit, rate := held(found, 0 if shuffled else found.value.mean())
        )
        assert 93 <= rate <= 97
