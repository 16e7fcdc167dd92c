"""What preset robust must reach on real machines, with logmel."""

from itertools import combinations

import numpy as np
import pytest
import soundfile

from asdpool.extract import load_encoder
from asdpool.pool import pool_frames
from asdpool.score import ROBUST, ReferenceModel, Scoring, threshold

POOLINGS = ["mean", "max", "rdp-gem:gamma=9,p=3"]
FUSED, PAPER = [0, 1], [2]


def pooled(waves):
    """(clips, poolings, bands, channels)"""
    encoder = load_encoder("logmel")
    frames = [encoder.embed(wave, 16000) for wave in waves]
    return np.stack([pool_frames(frames, spec) for spec in POOLINGS], axis=1)


def read(files):
    return pooled(soundfile.read(file, dtype="float32")[0] for file in files)


def members(clips, chosen=FUSED):
    return [clips[:, index] for index in chosen]


def fit(*clips):
    return ReferenceModel(members(np.concatenate(clips)), ROBUST)


class Valve:
    def __init__(self, folder):
        files = sorted(folder.glob("*/*.wav"))
        self.clips = read(files)
        self.train, self.target, self.fault = (
            np.array([word in file.name for file in files])
            for word in ("train", "target", "anomaly")
        )

    def split(self, seed):
        """Which clips are references: the given split for 0, else 30 + 5 random normal ones."""
        if seed == 0:
            return self.train
        rng, chosen = np.random.default_rng(seed), np.zeros(len(self.clips), bool)
        for domain, count in ((~self.target, 30), (self.target, 5)):
            chosen[rng.choice(np.flatnonzero(domain & ~self.fault), count, replace=False)] = True
        return chosen

    def official(self, train, *more):
        """The harmonic mean of both domains' AUC and the pAUC, in per cent."""
        scores = fit(self.clips[train], *more).score(members(self.clips[~train]))
        fault, target = self.fault[~train], self.target[~train]
        faults, normals = scores[fault, None], np.sort(scores[~fault])
        area = 0.1 * np.mean(faults > normals[-len(normals) // 10 :])
        terms = [np.mean(faults > scores[~fault & domain]) for domain in (~target, target)]
        return 300 / np.sum(1 / np.array([*terms, 0.5 + (area - 0.005) / 0.19]))


@pytest.fixture(scope="module")
def valve(shared):
    return Valve(shared / "audio/dcase2023/valve")


@pytest.fixture(scope="module")
def mimii(shared):
    """The normal and the abnormal clips of each machine id."""
    return [
        [read(sorted((folder / label).iterdir())) for label in ("normal", "abnormal")]
        for folder in sorted((shared / "audio/mimii").glob("*/id_*"))
    ]


@pytest.fixture(scope="module")
def dead():
    """Digital silence, then three clips of a dead microphone's hiss."""
    hiss = np.random.default_rng(0).normal(size=(4, 160000))
    return pooled((hiss * [[0], [1e-4], [1e-4], [1e-4]]).astype("f4"))


def test_the_valve_score_and_the_faults_caught(valve):
    assert valve.official(valve.train) >= 85
    model = fit(valve.clips[valve.train])
    scores = model.score(members(valve.clips[valve.fault]))
    assert np.mean(scores > threshold(model.calibration_scores(), 0.1)) >= 0.6


@pytest.mark.slow
def test_mimii_mean_auc_and_false_alarms_by_cross_validation(mimii):
    aucs, alarms = [], []
    for normal, abnormal in mimii:
        for out in range(len(normal)):
            model = fit(np.delete(normal, out, axis=0))
            score, *faults = model.score(members(np.concatenate([normal[[out]], abnormal])))
            aucs.append(np.mean(faults > score))
            alarms.append(score > threshold(model.calibration_scores(), 0.1))
    assert np.mean(aucs) >= 0.79
    assert np.mean(alarms) <= 0.1


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_bad_references_cost_under_three_points(valve, mimii, dead, seed):
    train = valve.split(seed)
    foreign = np.concatenate([clips for machine in mimii for clips in machine])
    additions = [dead[rows] for rows in ([0], [1], [0, 0, 0], [0, 1], [1, 2], [1, 2, 3])]
    additions += [valve.clips[train][:10], *foreign[seed::6, None]]
    clean = valve.official(train)
    assert max(clean - valve.official(train, more) for more in additions) < 3


def test_a_few_clips_of_the_target_domain_are_not_isolated(valve):
    source, target = (valve.clips[valve.train & d] for d in (~valve.target, valve.target))
    for count in (2, 3, 5):
        for rows in combinations(range(5), count):
            assert (fit(source, target[list(rows)]).isolated < len(source)).all()


@pytest.mark.parametrize("pooling", [[0], [1], PAPER])
def test_only_a_dead_microphone_dominates_the_papers_scores(valve, mimii, dead, pooling):
    def dominant(*clips):
        return ReferenceModel(members(np.concatenate(clips), pooling), Scoring()).dominant()

    references = valve.clips[valve.train]
    assert dominant(references) is None
    assert [dominant(normal) for normal, _ in mimii] == [None] * 8
    assert [dominant(references, dead[[row]])[0] for row in (0, 1)] == [35, 35]
