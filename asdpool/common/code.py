"""A hash of asdpool's own code, for compiled kernels and for checking a cluster's workers."""

import hashlib
from functools import cache
from pathlib import Path


@cache
def code_digest(*parts: str) -> str:
    """Changes with the source of these subpackages or files, whatever the version number says."""
    paths = (Path(__file__).parents[1] / part for part in parts)
    files = (file for path in paths for file in sorted(path.rglob("*.py")) or [path])
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
