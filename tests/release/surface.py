"""What the manual shows a program: names, signatures, commands, options and output files.

Each release is pinned once, in a folder of its own, by ``python -m tests.release.surface FOLDER``.
A member is pinned if the manual's code has its name, so delete those that only share a name with
something else. A release's stored files and their results are never written again.
"""

import csv
import dataclasses
import functools
import importlib
import inspect
import io
import json
import pickle
import re
import shutil
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import asdpool
from asdpool.cli.app import app
from asdpool.score import ROBUST, KnnScorer, ReferenceModel
from asdpool.storage import open_cache
from tests.release import later
from tests.storage.version1 import CACHES
from tests.support import RATE, cli, frames_for, hum, ok, read_csv, write

PACKAGES = (
    *("asdpool", "asdpool.bench", "asdpool.cli", "asdpool.evaluation", "asdpool.extract"),
    *("asdpool.extract.layouts", "asdpool.pool", "asdpool.score", "asdpool.storage"),
)
FIRST_DETECTOR = Path(__file__).parents[1] / "detector/version1.asd"
SETTINGS = {
    "paper": [],
    "robust": ["--preset", "robust"],
    "fused": ["--pool", "gem:p=2+gwrp:r=0.5", "--bands", "each", "--metric", "cosine", "--k", 2],
    "capped": ["--alpha", "closed-form", "--density-cap", 0.8, "--preprocessing", "clamp+tanh"],
}


def parameters(function):
    """[name, kind, whether it has a default] for each parameter."""
    return [
        [parameter.name, parameter.kind.name, parameter.default is not parameter.empty]
        for parameter in inspect.signature(function).parameters.values()
    ]


def members(value):
    """The public attributes that asdpool gave a class or an object, with methods' parameters."""
    kind = value if inspect.isclass(value) else type(value)
    names = {name for base in kind.__mro__ if _is_ours(base) for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(kind)} if _is_data(kind) else set()
    names |= set() if inspect.isclass(value) else set(getattr(value, "__dict__", ()))
    found = {name: getattr(kind, name, None) for name in sorted(names) if name[0] != "_"}
    return {
        name: parameters(member) if inspect.isfunction(member) or inspect.ismethod(member) else None
        for name, member in found.items()
    }


def _is_ours(kind):
    return kind.__module__.startswith("asdpool")


def _is_data(kind):
    return dataclasses.is_dataclass(kind)


def exported_names():
    names = {}
    for package in map(importlib.import_module, PACKAGES):
        for name in package.__all__:
            value, entry = getattr(package, name), {}
            is_class = inspect.isclass(value)
            if inspect.isfunction(value) or (is_class and inspect.isfunction(value.__init__)):
                entry["parameters"] = parameters(value)
            if is_class:
                entry["members"] = members(value)
            names[f"{package.__name__}.{name}"] = entry
    return names


def commands():
    return {
        name: {
            option.opts[0]: {
                "spellings": [*option.opts, *option.secondary_opts],
                "required": option.required,
                "flag": getattr(option, "is_flag", False),
                "repeatable": option.multiple or option.nargs == -1,
                "choices": list(getattr(option.type, "choices", [])),
            }
            for option in command.params
        }
        for name, command in app.commands.items()
    }


def recordings():
    """Normal, faulty, and a long one with a lasting fault, a lone one and a dead stretch."""
    pieces = [hum(f"long {n}", faulty=n in (2, 5, 6)) * (n != 8) for n in range(10)]
    return [hum("new"), hum("bad", faulty=True), np.concatenate(pieces)[:-3000]]


def vectors():
    """References, of which one is far out and one is a copy, and tests."""
    rows = np.concatenate(list(frames_for(map(str, range(4))).values()))
    rows[0] += 30
    rows[1] = rows[2]
    return rows[:30], rows[30:]


def returned_objects(release):
    """One of each kind of object that the exported functions hand out."""
    detector = asdpool.Detector.load(release / "detector.asd")
    detection = detector.detect(recordings()[1], RATE)[0]
    with open_cache(CACHES["float32"]) as cache:
        return {
            "results": asdpool.score_cache(cache),
            "sweep rows": asdpool.sweep(CACHES["float32"], pool="max"),
            "detector": detector,
            "detection": detection,
            "event": detection.events[0],
            "reason": detection.events[0].reason,
            "scorer": KnnScorer().fit(vectors()[0]),
            "cache": cache,
        }


def _keys(value, prefix=""):
    if isinstance(value, list):
        return {key for item in value for key in _keys(item, f"{prefix}[]")}
    if not isinstance(value, dict):
        return {prefix}
    return {prefix}.union(*(_keys(item, f"{prefix}.{key}") for key, item in value.items()))


def _form(name, text):
    """A CSV's columns in order, or the paths of a JSON's keys."""
    if name.endswith(".json"):
        return sorted(_keys(json.loads(text)))
    is_table = name.endswith(".csv") and "submission/" not in name
    return next(csv.reader(io.StringIO(text))) if is_table else []


def output_forms(release, folder):
    cache, detector = CACHES["float32"], release / "detector.asd"
    ok("score", cache, "--out", folder / "score")
    ok("sweep", cache, "--out", folder / "sweep", "--pool", "max", "--pool", "rdp-gem:gamma=1..2")
    ok("pool", cache, "--pool", "gem:p=1..2", "--out", folder / "vectors.npz")
    texts = {
        name: file.read_text(encoding="utf-8")
        for file in sorted(folder.glob("*/**/*.*"))
        if not re.search(r"/\.", name := file.relative_to(folder).as_posix())
    }
    sound = write(folder / "long.wav", recordings()[2])
    texts["evaluate.json"] = ok("evaluate", folder / "score", "--json").out
    texts["detect.json"] = cli("detect", detector, sound, "--json").out
    texts["detect.csv"] = cli("detect", detector, sound, "--csv").out
    texts |= later.outputs(release, folder) if later.is_in(release) else {}
    with np.load(folder / "vectors.npz") as arrays:
        return {"vectors.npz": list(arrays)} | {name: _form(name, texts[name]) for name in texts}


@functools.cache
def _scored(cache, *options):
    """Most settings are the same for all releases, and are scored once."""
    with tempfile.TemporaryDirectory() as out:
        ok("score", cache, "--out", out, *options)
        rows = read_csv(Path(out, "scores.csv"))
    return [[float(row["score"]), float(row["p_value"]), row["decision"]] for row in rows]


def stored_results(release, folder):
    """What each stored file gives: scores, p-values and decisions."""
    results = {}
    for cache in CACHES.values():
        for name, options in {**SETTINGS, "best": ["--preset", release / "best.json"]}.items():
            results[f"{cache.name} {name}"] = _scored(cache, *options)
    for file in (FIRST_DETECTOR, release / "detector.asd"):
        detector = asdpool.Detector.load(file)
        # The first detector refuses the long recording for its windows' length.
        with mock.patch("asdpool.detector.engine.check_comparable"):
            verdicts = [detection.to_json() for detection in detector.detect(recordings(), RATE)]
        results[file.name] = [detector.threshold_, detector.false_alarm_rate_, verdicts]
    *scorers, model = pickle.loads((release / "scorers.pickle").read_bytes())
    tests = vectors()[1]
    results["scorers"] = [
        [knn.alpha_, knn.anomaly_score(tests).tolist(), knn.model_.held_out_scores().tolist()]
        for knn in scorers
    ]
    results["model"] = [
        *(model.score([tests, tests**2]).tolist(), model.calibration_scores().tolist()),
        *(model.explain([tests, tests**2]).nearest.tolist(), model.isolated.tolist(), model.alpha),
    ]
    results |= later.results(release, folder) if later.is_in(release) else {}
    return json.loads(json.dumps(results))


def in_manual(found):
    """The members whose names stand in the code of the manual's pages."""
    pages = (Path(__file__).parents[2] / "docs").glob("*.md")
    text = "".join(page.read_text(encoding="utf-8") for page in pages)
    words = set(re.findall(r"\w+", " ".join(re.findall(r"(?s)```.*?```|`[^`]+`", text))))
    return {name: signature for name, signature in found.items() if name in words}


def pin(release, scratch):
    references, tests = vectors()
    scorers = [
        KnnScorer().fit(references),
        KnnScorer(0.5, 2, "cosine", "faiss", bands="each", drop_isolated=True).fit(references),
        KnnScorer("closed-form", backend="faiss-approx", density_cap=0.9).fit(references),
    ]
    model = ReferenceModel(
        [references, references**2], ROBUST, groups=(np.arange(30) + 1) // 2, vouched=False
    )
    model.explain([tests, tests**2])  # so that what is computed on demand is pickled too
    (release / "scorers.pickle").write_bytes(pickle.dumps([*scorers, model]))
    detector = asdpool.Detector("logmel", "paper", 0.2, window=0.5, hop=0.25, rule="2/3", k=2)
    detector.fit([hum(n) for n in range(6)], RATE).save(release / "detector.asd")
    asdpool.sweep(CACHES["float32"], out=scratch / "study", pool="rdp:gamma=3..4", alpha=0.25, k=2)
    shutil.copy(scratch / "study/best.json", release)
    later.store(release, scratch)
    surface = {
        "names": {
            name: entry | {"members": in_manual(entry.get("members", {}))}
            for name, entry in exported_names().items()
        },
        "objects": {
            name: in_manual(members(value)) for name, value in returned_objects(release).items()
        },
        "commands": commands(),
        "outputs": output_forms(release, scratch / "forms"),
        "results": stored_results(release, scratch),
    }
    for part, entries in surface.items():
        lines = ",\n".join(
            f"{json.dumps(key)}: {json.dumps(entry)}" for key, entry in entries.items()
        )
        (release / f"{part}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    warnings.simplefilter("ignore", asdpool.AsdpoolWarning)
    Path(sys.argv[1]).mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        pin(Path(sys.argv[1]), Path(temporary))
