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
        most = _MOST_REFERENCES if kind.startswith("reference") else _MOST_TESTS
        count = min(len(positions), most)
        rows += [positions[n * len(positions) // count] for n in range(count)]
        kinds += [kind] * count
    sample = vectors[rows].reshape(len(rows), -1)
    centred = sample - sample.mean(axis=0, dtype=np.float64)
    # The clips are far fewer than their values. Threads would round differently.
    with serial_blas:
        variances, axes = np.linalg.eigh(centred @ centred.T)
    variances, points = np.maximum(variances, 0), np.zeros((len(rows), 2))
    points[:, : len(rows)] = (axes * np.sqrt(variances))[:, :-3:-1]
    return ClipMap(section.name, points, kinds, variances[-2:].sum() / (variances.sum() or 1))
