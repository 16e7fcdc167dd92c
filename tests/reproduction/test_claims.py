"""The published figures are typed in, so they are held against each other and against the paper."""

import re
from statistics import harmonic_mean, mean

import pytest

from asdpool.pipeline.presets import EncoderKey
from asdpool.reproduction.caches import frames_folder
from asdpool.reproduction.claims import ENCODERS, GRID, Readings, papers_point
from asdpool.reproduction.results import FigureCheck
from asdpool.storage import Provenance

CLAIMS = Readings().claims


def table(name):
    return [claim for claim in CLAIMS if claim.table == name]


def test_the_tables_agree_as_far_as_they_are_rounded():
    second = {item: one.value for one in table("II") for item in one.points.items()}
    fifth = table("V")
    for dev, evaluation, both in zip(fifth[::3], fifth[1::3], fifth[2::3], strict=True):
        assert harmonic_mean([dev.value, evaluation.value]) == pytest.approx(both.value, abs=0.1)
    for name in ENCODERS:
        parts = [one.value for one in fifth if name in one.points and len(one.parts) == 1]
        assert mean(parts) == pytest.approx(second[name, papers_point("rdp-gem", name)], abs=0.05)
    for claim in table("IV")[6:]:
        assert mean(map(second.get, claim.points.items())) == pytest.approx(claim.value, abs=0.01)
    for claim in CLAIMS:
        if claim.gain:
            [baseline, *_] = (
                one
                for one in table(claim.table)
                if one.points == dict.fromkeys(claim.points, claim.baseline)
            )
            assert claim.value - baseline.value == pytest.approx(claim.gain[0], abs=0.011)


def test_the_papers_settings_are_in_the_grid_and_are_those_of_its_preset():
    assert {point for one in table("III") for point in one.points.values()} <= set(GRID)
    for name in ENCODERS:
        [settings] = Readings().preset([EncoderKey(name)])
        assert settings.spec == papers_point("rdp-gem", name).spec


def test_every_figure_is_the_papers(shared):
    text = (shared / "paper.md").read_text(encoding="utf-8")

    def rows(name, pattern):
        after = text[text.index(f"TABLE {name}".ljust(len(name) + 6) + "\n" * (name != "I")) :]
        lines = re.split(r"\n(?:TABLE|Wilkinghoff \(|###)", after)[0].splitlines()
        found = (re.findall(pattern, line) for line in lines if "\t" in line)
        return [list(map(float, row)) for row in found if row]

    def by_column(found):
        return [value for column in zip(*found, strict=True) for value in column]

    for name in ("I", "II", "IV"):
        assert [one.value for one in table(name)] == by_column(rows(name, r"(\d\d\.\d\d)%"))
        gains = [one.gain for one in table(name) if one.gain]
        for n, pattern in enumerate((r"\t([-+]\S+) \[", r"\[(\S+),", r", (\S+)\]")):
            assert [one[n] for one in gains] == by_column(rows(name, pattern))
    assert [one.value for one in table("V")] == [x for row in rows("V", r"\d\d\.\d") for x in row]
    settings = [next(iter(one.points.values())).spec for one in table("III")]
    ours = [float(re.search(r"=([\d.]+)", spec)[1]) for spec in settings]
    assert ours == by_column(rows("III", r" = ([\d.]+)\$"))


@pytest.mark.parametrize(
    ("ours", "verdict"), [(0.662, "yes"), (0.652, "yes"), (0.66201, "no"), (0.65199, "no")]
)
def test_half_a_point_is_within(ours, verdict):
    assert FigureCheck(CLAIMS[-1], ours=ours, difference=ours - 0.657).verdict == verdict


def test_a_reading_of_the_pre_processing_is_eats_alone_and_moves_table_1():
    readings = Readings(preprocessing="zero+smooth-tanh")
    settings = readings.preset([EncoderKey("beats"), EncoderKey("eat-large")])
    assert [str(one.preprocessing) for one in settings] == ["none", "zero+smooth-tanh"]
    steps = [one.labels["pre-processing"] for one in readings.claims[:4]]
    assert steps == ["none", "smooth-tanh", "zero", "zero+smooth-tanh"]
    options = [one.option for one in readings.others("eat-large")]
    assert "--preprocessing clamp+tanh" in options
    assert readings.options[0] not in options


def test_the_name_of_a_folder_of_frames_never_changes():
    settings = {"precision": "fp32", "front_end": "torchopenl3"}
    made = Provenance(encoder="hf:a/b", bands=1, channels=4, weights="0" * 64, settings=settings)
    assert frames_folder(made) == "frames/hf-a-b-07a269f2"
