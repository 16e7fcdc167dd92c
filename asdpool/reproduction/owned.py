"""The caches and archives that `reproduce` made in its folder, which alone it may drop."""

from pathlib import Path

from asdpool.common.owned import OwnedFiles

#: The record of each. One that is still `DROPPING` was half deleted when a run was killed.
MADE, DROPPING = "made", "dropping"


def owned_files(folder: Path) -> OwnedFiles[str]:
    return OwnedFiles(folder / ".asdpool-reproduce.json", str)
