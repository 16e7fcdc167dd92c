import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asdpool import AsdpoolError
from asdpool.pipeline.presets import EncoderKey, choose_settings
from asdpool.pipeline.settings import FIELDS, Settings, expand_spec
from asdpool.score.calibration import needed_for, supported_rate


def settings_of(encoder, preset="paper", **overrides):
    [settings] = choose_settings(preset, overrides)([EncoderKey(encoder)])
    return settings


@pytest.mark.parametrize(
    ("encoder", "gamma", "preprocessing"),
    [
        ("openl3", 8, "none"),
        ("BEATs", 16, "none"),
        ("EAT_large", 1, "clamp+tanh"),
        ("eat-base", 1, "clamp+tanh"),
        ("dasheng", 20, "none"),
        ("hf:openai/whisper-tiny", 9, "none"),
    ],
)
def test_preset_paper_is_table_3(encoder, gamma, preprocessing):
    assert settings_of(encoder).to_json() == {
        "pool": f"rdp-gem:gamma={gamma},p=3",
        "preprocessing": preprocessing,
        "band_weights": False,
        "far_weight": None,
        "alpha": "varmin",
        "k": 1,
        "metric": "euclidean",
        "bands": "concat",
        "density_cap": None,
        "drop_isolated": False,
        "backend": "auto",
        "scorer": "knn",
        "transform": "none",
        "domains": "pooled",
        "normalisation": "log",
        "band_fusion": "rms",
        "members": "none",
        "fusion": "max",
        "references": "all",
        "target_references": "all",
        "seed": 0,
    }


def test_an_override_replaces_only_its_own_field():
    base = settings_of("eat-large", "robust").to_json()
    changed = settings_of("eat-large", "robust", pool="gem:p=1e+1+MAX", alpha=0, density_cap="none")
    assert changed.to_json() == base | {"pool": "gem:p=10+max", "alpha": 0.0, "density_cap": None}
    assert Settings.from_json(changed.to_json()) == changed


def test_ranges_in_fused_specs_multiply():
    assert len(expand_spec("rdp:gamma=0..4+gem:p=1..3")) == 15
    with pytest.raises(AsdpoolError, match="narrow"):
        expand_spec("rdp:gamma=0..999+gem:p=1..999")


@pytest.mark.parametrize(
    ("overrides", "cause"),
    [({"alpha": "lots"}, "varmin"), ({"k": 1.5}, "whole"), ({"gamma": 3}, "no setting 'gamma'")],
)
def test_bad_settings_name_the_cause(overrides, cause):
    with pytest.raises(AsdpoolError, match=cause):
        settings_of("logmel", **overrides)


@pytest.mark.parametrize("content", ["", "[]", '{"format": "other"}', '{"format": "asdpool-best"}'])
def test_a_preset_file_must_be_a_best_json(tmp_path, content):
    (tmp_path / "best.json").write_text(content)
    with pytest.raises(AsdpoolError, match=r"best\.json"):
        settings_of("logmel", tmp_path / "best.json")


@given(
    st.sampled_from(list(FIELDS)),
    st.text("maxenrdpgw-:=,.+0159einf ") | st.floats() | st.integers(),
)
def test_any_value_gives_settings_that_round_trip_or_our_error(name, value):
    with contextlib.suppress(AsdpoolError):
        settings = settings_of("logmel", **{name: value})
        assert Settings.from_json(settings.to_json()) == settings


def test_supported_rates():
    assert [needed_for(rate) for rate in (0.1, 0.05, 0.01, 0.03)] == [9, 19, 99, 33]
    assert supported_rate(0.05, 19, "recordings") == (0.05, [])
    rate, [note] = supported_rate(0.01, 19, "recordings")
    assert rate == 0.05
    assert note.kind == "rate"
    assert "99" in note
