"""Finished scores on disk, so that a sweep resumes and a wider grid computes only what is new.

Scores are kept, not metrics, so labels that arrive later cost nothing.
"""

import hashlib
import io
import json
import secrets
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from asdpool.common.errors import Note
from asdpool.common.files import write_file
from asdpool.common.plugins import fingerprint
from asdpool.common.ranges import MAX_GRID
from asdpool.common.specs import Spec
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.search import store_upgrade
from asdpool.search.plan import Job

SCORING_VERSION = 1
"""Raise this when any recipe's scores change, so that stored ones do not hide the correction.

It costs every user who has dropped their frames a new extraction. A new setting whose default
keeps the scores needs no new version. tests/search/test_store.py fails if a score changes.
"""

_FOLDER = ".asdpool-sweep"


class SectionStore:
    """One immutable file per finished pass, in a folder named after all that decides the scores."""

    def __init__(self, out: Path, job: Job) -> None:
        section = job.section
        frames = [source.digest(section.positions) for source in job.caches]
        domains = [entry.domain for entry in section.entries[: section.train or None]]
        roles = section.train, section.held_in, domains
        self._folder, *self._release_folders = (
            out / _FOLDER / _digest(repr((version, frames, roles)))
            for version in (SCORING_VERSION, *store_upgrade.CODE_DIGESTS.get(SCORING_VERSION, ()))
        )
        self._tests = len(section.tests)
        # Of each plug-in as it was before scoring.
        self._fingerprint = cache(lambda registry, name: fingerprint(registry[name]))

    def load(self, recipes: Sequence[Recipe]) -> dict[Recipe, Scores]:
        """The stored scores of those recipes that have any."""
        wanted = {key: recipe for recipe in recipes if (key := self._key(recipe))}
        entries = dict(self._read(self._folder))
        for folder in filter(Path.is_dir, self._release_folders):
            wanted |= {key: recipe for recipe in recipes if (key := _release_key(recipe))}
            entries |= self._read(folder)
        return {recipe: entries[key] for key, recipe in wanted.items() if key in entries}

    def _key(self, recipe: Recipe) -> str | None:
        """None for a plug-in whose changes cannot be told."""
        code = [self._fingerprint(spec.registry, spec.operator) for spec in recipe.own_code]
        return _settings_key(recipe) + "".join(map(str, code)) if all(code) else None

    def _read(self, folder: Path) -> Iterator[tuple[str, Scores]]:
        """Each entry with its key. A damaged file fails its CRC, and is computed again."""
        for file in sorted(folder.glob("*.npz")):
            try:
                with file.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
                    rows = list(zip(json.loads(stored["facts"][()]), stored["scores"], strict=True))
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
                continue
            for (key, fitted, notes, failure), values in rows:
                if values.shape == (self._tests,):
                    yield key, Scores(values, fitted, [Note(*note) for note in notes], failure)

    def save(self, done: Mapping[Recipe, Scores]) -> None:
        """Keep a pass's scores."""
        rows = {key: scores for recipe, scores in done.items() if (key := self._key(recipe))}
        if not rows:
            return
        facts = [
            (key, scores.fitted, [(note, note.kind) for note in scores.notes], scores.failure)
            for key, scores in rows.items()
        ]
        buffer = io.BytesIO()
        np.savez(buffer, facts=json.dumps(facts).encode(), scores=[s.values for s in rows.values()])
        write_file(self._folder / f"{secrets.token_hex(8)}.npz", buffer.getvalue())


def canonical(value: object) -> Any:
    """A recipe as plain data, without the fields that are at their defaults.

    So a key survives a new field, a new order of the fields, and a class's new name.
    """
    if isinstance(value, Spec):
        return [value.operator, value.parameters]
    if is_dataclass(value):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {field.name: canonical(item) for field, item in pairs if item != field.default}
    return [canonical(item) for item in value] if isinstance(value, tuple) else value


@lru_cache(MAX_GRID)  # every section has the same recipes
def _settings_key(recipe: Recipe) -> str:
    return _digest(json.dumps(canonical(recipe), sort_keys=True))


@lru_cache(MAX_GRID)
def _release_key(recipe: Recipe) -> str | None:
    return None if recipe.own_code else _digest(store_upgrade.recipe_text(canonical(recipe)))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
