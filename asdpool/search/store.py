"""Finished scores on disk, so that a sweep resumes and a wider grid computes only what is new.

Scores are kept, not metrics, so labels that arrive later cost nothing.
"""

import hashlib
import io
import secrets
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from asdpool.common.code import code_digest
from asdpool.common.files import write_file
from asdpool.experiment.engine import Recipe
from asdpool.search.compute import Scores
from asdpool.search.plan import Job

_COLUMNS = ("keys", "scores", "alphas", "failures", "caveats")
_FOLDER = ".asdpool-sweep"
# A corrected formula must not be masked by old results.
_DECIDING_CODE = ("pool", "score", "experiment", "search")


class SectionStore:
    """One immutable file per finished pass, in a folder named after all that decides the scores."""

    def __init__(self, out: Path, job: Job) -> None:
        section = job.section
        frames = [one.digest(section.positions) for one in job.caches]
        identity = repr((code_digest(*_DECIDING_CODE), frames, section.train, section.held_in))
        self._folder = out / _FOLDER / hashlib.sha256(identity.encode()).hexdigest()[:32]
        self._tests = len(section.tests)

    def load(self, recipes: Sequence[Recipe]) -> dict[Recipe, Scores]:
        """Those of the recipes that are done. A damaged file fails its CRC and counts as undone."""
        wanted = {key: recipe for recipe in recipes if (key := _key(recipe))}
        found = {}
        for file in sorted(self._folder.glob("*.npz")):
            try:
                with file.open("rb") as stream, np.load(stream, allow_pickle=False) as stored:
                    columns = [stored[name] for name in _COLUMNS]
                    rows = list(zip(*columns, strict=True))
            except (OSError, ValueError, KeyError, EOFError, RuntimeError, zipfile.BadZipFile):
                continue
            for key, values, alpha, *texts in rows:
                if str(key) in wanted and values.shape == (self._tests,):
                    found[wanted[str(key)]] = Scores(values, float(alpha), *map(str, texts))
        return found

    def save(self, done: Mapping[Recipe, Scores]) -> None:
        """Keep a pass's scores."""
        rows = {key: scores for recipe, scores in done.items() if (key := _key(recipe))}
        if not rows:
            return
        buffer = io.BytesIO()
        np.savez(
            buffer,
            keys=list(rows),
            scores=[scores.values for scores in rows.values()],
            alphas=[scores.alpha for scores in rows.values()],
            failures=[scores.failure for scores in rows.values()],
            caveats=[scores.caveats for scores in rows.values()],
        )
        write_file(self._folder / f"{secrets.token_hex(8)}.npz", buffer.getvalue())


def _key(recipe: Recipe) -> str | None:
    """None for a user's own operator, whose code may have changed since."""
    if any(member.pooling.cache_key is None for member in recipe.members):
        return None
    members = [
        (one.source, one.pooling.cache_key, str(one.preprocessing), one.band_weights)
        for one in recipe.members
    ]
    return hashlib.sha256(repr((members, recipe.scoring)).encode()).hexdigest()[:32]
