"""Stored scores stay usable for as long as they are right, and no longer."""

import json
from dataclasses import dataclass, replace

import numpy as np
import pytest

from asdpool.pipeline.presets import EncoderKey, choose_settings
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.settings import FIELDS
from asdpool.search import store
from asdpool.search.store import SCORING_VERSION, canonical
from asdpool.search.store_upgrade import recipe_text
from tests.search.sweeps import RELEASE_SWEEPS, SWEEPS, sweep_all, unpack

RAISE_IT = (
    "A score has changed. If that is meant, raise SCORING_VERSION in asdpool/search/store.py, and "
    "pin the new scores with: python -m tests.search.sweeps"
)


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    return unpack("caches", tmp_path_factory.mktemp("caches"))


@pytest.fixture(scope="module")
def fresh(caches, tmp_path_factory):
    """The folder and the results of sweeps that found nothing stored."""
    out = tmp_path_factory.mktemp("fresh")
    return out, sweep_all(caches, out)


def entries(out):
    found = {}
    for file in out.glob(".asdpool-sweep/*/*.npz"):
        with np.load(file) as stored:
            rows = zip(json.loads(stored["facts"][()]), stored["scores"], strict=True)
            found |= {(file.parent.name, key): (scores, *facts) for (key, *facts), scores in rows}
    return found


def test_the_scoring_version_stands_for_these_scores(fresh, tmp_path):
    pinned, computed = entries(unpack(f"version-{SCORING_VERSION}", tmp_path)), entries(fresh[0])
    assert pinned.keys() <= computed.keys(), "A key has changed, so users would lose their scores."
    for key, (scores, fitted, _, failure) in pinned.items():
        new_scores, new_fitted, _, new_failure = computed[key]
        np.testing.assert_allclose(new_scores, scores, rtol=1e-5, atol=1e-5, err_msg=RAISE_IT)
        assert new_fitted == pytest.approx(fitted, rel=1e-5, abs=1e-5), RAISE_IT
        assert bool(new_failure) == bool(failure), RAISE_IT


def test_the_pinned_sweeps_vary_every_setting():
    assert set(FIELDS) <= {name for _, axes in SWEEPS for name in axes}


def test_what_the_release_stored_is_used(caches, fresh, tmp_path):
    again = sweep_all(caches, unpack("release", tmp_path), RELEASE_SWEEPS)
    for reused, computed in zip(again, fresh[1], strict=False):
        assert reused.computed == 0
        assert [row["score"] for row in reused] == [row["score"] for row in computed]


def test_a_new_scoring_version_uses_nothing_older(caches, fresh, tmp_path, monkeypatch):
    unpack("release", unpack(f"version-{SCORING_VERSION}", tmp_path))
    monkeypatch.setattr(store, "SCORING_VERSION", SCORING_VERSION + 1)
    assert sweep_all(caches, tmp_path, SWEEPS[:1])[0].computed == fresh[1][0].computed > 0


def test_a_new_field_changes_a_key_only_where_it_is_set():
    @dataclass(frozen=True)
    class Wider(Recipe):
        added: int = 0

    keys = [EncoderKey("a")]
    recipe = Recipe.of(choose_settings("robust", {})(keys), keys)
    wider = Wider(**vars(recipe))
    assert canonical(wider) == canonical(recipe) != canonical(replace(wider, added=1))
    assert recipe_text(canonical(replace(wider, added=1))) != recipe_text(canonical(recipe))
