"""A hash of asdpool's own code, for compiled kernels and for checking a cluster's workers."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest(*parts: str) -> str:
    """Changes with the source of these subpackages or files, whatever the version number says."""
    digest = hashlib.sha256()
    for part in parts:
        path = Path(__file__).parents[1] / part
        if not (files := [path] if path.is_file() else sorted(path.rglob("*.py"))):
            raise LookupError(f"asdpool has no {part!r}")
        for file in files:
            digest.update(file.read_bytes())
    return digest.hexdigest()
