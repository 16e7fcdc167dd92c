"""What `reproduce` returns, prints last and writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tabulate import tabulate

from asdpool.common.errors import Note
from asdpool.report.page import render
from asdpool.report.tables import Cell, Table, show
from asdpool.reproduction.choices import Choices
from asdpool.reproduction.verdicts import NOT_RUN, UNVERIFIED, FigureCheck, ReadingResult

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
_VERDICT = "within half a point"


class Reproduction(list[dict[str, Any]]):
    """A row for each published figure, which ``pandas.DataFrame`` takes as they are.

    A row has `table`, `figure`, `ours`, `paper`, `difference`, `within`, `caveats` and `verdict`.
    Figures are fractions, or settings in Table III. `difference` and `within` are None unless the
    two are of the same sections. A figure is reproduced if it is within and has no caveats.
    """

    def __init__(
        self,
        choices: Choices,
        checks: Sequence[FigureCheck],
        reading_results: Sequence[ReadingResult],
        notes: Sequence[Note],
    ) -> None:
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
            for check in checks
        )
        self._choices, self._checks, self._reading_results, self.notes = (
            choices,
            checks,
            reading_results,
            notes,
        )

    def lines(self) -> list[str]:
        """Each figure that was run with its verdict, the sum of them, and what to try."""
        rows = [
            [
                *(show(row[name]) for name in ("table", "figure", "ours", "paper")),
                "-" if row["difference"] is None else f"{100 * row['difference']:+.2f}",
                row["verdict"],
            ]
            for row in self
            if row["verdict"] != NOT_RUN
        ]
        header = ["table", "figure", "ours", "paper", "difference", _VERDICT]
        aligns = ["left"] * 2 + ["right"] * 3 + ["left"]
        table = rows and tabulate(rows, header, "plain", disable_numparse=True, colalign=aligns)
        return [*(table or "").splitlines(), *self._summary(), *self._advice()]

    def _summary(self) -> Iterator[str]:
        if left := Counter(
            check.claim.table for check in self._checks if check.obstacle == NOT_RUN
        ):
            counts = ", ".join(f"{count} of Table {table}" for table, count in left.items())
            yield f"Not run, as they need other editions, parts or encoders: {counts}."
        compared = [check for check in self._checks if not check.obstacle]
        if settings := [check for check in compared if check.claim.value is None]:
            same = sum(check.ours == check.paper for check in settings)
            yield f"We choose the paper's setting in {same} of {len(settings)} cases of Table III."
        figures = [check for check in self._figures if not check.obstacle]
        published = f"{len(self._figures)} published figures"
        if not figures:
            yield f"None of the {published} can be compared with this run."
            return
        yield (
            f"{len(figures)} of the {published} were run, and "
            f"{sum(bool(check.is_within) for check in figures)} of those are {_VERDICT}."
            f"{self._departures()}"
        )
        for caveats, count in Counter(tuple(check.caveats) for check in figures).items():
            if caveats == (UNVERIFIED,):
                yield f"{count} of them count only if the weights are the official ones."
            elif caveats:
                yield f"{count} of them reproduce nothing, as they had {' and '.join(caveats)}."

    @property
    def _figures(self) -> list[FigureCheck]:
        """All but the settings of Table III."""
        return [check for check in self._checks if check.claim.value is not None]

    def _departures(self) -> str:
        choices = self._choices
        options = list(choices.readings.options)
        precision = next(iter(choices.encoders.values())).precision
        options += [f"--precision {precision}"] * (precision != "fp32")
        options += [f"--dtype {choices.dtype}"] * (choices.dtype != "float32")
        return f" The run had {' '.join(options)}." if options else ""

    def _advice(self) -> Iterator[str]:
        missed = (check.claim for check in self._figures if check.is_within is False)
        off = Counter(encoder for claim in missed for encoder in claim.points)
        for encoder, option, meaning, within, figures, distance in self._reading_results:
            result = ""
            if distance is not None:
                result = (
                    f"{within} of {figures} in Table V are within, and they are off by "
                    f"{show(distance)} on average"
                )
            if encoder in off and option:
                yield f"  {option} ({meaning}){': ' * bool(result)}{result}"
            elif encoder in off:
                yield f"{encoder} misses {off[encoder]} figure(s); {result}. Readings to try:"
        if off:
            again = ", which extracts dropped frames again" * ("frames" in self._choices.drop)
            yield (
                f"For all tables under a reading, put its option into the command{again}. "
                "docs/reproducing.md has the readings that no option changes."
            )

    def tables(self) -> dict[str, Table]:
        """Tables I to V and that of the readings, by the names of their files."""
        tables = {f"table{n}": self._table(name) for n, name in enumerate(_TABLES, 1)}
        if self._reading_results:
            columns = ["encoder", "option", "reading", _VERDICT, "figures", "mean difference"]
            caption = (
                "Each encoder's comparable figures of Table V with one more option. The mean "
                "difference is absolute, in points. A reading that comes closer is a hint, and no "
                "proof of what the authors did."
            )
            tables["readings"] = Table("Other readings", columns, self._reading_results, caption)
        return tables

    def _table(self, name: str) -> Table:
        checks = [check for check in self._checks if check.claim.table == name]
        columns = [*checks[0].claim.labels, "ours", "paper", "difference", _VERDICT]
        rows: list[list[Cell]] = [
            [
                *check.claim.labels.values(),
                check.ours,
                _printed(check),
                check.difference,
                check.verdict,
            ]
            for check in checks
        ]
        if checks[0].claim.baseline:
            columns += ["Δ [95% CI]", "paper's change", "paper's interval"]
            for row, check in zip(rows, checks, strict=True):
                row += [check.gain, None, None]
                if check.claim.gain:
                    change, low, high = check.claim.gain
                    row[-2:] = change / 100, f"[{low:.2f}, {high:.2f}]"
        title, caption = _TABLES[name]
        return Table(f"Table {name}. {title}", columns, rows, caption + self._departures())

    def files(self) -> dict[str, str]:
        """The output files, by their names."""
        tables, files = self.tables(), dict[str, str]()
        for name, table in tables.items():
            files |= table.files(name)
        summary = " ".join(self._summary())
        page = render(
            "reproduction.html", summary=summary, notes=self.notes, tables=tables.values()
        )
        return files | {"report.html": page}


def _printed(check: FigureCheck) -> Cell:
    """As text, since a fraction would come back in a CSV file as 62.86999999999999."""
    claim = check.claim
    return check.paper if claim.value is None else f"{claim.value:.{2 - (claim.table == 'V')}f}"
