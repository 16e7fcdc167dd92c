"""A hash of asdpool's own code, for whatever is derived from it and kept on disk."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest(*packages: str) -> str:
    """Changes with any source file of these subpackages, whatever the version number says."""
    digest = hashlib.sha256()
    for package in packages:
        if not (files := sorted((Path(__file__).parents[1] / package).rglob("*.py"))):
            raise LookupError(f"asdpool has no package {package!r}")
        for file in files:
            digest.update(file.read_bytes())
    return digest.hexdigest()
