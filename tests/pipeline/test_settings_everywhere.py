"""Ensembles, few references and the later settings, under score, sweep, best.json and fit."""

import json
import warnings

import numpy as np
import pytest

import asdpool
from asdpool.extract import import_arrays
from asdpool.pipeline.sampling import Sampling
from asdpool.pipeline.settings import format_members, parse_members
from asdpool.score import ReferenceModel, Scoring
from tests.score.plain import Plain
from tests.support import RATE, cli, dcase_names, frames_for, hum, ok, read_csv, scores_in, write

pytestmark = pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")

NAMES = dcase_names(train=16, tests=5)
NAMES += [f"fan/train/section_00_target_train_normal_{n:04d}_a.wav" for n in range(6)]
TRAIN, TEST = ([name for name in sorted(NAMES) if f"/{s}/" in name] for s in ("train", "test"))
TARGETS = ["target" in name for name in TRAIN]
FRAMES = {encoder: frames_for(NAMES, encoder, strength=0.6) for encoder in "ab"}


def pooled(encoder, pool, names):
    return np.array([pool(FRAMES[encoder][name], axis=0) for name in names])


def scores_of(results):
    return [row["score"] for row in results.rows()]


@pytest.fixture(scope="module")
def caches(tmp_path_factory):
    folder = tmp_path_factory.mktemp("caches")
    for encoder, frames in FRAMES.items():
        import_arrays(frames, folder / encoder, encoder=encoder)
    return folder / "a", folder / "b"


def test_members_differ_in_encoder_pooling_transform_and_scorer(caches, tmp_path):
    members = "encoder=B pool=mean scorer=lof:k=3 weight=2; transform=pca:components=4"
    ok(
        "score",
        *caches,
        "--out",
        tmp_path,
        "--pool",
        "max",
        "--members",
        members,
        "--fusion",
        "mean",
    )
    reduced = Scoring(transform="pca:components=4")
    plan = [
        ("a", np.max, reduced, 1),
        ("b", np.mean, Scoring(scorer="lof:k=3"), 2),
        ("b", np.max, reduced, 1),
    ]
    model = ReferenceModel(
        [pooled(*member[:2], TRAIN) for member in plan],
        [member[2] for member in plan],
        fusion="mean",
        weights=[member[3] for member in plan],
    )
    expected = model.score([pooled(*member[:2], TEST) for member in plan])
    assert list(scores_in(tmp_path).values()) == pytest.approx(expected, abs=1e-4)
    settings = json.loads((tmp_path / "metrics.json").read_text())["settings"]
    assert (settings["members"], settings["fusion"]) == (members, "mean")


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (
            " Pool = RDP-GEM: gamma=2, p=3  K=2 ;; weight=0.5;",
            "pool=rdp-gem:gamma=2,p=3 k=2; weight=0.5",
        ),
        ("preprocessing=clamp+tanh density-cap=none", "preprocessing=clamp+tanh density_cap=None"),
        ("encoder=hf:my/model layer=3", "encoder=hf:my/model layer=3"),
    ],
)
def test_members_as_people_type_them(text, clean):
    assert format_members(parse_members(text)) == clean
    assert parse_members(clean) == parse_members(text)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ("max; mean", "NAME=VALUE"),
        ("pool=max pool=mean", "; starts the next member"),
        ("fusion=rms", "cannot have 'fusion'"),
        ("weight=0", "weight must be a number above 0"),
        ("encoder=c", "matches none of the frames given, which are encoder=a"),
    ],
)
def test_bad_members_name_the_cause(caches, tmp_path, members, cause):
    for command in ("score", "sweep"):
        assert cause in cli(command, caches[0], "--out", tmp_path, "--members", members).error


def test_each_fused_encoder_takes_its_own_choice_from_best_json(caches, tmp_path):
    asdpool.sweep(caches, out=tmp_path, pool="max")
    best = json.loads((tmp_path / "best.json").read_text())
    best["encoders"]["b"]["settings"] |= {"pool": "mean", "scorer": "mahalanobis"}
    (tmp_path / "mine.json").write_text(json.dumps(best))
    plan = [("a", np.max), ("b", np.mean)]
    model = ReferenceModel(
        [pooled(*member, TRAIN) for member in plan], [Scoring(), Scoring(scorer="mahalanobis")]
    )
    assert scores_of(asdpool.score_cache(caches, preset=tmp_path / "mine.json")) == pytest.approx(
        model.score([pooled(*member, TEST) for member in plan]), abs=1e-4
    )


def test_every_later_setting_is_an_axis_and_part_of_best_json(caches, tmp_path):
    (grid := tmp_path / "grid.toml").write_text(
        'pool = "mean+max"\nscorer = ["lof:k=2..3"]\n'
        'transform = ["standardise", "pca:components=3"]\n'
        'domains = ["apart", "memmixup"]\nfusion = ["mean", "rms"]'
    )
    rows = asdpool.sweep(caches[0], out=tmp_path / "out", grid=grid)
    assert (
        len({tuple(row[n] for n in ("scorer", "transform", "domains", "fusion")) for row in rows})
        == 16
    )
    assert len({row["score"] for row in rows}) > 8
    chosen = asdpool.score_cache(caches[0], preset=tmp_path / "out/best.json")
    assert chosen.official_score == max(row["score"] for row in rows)


def test_the_domains_come_from_the_references(caches):
    x, y = (pooled("a", np.max, names) for names in (TRAIN, TEST))
    model = ReferenceModel([x], Scoring(domains="apart"), targets=TARGETS)
    results = asdpool.score_cache(caches[0], pool="max", domains="apart")
    assert scores_of(results) == pytest.approx(model.score([y]))
    assert scores_of(results) != pytest.approx(ReferenceModel([x], Scoring()).score([y]))


def test_knns_settings_under_another_scorer_get_a_note_and_cost_nothing(caches, tmp_path):
    options = ("--pool", "mean", "--scorer", "lof", "--k", "3")
    assert "k is a setting of scorer knn" in ok("score", caches[0], "--out", tmp_path, *options).err
    outcome = ok("sweep", caches[0], "--out", tmp_path / "a", *options, "--k", "4")
    assert "k is a setting of scorer knn" in outcome.err
    assert "2 results; 2 newly computed" in outcome.out  # the other is max, for Table I


@pytest.mark.parametrize("command", ["score", "sweep"])
@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seed": 1}, "seed changes nothing without --references"),
        ({"seed": 1, "references": 8}, None),
        ({"fusion": "rms"}, "fusion changes nothing with one member"),
        ({"fusion": "rms", "members": "k=1; k=2"}, None),
        ({"members": "pool=max; pool=gem"}, "pool changes nothing, since every member"),
    ],
)
def test_a_setting_that_changes_nothing_gets_a_note(caches, command, options, cause):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        (asdpool.sweep if command == "sweep" else asdpool.score_cache)(
            caches[0], pool="max", **options
        )
    said = {str(warning.message) for warning in caught if "changes nothing" in str(warning.message)}
    assert [text[: len(cause or "")] for text in said] == [cause] * bool(cause)


def test_table_1_shows_the_poolings_that_it_names_and_not_the_members(caches):
    plain, fused = (
        asdpool.sweep(caches[0], pool="max", members=members).files()["tables/table1.csv"]
        for members in ("none", "pool=gem; pool=rdp")
    )
    assert plain == fused


def test_best_json_keeps_what_differs_between_fused_encoders(caches, tmp_path):
    best = asdpool.sweep(caches, pool="max").best
    best["encoders"]["b"]["settings"] |= {"scorer": "lof:k=2", "bands": "each"}
    (mine := tmp_path / "mine.json").write_text(json.dumps(best))
    best = asdpool.sweep(caches, preset=mine, pool="mean", fuse=True).best
    expected = scores_of(asdpool.score_cache(caches, preset=mine, pool="mean"))
    mine.write_text(json.dumps(best))
    for order in (caches, caches[::-1]):
        results = asdpool.score_cache(order, preset=mine)
        assert scores_of(results) == expected
        assert results.official_score == best["encoders"]["a + b"]["selection_score"]


def test_draws_are_nested_seeded_and_have_the_targets_asked_for():
    small, large, other = (
        Sampling(n, 2, seed).draw(TARGETS) for n, seed in ((5, 1), (9, 1), (9, 2))
    )
    assert set(small) < set(large) != set(other)
    assert [(len(drawn), sum(TARGETS[n] for n in drawn)) for drawn in (small, large)] == [
        (5, 2),
        (9, 2),
    ]
    assert len(Sampling("all", 0).draw(TARGETS)) == 16
    for sampling in (Sampling(23), Sampling("all", 7), Sampling(2, 3)):
        with pytest.raises(asdpool.AsdpoolError, match="references"):
            sampling.draw(TARGETS)


def test_few_references_score_as_if_the_others_were_not_there(caches):
    results = asdpool.score_cache(
        caches[0], pool="max", alpha=1, references=6, target_references=1, seed=3
    )
    drawn = [TRAIN[n] for n in Sampling(6, 1, 3).draw(TARGETS)]
    plain = Plain(pooled("a", np.max, drawn))
    assert scores_of(results) == pytest.approx(plain.score(pooled("a", np.max, TEST), 1))
    assert results.sections[0].references == 6


def test_the_number_of_references_gives_a_curve_and_is_never_chosen(caches, tmp_path):
    axes = ("--pool", "max", "--pool", "mean", "--references", "4,8,99", "--seed", "0..2")
    outcome = ok("sweep", caches[0], "--out", tmp_path, *axes)
    assert "99 references are asked for, but there are only 22" in outcome.err
    rows = read_csv(tmp_path / "results.csv")
    assert len(rows) == 18
    curve = {
        (row["setting"], row["references"]): row for row in read_csv(tmp_path / "references.csv")
    }
    assert set(curve) == {(pool, n) for pool in ("max", "mean") for n in ("4", "8", "all")}
    draws = [
        float(row["score"]) for row in rows if (row["pooling"], row["references"]) == ("max", "8")
    ]
    assert [
        float(curve["max", "8"][key]) for key in ("mean", "lowest", "highest")
    ] == pytest.approx([np.mean(draws), min(draws), max(draws)])
    assert min(draws) < max(draws)
    best = json.loads((tmp_path / "best.json").read_text())
    assert best["settings"]["references"] == "all"
    assert best["selection_score"] == max(
        float(curve[pool, "all"]["mean"]) for pool in ("max", "mean")
    )
    assert "number of references" in (tmp_path / "report.html").read_text()


def test_a_detector_stores_every_later_setting(tmp_path):
    for number in range(24):
        write(tmp_path / f"normal/{'target' if number < 6 else 'source'}/{number}.wav", hum(number))
    settings = {
        "members": "pool=max scorer=kmeans:clusters=2; pool=mean transform=standardise weight=2",
        "fusion": "rms",
        "domains": "apart",
        "references": 20,
        "target_references": 5,
    }
    fitted = asdpool.Detector("logmel", **settings).fit(tmp_path / "normal")
    fitted.save(tmp_path / "pump")
    loaded, new = asdpool.Detector.load(tmp_path / "pump"), [hum("a"), hum("b", faulty=True)]
    assert loaded.detect(new, RATE) == fitted.detect(new, RATE)
    assert loaded.predict(new, RATE).tolist() == [0, 1]
    assert sum(reference.target for reference in loaded.fitted_.references) == 5
    assert "fusion rms" in loaded.describe()
    assert "of 20 recordings" in loaded.describe()
