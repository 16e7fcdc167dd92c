"""A program that follows a release's manual keeps working, and stored files keep their results."""

import json
from pathlib import Path

import pytest

import asdpool
from tests.release import surface

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=["first", "second", "third"])
def release(request):
    return Path(__file__).parent / request.param


def pinned(release, part):
    return json.loads((release / f"{part}.json").read_text())


def check_parameters(old, new, where):
    """Every old call still binds."""
    current = {name: (kind, optional) for name, kind, optional in new}
    for name, kind, optional in old:
        if kind.startswith("VAR_"):
            assert (kind, False) in current.values(), (where, name)
        else:
            assert current.get(name) in [(kind, optional), (kind, True)], (where, name)
    order = [name for name, kind, _ in old if kind in POSITIONAL]
    assert list(current)[: len(order)] == order, where
    required = {name for name, kind, optional in new if not (optional or kind.startswith("VAR_"))}
    assert required <= {name for name, *_ in old}, where


def check_members(old, new, where):
    for name, parameters in old.items():
        assert name in new, (where, name)
        if parameters is not None:
            check_parameters(parameters, new[name], f"{where}.{name}")


def check_equal(old, new, where):
    """Numbers may differ as processors round. Later releases may add keys."""
    if isinstance(old, dict):
        for key in old:
            check_equal(old[key], new[key], f"{where}.{key}")
    elif isinstance(old, list):
        for number, pair in enumerate(zip(old, new, strict=True)):
            check_equal(*pair, f"{where}[{number}]")
    else:
        expected = pytest.approx(old, rel=1e-4, abs=1e-4) if isinstance(old, float) else old
        assert new == expected, where


def test_names_and_signatures(release):
    names = surface.exported_names()
    for name, old in pinned(release, "names").items():
        assert name in names
        if "parameters" in old:
            check_parameters(old["parameters"], names[name]["parameters"], name)
        check_members(old.get("members", {}), names[name].get("members"), name)


def test_attributes_of_what_is_returned(release):
    objects = surface.returned_objects(release)
    for name, old in pinned(release, "objects").items():
        check_members(old, surface.members(objects[name]), name)


def test_commands_and_options(release):
    commands = surface.commands()
    for name, options in pinned(release, "commands").items():
        assert {key for key, new in commands[name].items() if new["required"]} <= set(options)
        for key, old in options.items():
            new = commands[name][key]
            assert new["flag"] == old["flag"], (name, key)
            assert new["required"] <= old["required"], (name, key)
            assert new["repeatable"] >= old["repeatable"], (name, key)
            for listed in ("spellings", "choices"):
                assert set(new[listed]) >= set(old[listed]), (name, key)


def test_output_files_and_their_columns(release, tmp_path):
    forms = surface.output_forms(release, tmp_path)
    for name, old in pinned(release, "outputs").items():
        if name.endswith(".json"):
            assert set(old) <= set(forms[name]), name
        else:
            assert forms[name][: len(old)] == old, name


def test_stored_files_keep_their_scores_and_decisions(release, tmp_path):
    expected = pinned(release, "results")
    if release.name in ("first", "second"):  # the long recording's note is now a refusal
        expected[surface.FIRST_DETECTOR.name][2][2].pop("notes", None)
        expected["detector.asd"][2][2].pop("threshold", None)  # and its threshold is higher
    check_equal(expected, surface.stored_results(release, tmp_path), "")


def test_a_stored_detector_still_scores_what_it_refuses_to_judge(release):
    detector, heard = asdpool.Detector.load(surface.FIRST_DETECTOR), surface.recordings()
    expected = [
        found["score"] for found in pinned(release, "results")[surface.FIRST_DETECTOR.name][2]
    ]
    assert detector.anomaly_score(heard, surface.RATE) == pytest.approx(expected, rel=1e-4)
    with pytest.raises(asdpool.AsdpoolError, match="--window"):
        detector.detect(heard, surface.RATE)


@pytest.mark.parametrize(
    "new",
    [
        lambda a, *, c=2: None,
        lambda b, a=1, *, c=2: None,
        lambda a, b, *, c=2: None,
        lambda a, *, b=1, c=2: None,
        lambda a, b=1, *, c=2, d: None,
    ],
)
def test_a_broken_signature_is_noticed(new):
    old = surface.parameters(lambda a, b=1, *, c=2: None)
    check_parameters(old, surface.parameters(lambda a, b=1, e=0, *, c=2, d=3: None), "")
    with pytest.raises(AssertionError):
        check_parameters(old, surface.parameters(new), "")
