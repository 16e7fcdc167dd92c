"""Sweeps that reach every built-in setting, and the pinned stores that they left.

stored/caches.zip and channels.zip have the frames, and release.zip what asdpool 0.1 stored of them.
After adding a sweep or raising SCORING_VERSION, ``python -m tests.search.sweeps`` adds the new
scores to stored/version-N.zip. It changes none that are there.
"""

import shutil
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import asdpool
from asdpool.search.store import SCORING_VERSION

STORED = Path(__file__).with_name("stored")
SCORERS = ["mean-knn", "lof", "mahalanobis", "mahalanobis:shrinkage=0.3", "gmm:reg=0.1"]
SCORERS += ["kmeans:clusters=3", "pca-residual:components=2"]
MEMBERS = "pool=max weight=2; pool=mean scorer=lof; pool=gem preprocessing=clamp alpha=0"

# The caches of each sweep, and its axes. "folds" has no train split.
RELEASE_SWEEPS = [
    (["a"], {"pool": ["mean", "max", "gwrp:r=0.7", "gem:p=2.5", "rdp:gamma=9", "rdp-gem:gamma=3"]}),
    (["a"], {"pool": "rdp-gem", "band_weights": "yes,no", "bands": "concat,mean,each"}),
    (["a"], {"pool": "gem", "preprocessing": "clamp,zero+tanh,smooth-tanh"}),
    (["a"], {"pool": "max", "alpha": ["closed-form", 0, 0.5], "k": [2, 50], "metric": "cosine"}),
    (["a"], {"pool": "mean", "density_cap": 0.9, "drop_isolated": "yes", "backend": "dense,faiss"}),
    (["a"], {"pool": "mean", "scorer": SCORERS}),
    (["a"], {"pool": "mean", "transform": ["standardise", "pca:components=3", "whiten"]}),
    (["a"], {"pool": "mean", "domains": ["smote:ratio=0.9", "memmixup:k=3", "apart"]}),
    (["a"], {"pool": "mean", "references": 8, "target_references": "all,2", "seed": "0..1"}),
    (["a"], {"members": MEMBERS, "fusion": "max,mean,rms"}),
    (["a", "eat-large"], {"pool": "mean+max", "preset": "robust", "fuse": True}),
    (["folds"], {"pool": ["max", "rdp"]}),
]
RELEASE_SWEEPS = [(names, {"preset": "paper"} | axes) for names, axes in RELEASE_SWEEPS]
SWEEPS = [  # and one for each setting since
    *RELEASE_SWEEPS,
    (["a"], {"pool": "mean", "drop_isolated": "gross"}),
    (["a"], {"pool": "max", "normalisation": "ratio,difference", "alpha": ["varmin", 0.5]}),
    (["a"], {"pool": "max", "bands": "each", "band_fusion": "mean"}),
    (["a"], {"pool": "mean+max", "fusion": "min,raw-max,raw-mean,raw-min"}),
    (["near", "far"], {"pool": "max", "far_weight": 0.5}),
]


def unpack(name, folder):
    for part in ("caches", "channels") if name == "caches" else (name,):
        shutil.unpack_archive(STORED / f"{part}.zip", folder)
    return folder


def sweep_all(caches, out, sweeps=SWEEPS):
    """The results of each sweep. Only the store is written."""
    with mock.patch("asdpool.search.results.SweepResults.files", dict), warnings.catch_warnings():
        warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
        return [
            asdpool.sweep([caches / name for name in names], out=out, **axes)
            for names, axes in sweeps
        ]


if __name__ == "__main__":
    name = f"version-{SCORING_VERSION}"
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out")
        if (STORED / f"{name}.zip").exists():
            unpack(name, out)
        sweep_all(unpack("caches", Path(scratch, "caches")), out)
        shutil.make_archive(str(STORED / name), "zip", out, ".asdpool-sweep")
