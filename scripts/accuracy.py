"""Print the figures of docs/measurements.md: ``accuracy.py VALVE MIMII [ENCODER ...]``.

VALVE is a folder with one section in the DCASE layout, and MIMII one in MIMII's.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
from intervals import figure_interval, mean_interval

import asdpool
from asdpool.evaluation.intervals import paired_difference
from asdpool.evaluation.jackknife import ClipRanking, Unit
from asdpool.evaluation.rules import Classes
from asdpool.extract import extract_frames, import_arrays, load_encoder
from asdpool.storage import open_cache

SETTINGS = {
    "mean pooling": {"pool": "mean"},
    "max pooling": {"pool": "max"},
    "paper": {"preset": "paper"},
    "robust": {"preset": "robust"},
}
BACK_ENDS = [
    *(("scorer", name) for name in ("mean-knn", "lof", "mahalanobis", "gmm")),
    *(("scorer", name) for name in ("kmeans:clusters=4", "pca-residual:components=4")),
    *(("transform", name) for name in ("standardise", "pca:components=8", "whiten:components=8")),
    *(("domains", name) for name in ("smote:ratio=1", "memmixup:k=10", "apart")),
]


def ranking(cache, **settings):
    """The scores of the cache's one section."""
    results = asdpool.score_cache(cache, **settings)
    section, rule = results.sections[0].scored, results.metrics.rule
    classes = Classes(section.entries)
    return [
        ClipRanking("", "", "", rule, classes, section.scores, classes.terms(rule, section.scores))
    ]


def fold_areas(cache, **settings):
    """Each id's AUC within folds."""
    return np.array(
        [section.fold_auc for section in asdpool.score_cache(cache, **settings).sections]
    )


def with_interval(found):
    return f"{100 * found.value:.1f} [{100 * found.low:.1f}, {100 * found.high:.1f}]"


def compare_settings(encoder, valve, mimii):
    rankings = {name: ranking(valve, **chosen) for name, chosen in SETTINGS.items()}
    areas = {name: fold_areas(mimii, **chosen) for name, chosen in SETTINGS.items()}
    rows = {
        name: (figure_interval(rankings[name]), mean_interval(areas[name], Unit.SECTIONS))
        for name in SETTINGS
    }
    rows["robust less paper"] = (
        paired_difference([rankings["robust"]], [rankings["paper"]]),
        mean_interval(areas["robust"] - areas["paper"], Unit.SECTIONS),
    )
    bases = (interval.basis for interval in rows["paper"])
    print(f"| {encoder} | intervals over | {' | '.join(bases)} |")
    for name, pair in rows.items():
        print(f"| {encoder} | {name} | {' | '.join(map(with_interval, pair))} |")


def compare_back_ends(valve, mimii):
    """Each with its difference from plain knn: under max pooling, and the valve under robust."""
    plain = None
    for name, value in [("scorer", "knn"), *BACK_ENDS]:
        chosen = {name: value, "false_alarm_rate": None}
        rankings = [
            ranking(valve, **SETTINGS[base], **chosen) for base in ("max pooling", "robust")
        ]
        areas = fold_areas(mimii, pool="max", **chosen)
        plain = plain or (rankings, areas)
        pooled, robust = (
            [figure_interval(ranked), paired_difference([ranked], [other])]
            for ranked, other in zip(rankings, plain[0], strict=True)
        )
        folded = [mean_interval(values, Unit.SECTIONS) for values in (areas, areas - plain[1])]
        cells = map(with_interval, pooled + folded + robust)
        print(f"| `--{name} {value}` | {' | '.join(cells)} |")


def frames_of(path):
    with open_cache(path) as cache:
        return {clip.path: cache.frames(number) for number, clip in enumerate(cache.clips)}


def add_bad_references(valve, mimii, scratch):
    clips = frames_of(valve)
    train = [path for path in clips if "/train/" in path]
    cases = {
        "none": [[]],
        "a dead microphone's clip": [[load_encoder().embed(np.zeros(160_000), 16_000)]],
        "copies of ten references": [[clips[path] for path in train[:10]]],
        "a MIMII clip, at worst": [[frames] for frames in frames_of(mimii).values()],
    }
    for name, trials in cases.items():
        scores = []
        for added in trials:
            extra = {f"{train[0][:-4]}_{n}.wav": frames for n, frames in enumerate(added)}
            import_arrays(clips | extra, scratch / "dirty")
            results = (
                asdpool.score_cache(scratch / "dirty", preset=p) for p in ("paper", "robust")
            )
            scores.append([100 * result.official_score for result in results])
        print(f"| {name} | {' | '.join(f'{score:.1f}' for score in np.min(scores, axis=0))} |")


def count_alarms(name, machines, folds):
    """`machines` has the normal and the abnormal files of each. Every fold hears all abnormal."""
    false, caught = [], []
    for normal, abnormal in machines:
        held = np.arange(len(normal)) % folds
        for fold in range(folds):
            references = np.array(normal)[held != fold]
            rate = max(0.1, 1 / (len(references) + 1))
            detector = asdpool.Detector("logmel", false_alarm_rate=rate).fit(references)
            false += list(detector.predict(np.array(normal)[held == fold]))
            caught += list(detector.predict(abnormal))
    print(f"| {name} | {sum(false)} of {len(false)} | {100 * np.mean(caught):.0f}% |")


def main(valve, mimii, *encoders):
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    valve, mimii = Path(valve), Path(mimii)
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for number, encoder in enumerate(["logmel", *encoders]):
            caches = [scratch / f"valve{number}", scratch / f"mimii{number}"]
            for data, cache in zip((valve, mimii), caches, strict=True):
                extract_frames(data, cache, encoder=encoder)
            compare_settings(encoder, *caches)
        compare_back_ends(scratch / "valve0", scratch / "mimii0")
        add_bad_references(scratch / "valve0", scratch / "mimii0", scratch)
    detector = asdpool.Detector("logmel", false_alarm_rate=0.1).fit(
        sorted(valve.rglob("*_train_*"))
    )
    normal, faults = (sorted(valve.rglob(f"*_test_{kind}_*")) for kind in ("normal", "anomaly"))
    false, caught = detector.predict(normal).sum(), detector.predict(faults).mean()
    print(f"| valve, as split | {false} of {len(normal)} | {100 * caught:.0f}% |")
    count_alarms("valve, 5 folds", [(sorted(valve.rglob("*_normal_*")), faults)], 5)
    ids = sorted(mimii.glob("*/id_*"))
    machines = [[sorted(unit.glob(f"{kind}/*")) for kind in ("normal", "abnormal")] for unit in ids]
    count_alarms("MIMII, 10 folds", machines, 10)


if __name__ == "__main__":
    main(*sys.argv[1:])
