"""Two-dimensional maps of a section's references and test clips, for the report."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from asdpool.common.threads import serial_blas
from asdpool.pipeline.sections import Section
from asdpool.pipeline.vectors import Vectors
from asdpool.score.metrics import Floats

MOST_PLOTS = 60  # sections in one report
_MOST_REFERENCES, _MOST_TESTS = 150, 50  # of each kind on one map
_DIRECTIONS, _ROUNDS = 8, 3


@dataclass(frozen=True, eq=False)
class ClipMap:
    """Some clips' `points`, (n, 2), on two axes that hold a `share` of their variance."""

    name: str
    points: Floats
    kinds: Sequence[str]  # such as "reference" or "anomaly, target"
    share: float


def map_section(section: Section, vectors: Vectors) -> ClipMap:
    """The first two principal components of an even sample of each kind of clip."""
    members: dict[str, list[int]] = {}
    for row, entry in enumerate(section.entries):
        role = "reference" if row < section.train else entry.label or "unlabelled"
        members.setdefault(role + ", target" * (entry.domain == "target"), []).append(row)
    rows, kinds = [], []
    for kind, positions in members.items():
        count = min(
            len(positions), _MOST_REFERENCES if kind.startswith("reference") else _MOST_TESTS
        )
        rows += [positions[n * len(positions) // count] for n in range(count)]
        kinds += [kind] * count
    points, share = _project(vectors[rows].reshape(len(rows), -1))
    return ClipMap(section.name, points, kinds, share)


def _project(sample: Vectors) -> tuple[Floats, float]:
    """By subspace iteration, which reads the sample a few times and forms no covariance."""
    sample /= max(float(sample.max()), -float(sample.min()), 1e-30)  # so that no square overflows
    sample -= sample.mean(axis=0)
    basis = np.random.default_rng(0).standard_normal((len(sample), _DIRECTIONS), np.float32)
    with serial_blas:  # threads would round differently
        for _ in range(_ROUNDS):
            basis = np.linalg.qr(sample @ (basis.T @ sample).T).Q
        reduced = (basis.T @ sample).astype(np.float64)
        variances, rotation = np.linalg.eigh(reduced @ reduced.T)
        variances = np.maximum(variances[:-3:-1], 0)
        points = np.zeros((len(sample), 2))
        points[:, : len(variances)] = basis @ rotation[:, :-3:-1] * np.sqrt(variances)
        total = float(np.vdot(sample, sample))
    return points, min(float(variances.sum()) / total, 1.0) if total else 0.0
