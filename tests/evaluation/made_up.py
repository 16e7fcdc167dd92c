"""Invented listings, scores and ground truth."""

import numpy as np

from asdpool.common.clips import by_section
from asdpool.evaluation import ScoredSection
from asdpool.extract.layouts import dataset_entries

CLASSES = [
    (domain, label) for domain in ("source", "target") for label in ("normal", "anomaly")
] * 4
LABELLED = [f"section_00_{d}_test_{label}_{i:04}_a" for i, (d, label) in enumerate(CLASSES)]
ANONYMOUS = [f"section_00_{i:04}" for i in range(len(CLASSES))]


def listing(edition=None, **machines):
    paths = [f"{machine}/test/{name}.flac" for machine, names in machines.items() for name in names]
    return dataset_entries(paths, edition=edition)


def scored(entries):
    rng = np.random.default_rng(0)
    sections = []
    for key, positions in by_section(entries).items():
        scores = rng.normal(size=len(positions))
        sections.append(ScoredSection(*key, [entries[i] for i in positions], scores, scores > 0))
    return sections


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def evaluator_files(*machines):
    files = {}
    for kind, column, one in (("data", 1, "anomaly"), ("domain", 0, "target")):
        rows = zip(ANONYMOUS, CLASSES, strict=True)
        text = "".join(f"{name}.wav,{int(fact[column] == one)}\n" for name, fact in rows)
        for machine in machines:
            files[f"ground_truth_{kind}/ground_truth_{machine}_section_00_test.csv"] = text
    return files
