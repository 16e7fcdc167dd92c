"""The quick path for a view's settings gives what the general scorers give."""

import pickle

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.score import ReferenceModel
from asdpool.score.member_model import StackedMember
from asdpool.score.stacked import STANDARDISED


def members(count, seed, silent):
    random = np.random.default_rng(seed)
    made = [random.normal(80, 2, (count, 3, width)).astype(np.float32) for width in (4, 70)]
    made[0][:, 0, 1] = 5
    if silent:
        made[1][:, 2] = 0
    return made


def results(references, groups, tests):
    model = ReferenceModel(references, STANDARDISED, groups=groups, fusion="rms")
    why = model.explain(tests)
    scores = model.score(tests), model.held_out_scores(), model.calibration_scores()
    facts = model.isolated, model.centre, model.log_step, model.alpha, model.dominant() or 0
    return model, [*scores, *facts, why.member, why.evidence, why.nearest]


@pytest.mark.parametrize(
    ("count", "windows", "silent"), [(3, 1, False), (24, 1, True), (21, 3, False)]
)
def test_it_agrees_with_the_general_scorers(count, windows, silent):
    references, groups = members(count, 0, silent), np.arange(count) // windows
    references[0][-1] += 300  # is dropped, where there are enough to tell
    pairs = zip(members(4, 1, False), references, strict=True)
    tests = [np.concatenate([new, old[:1]]) for new, old in pairs]
    model, quick = results(references, groups, tests)
    other, general = results([member.astype(float) for member in references], groups, tests)
    assert [type(m._models[0]) is StackedMember for m in (model, other)] == [True, False]
    assert len(model.isolated) == (count > 3)
    for pair in zip(quick, general, strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-9)
    alone = [model.score([member[n : n + 1] for member in tests])[0] for n in range(5)]
    np.testing.assert_allclose(alone, quick[0], rtol=1e-12)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).score(tests), quick[0])
    np.testing.assert_allclose(model.score([member.astype(float) for member in tests]), quick[0])


def test_copies_within_a_band_are_left_to_the_general_scorers():
    [references, _] = members(6, 0, False)
    references[1, 2] = references[0, 2]
    assert type(ReferenceModel([references], STANDARDISED)._models[0]) is not StackedMember


def test_bad_tests_are_refused():
    [references, wider] = members(6, 0, False)
    model = ReferenceModel([references], STANDARDISED)
    assert model.score([references[:0]]).shape == (0,)
    for tests, cause in [(wider, "3 x 70"), (references * np.float32("nan"), "NaN")]:
        with pytest.raises(AsdpoolError, match=cause):
            model.score([tests])
