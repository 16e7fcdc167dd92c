"""Finished scores on disk, so that a sweep resumes and a wider grid computes only what is new.

Scores are kept, not metrics, so labels that arrive later cost nothing.
"""

import hashlib
import io
import json
import secrets
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from asdpool.common.code import code_digest
from asdpool.common.errors import Note
from asdpool.common.files import write_file
from asdpool.pipeline.recipes import Recipe
from asdpool.pipeline.scoring import Scores
from asdpool.search.plan import Job

_FOLDER = ".asdpool-sweep"
# A corrected formula must not be masked by old results.
_DECIDING_CODE = ("common", "pool", "score", "pipeline", "search")


class SectionStore:
    """One immutable file per finished pass, in a folder named after all that decides the scores."""

    def __init__(self, out: Path, job: Job) -> None:
        section = job.section
        frames = [one.digest(section.positions) for one in job.caches]
        roles = (
            section.train,
            section.held_in,
            [one.domain for one in section.entries[: section.train or None]],
        )
        identity = repr((code_digest(*_DECIDING_CODE), frames, roles))
        self._folder = out / _FOLDER / hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._tests = len(section.tests)

    def load(self, recipes: Sequence[Recipe]) -> dict[Recipe, Scores]:
        """Those of the recipes that are done. A damaged file fails its CRC and counts as undone."""
        wanted = {key: recipe for recipe in recipes if (key := _key(recipe))}
        found = {}
        for file in sorted(self._folder.glob("*.npz")):
            try:
                with file.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
                    rows = list(zip(json.loads(stored["facts"][()]), stored["scores"], strict=True))
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
                continue
            for (key, fitted, notes, failure), values in rows:
                if key in wanted and values.shape == (self._tests,):
                    found[wanted[key]] = Scores(values, fitted, [Note(*n) for n in notes], failure)
        return found

    def save(self, done: Mapping[Recipe, Scores]) -> None:
        """Keep a pass's scores."""
        rows = {key: scores for recipe, scores in done.items() if (key := _key(recipe))}
        if not rows:
            return
        facts = [
            (key, one.fitted, [(note, note.kind) for note in one.notes], one.failure)
            for key, one in rows.items()
        ]
        buffer = io.BytesIO()
        np.savez(buffer, facts=json.dumps(facts).encode(), scores=[s.values for s in rows.values()])
        write_file(self._folder / f"{secrets.token_hex(8)}.npz", buffer.getvalue())


def _key(recipe: Recipe) -> str | None:
    """None for a user's own code, which may have changed since."""
    if recipe.own_code:
        return None
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]
