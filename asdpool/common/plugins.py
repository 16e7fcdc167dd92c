"""Running a user's file, which registers operators, transforms and scorers."""

import runpy
import traceback
from pathlib import Path

from asdpool.common.errors import AsdpoolError


def load_plugin(file: str) -> None:
    """Run the file. Dask then pickles its functions by value, as they have no module."""
    if not Path(file).is_file():
        raise AsdpoolError(f"{file}: there is no such file; --plugin takes a Python file")
    try:
        runpy.run_path(file, run_name="asdpool_plugin")
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f", line {lines[-1]}" if lines else ""
        raise AsdpoolError(f"{file}{where}: {type(error).__name__}: {error}") from error
