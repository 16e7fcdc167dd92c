"""A hash of asdpool's own code, for whatever is derived from it and kept on disk."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest(*packages: str) -> str:
    """Changes with any source file of these subpackages, whatever the version number says."""
    digest = hashlib.sha256()
    for package in packages:
        for file in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()
