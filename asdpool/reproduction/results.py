"""What `reproduce` returns, prints last and writes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tabulate import tabulate

from asdpool.common.errors import Note
from asdpool.common.outputs import OutputFolder
from asdpool.report.page import render
from asdpool.report.tables import Cell, Table, show, table_names
from asdpool.reproduction.claims import ENCODERS
from asdpool.reproduction.verdicts import NOT_RUN, FigureCheck, PaperComparer
from asdpool.search.results import sweep_folder

_AVERAGE = (
    "In per cent: means over the development and evaluation parts of all five editions, under the "
    "paper's own settings. Δ is the change from {}; our interval is a paired jackknife,"
    " and the paper's a paired bootstrap."
)
_TABLES = {
    "I": ("Pre-processing of EAT's embeddings", _AVERAGE.format("no pre-processing")),
    "II": ("Pooling by encoder", _AVERAGE.format("mean pooling")),
    "III": (
        "Best settings",
        "Chosen on the development parts of all five editions. The difference is how many points "
        "our choice gains there over the paper's. On a flat curve, many settings do as well.",
    ),
    "IV": ("Shared against per-encoder settings", _AVERAGE.format("mean pooling")),
    "V": (
        "Official scores by data set",
        "In per cent, under the paper's RDP + GeM setting for each encoder. The mean is the "
        "harmonic mean of the two parts.",
    ),
}
_READINGS = (
    "Each encoder's comparable figures of Table V with one more option. The mean difference is "
    "absolute, in points. A reading that comes closer is a hint, and no proof."
)
_VERDICT = "within half a point"


class Reproduction(list[dict[str, Any]]):
    """A row for each published figure, which ``pandas.DataFrame`` takes as they are.

    A row has `table`, `figure`, `ours`, `paper`, `difference`, `within`, `caveats` and `verdict`.
    Figures are fractions, or settings in Table III. `difference` and `within` are None unless the
    two are of the same sections. A figure is reproduced if it is within and has no caveats.
    """

    def __init__(self, comparer: PaperComparer, notes: Sequence[Note]) -> None:
        self._checks, self.notes, choices = comparer.checks, notes, comparer.choices
        self._readings = [row for name in ENCODERS for row in comparer.reading_results(name)]
        precision = next(iter(choices.encoders.values())).precision
        options = [*choices.readings.options, *[f"--precision {precision}"] * (precision != "fp32")]
        options += [f"--dtype {choices.dtype}"] * (choices.dtype != "float32")
        self._departures = f" The run had {' '.join(options)}." if options else ""
        super().__init__(
            {
                "table": check.claim.table,
                "figure": ", ".join(check.claim.labels.values()),
                "ours": check.ours,
                "paper": check.paper,
                "difference": check.difference,
                "within": check.is_within,
                "caveats": list(check.caveats),
                "verdict": check.verdict,
            }
            for check in self._checks
        )

    def lines(self) -> Iterator[str]:
        """Each figure that was run with its verdict, the sum of them, and what to try."""
        names = ["table", "figure", "ours", "paper", "difference", "verdict"]
        if rows := [[show(row[n]) for n in names] for row in self if row["verdict"] != NOT_RUN]:
            header, aligns = [*names[:-1], _VERDICT], ["left"] * 2 + ["right"] * 3 + ["left"]
            table = tabulate(rows, header, "plain", disable_numparse=True, colalign=aligns)
            yield from table.splitlines()
        yield self._summary()
        missed = (check.claim for check in self._checks if check.is_within is False)
        off = {encoder for claim in missed if claim.value for encoder in claim.points}
        for encoder, option, meaning, within, figures, distance in self._readings:
            result = f"{within} of {figures} in Table V are within, and off by {show(distance)}"
            if encoder in off and option:
                yield f"  {option} ({meaning}): {result}"
            elif encoder in off:
                yield f"{encoder}: {result} on average. Readings to try, as options of the command:"

    def _summary(self) -> str:
        published = [check for check in self._checks if check.claim.value is not None]
        figures = [check for check in published if not check.obstacle]
        within = [check for check in figures if check.is_within]
        caveats = " or ".join(dict.fromkeys(text for check in figures for text in check.caveats))
        return (
            f"{len(figures)} of the {len(published)} published figures were compared, and "
            f"{len(within)} of those are {_VERDICT}.{self._departures}"
        ) + f" One with {caveats} does not count as reproduced." * bool(caveats)

    def _table(self, name: str) -> Table:
        checks = [check for check in self._checks if check.claim.table == name]
        columns = [*checks[0].claim.labels, "ours", "paper", "difference", _VERDICT]
        if checks[0].claim.baseline:
            columns += ["Δ [95% CI]", "paper's change", "paper's interval"]
        rows = [_cells(check)[: len(columns)] for check in checks]
        title, caption = _TABLES[name]
        return Table(f"Table {name}. {title}", columns, rows, caption + self._departures)

    def files(self) -> dict[str, str]:
        """The output files, by their names."""
        tables = {f"table{n}": self._table(name) for n, name in enumerate(_TABLES, 1)}
        if self._readings:
            columns = ["encoder", "option", "reading", _VERDICT, "figures", "mean difference"]
            tables["readings"] = Table("Other readings", columns, self._readings, _READINGS)
        # The files keep the figures that were not run, which would bury the others on the page.
        run = (replace(t, rows=[r for r in t.rows if NOT_RUN not in r]) for t in tables.values())
        shown = [table.without_empty_columns() for table in run if table.rows]
        page = render("reproduction.html", summary=self._summary(), notes=self.notes, tables=shown)
        texts = (item for name, table in tables.items() for item in table.files(name).items())
        return dict(texts) | {"report.html": page}


def output_folders(folder: Path) -> tuple[OutputFolder, OutputFolder]:
    """The comparison's and the sweep's. A file of somebody else's in either is refused."""
    tables = table_names([*(f"table{number}" for number in range(1, 6)), "readings"])
    comparison = OutputFolder(folder, "reproduce", ["report.html", *tables])
    if not (folder / "frames").exists() and not (folder / "report.html").exists():
        OutputFolder(folder / "sweep", "reproduce", ["results.csv"])  # it would be the user's own
    return comparison, sweep_folder(folder / "sweep", "figure1.svg", "figure1.csv")


def _cells(check: FigureCheck) -> list[Cell]:
    claim, digits = check.claim, 1 if check.claim.table == "V" else 2
    # As text, since a fraction would come back in a CSV file as 62.86999999999999.
    paper = check.paper if claim.value is None else f"{claim.value:.{digits}f}"
    cells = [*claim.labels.values(), check.ours, paper, check.difference, check.verdict, check.gain]
    if not claim.gain:
        return [*cells, None, None]
    return [*cells, claim.gain[0] / 100, "[{:.2f}, {:.2f}]".format(*claim.gain[1:])]
