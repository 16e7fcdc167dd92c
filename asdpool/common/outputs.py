"""Output files: their text, and the folder in which asdpool replaces only its own."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from asdpool.common.errors import AsdpoolError
from asdpool.common.files import StrPath, write_file

_LEDGER = ".asdpool-outputs.json"
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")


class OutputFolder:
    """A hidden ledger in the folder names each file that asdpool wrote, and for which `job`.

    Constructing it checks that the `expected` files can be written, before any long work starts.
    """

    def __init__(self, path: StrPath, job: str, expected: Iterable[str] = ()) -> None:
        self.path, self._job = Path(path), job
        if "://" in os.fspath(path):
            raise AsdpoolError(f"results go to a local folder, not to {path}")
        existing = next(filter(os.path.lexists, (self.path, *self.path.absolute().parents)))
        if not existing.is_dir():
            raise AsdpoolError(f"{existing} is not a folder; choose another place for the results")
        if not os.access(existing, os.W_OK):
            raise AsdpoolError(f"{existing} is not writable; choose another place for the results")
        self._refuse_foreign(expected, self._read_ledger())

    def write(self, files: Mapping[str, str | bytes]) -> None:
        """Write the files, by relative name, and remove those left from this job's last run."""
        ledger = self._read_ledger()
        self._refuse_foreign(files, ledger)
        stale = [name for name, job in ledger.items() if job == self._job and name not in files]
        # Claimed before they are written, so that a killed run's files are still known as ours.
        ledger |= dict.fromkeys(files, self._job)
        self._write_ledger(ledger)
        for name, content in files.items():
            write_file(self.path / name, content)
        for name in stale:
            with suppress(FileNotFoundError):
                (self.path / name).unlink()
            del ledger[name]
        if stale:
            self._write_ledger(ledger)

    def _refuse_foreign(self, names: Iterable[str], ledger: Mapping[str, str]) -> None:
        for name in names:
            if not _stays_inside(name):
                raise AsdpoolError(f"{name!r} would lie outside {self.path}")
            if os.path.lexists(self.path / name) and name not in ledger:
                raise AsdpoolError(
                    f"{self.path / name} exists and was not written by asdpool; move it or "
                    "choose another folder"
                )

    def _read_ledger(self) -> dict[str, str]:
        try:
            ledger = json.loads((self.path / _LEDGER).read_bytes())
        except (OSError, ValueError):
            return {}
        if not isinstance(ledger, dict):
            return {}
        return {name: job for name, job in ledger.items() if _stays_inside(name)}

    def _write_ledger(self, ledger: Mapping[str, str]) -> None:
        write_file(self.path / _LEDGER, json.dumps(ledger, indent=0, sort_keys=True))


def _stays_inside(name: str) -> bool:
    path = PurePosixPath(name)
    return not (path.is_absolute() or ".." in path.parts or set(name) & set("\\:\0"))


def format_json(value: object) -> str:
    """The text of a JSON output file."""
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def format_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV for a spreadsheet. Floats round-trip, None is empty, and text cannot act as a formula."""
    return format_exact_csv([_as_text(cell) for cell in row] for row in (header, *rows))


def format_exact_csv(rows: Iterable[Sequence[object]]) -> str:
    """CSV for a program: every cell as it is."""
    lines = []
    for row in rows:
        # With its default line end the writer quotes cells that hold either of CR and LF.
        line = io.StringIO()
        csv.writer(line).writerow(["" if cell is None else str(cell) for cell in row])
        lines.append(line.getvalue()[:-2] + "\n")
    return "".join(lines)


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell
