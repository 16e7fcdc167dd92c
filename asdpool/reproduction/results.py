"""What `reproduce` returns, prints last and writes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from asdpool.common.errors import Note
from asdpool.report.tables import Cell, Table, show
from asdpool.reproduction.choices import StudyChoices
from asdpool.reproduction.verdicts import NOT_RUN, UNVERIFIED, Answer, Attempt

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
        choices: StudyChoices,
        answers: Sequence[Answer],
        attempts: Sequence[Attempt],
        notes: Sequence[Note],
    ) -> None:
        super().__init__(
            {
                "table": one.claim.table,
                "figure": ", ".join(one.claim.labels.values()),
                "ours": one.ours,
                "paper": one.paper,
                "difference": one.difference,
                "within": one.is_within,
                "caveats": list(one.caveats),
                "verdict": one.verdict,
            }
            for one in answers
        )
        self._choices, self._answers, self._attempts, self.notes = choices, answers, attempts, notes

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
        return [*(_aligned([header, *rows]) if rows else ()), *self._summary(), *self._advice()]

    def _summary(self) -> Iterator[str]:
        if left := Counter(one.claim.table for one in self._answers if one.obstacle == NOT_RUN):
            counts = ", ".join(f"{count} of Table {table}" for table, count in left.items())
            yield f"Not run, as they need other editions, parts or encoders: {counts}."
        compared = [one for one in self._answers if not one.obstacle]
        if settings := [one for one in compared if one.claim.value is None]:
            same = sum(one.ours == one.paper for one in settings)
            yield f"We choose the paper's setting in {same} of {len(settings)} cases of Table III."
        figures = [one for one in self._figures if not one.obstacle]
        published = f"{len(self._figures)} published figures"
        if not figures:
            yield f"None of the {published} can be compared with this run."
            return
        yield (
            f"{len(figures)} of the {published} were run, and "
            f"{sum(bool(one.is_within) for one in figures)} of those are {_VERDICT}."
            f"{self._departures()}"
        )
        for caveats, count in Counter(tuple(one.caveats) for one in figures).items():
            if caveats == (UNVERIFIED,):
                yield f"{count} of them count only if the weights are the official ones."
            elif caveats:
                yield f"{count} of them reproduce nothing, as they had {' and '.join(caveats)}."

    @property
    def _figures(self) -> list[Answer]:
        """All but the settings of Table III."""
        return [one for one in self._answers if one.claim.value is not None]

    def _departures(self) -> str:
        choices = self._choices
        options = list(choices.readings.options)
        precision = next(iter(choices.encoders.values())).precision
        options += [f"--precision {precision}"] * (precision != "fp32")
        options += [f"--dtype {choices.dtype}"] * (choices.dtype != "float32")
        return f" The run had {' '.join(options)}." if options else ""

    def _advice(self) -> Iterator[str]:
        off = Counter(
            n for one in self._figures if one.is_within is False for n in one.claim.points
        )
        for one in (one for one in self._attempts if one.encoder in off):
            result = ""
            if one.distance is not None:
                result = (
                    f"{one.within} of {one.figures} in Table V are within, and they are off by "
                    f"{show(one.distance)} on average"
                )
            if one.option:
                yield f"  {one.option} ({one.meaning}){': ' * bool(result)}{result}"
            else:
                count = off[one.encoder]
                yield f"{one.encoder} misses {count} figure(s); {result}. Readings to try:"
        if off:
            again = ", which extracts dropped frames again" * ("frames" in self._choices.drop)
            yield (
                f"For all tables under a reading, put its option into the command{again}. "
                "docs/reproducing.md has the readings that no option changes."
            )

    def tables(self) -> dict[str, Table]:
        """Tables I to V and that of the readings, by the names of their files."""
        tables = {f"table{n}": self._table(name) for n, name in enumerate(_TABLES, 1)}
        if self._attempts:
            columns = ["encoder", "option", "reading", _VERDICT, "figures", "mean difference"]
            caption = (
                "Each encoder's comparable figures of Table V with one more option. The mean "
                "difference is absolute, in points. A reading that comes closer is a hint, and no "
                "proof of what the authors did."
            )
            tables["readings"] = Table("Other readings", columns, self._attempts, caption)
        return tables

    def _table(self, name: str) -> Table:
        own = [one for one in self._answers if one.claim.table == name]
        columns = [*own[0].claim.labels, "ours", "paper", "difference", _VERDICT]
        rows: list[list[Cell]] = [
            [*one.claim.labels.values(), one.ours, _printed(one), one.difference, one.verdict]
            for one in own
        ]
        if own[0].claim.baseline:
            columns += ["Δ [95% CI]", "paper's change", "paper's interval"]
            for row, one in zip(rows, own, strict=True):
                row += [one.gain, None, None]
                if one.claim.gain:
                    change, low, high = one.claim.gain
                    row[-2:] = change / 100, f"[{low:.2f}, {high:.2f}]"
        title, caption = _TABLES[name]
        return Table(f"Table {name}. {title}", columns, rows, caption + self._departures())

    def files(self) -> dict[str, str]:
        """The output files, by their names."""
        from asdpool.report.page import render

        tables, files = self.tables(), {}
        for name, table in tables.items():
            files[f"tables/{name}.csv"] = table.csv()
            files[f"tables/{name}.md"] = table.markdown()
            files[f"tables/{name}.tex"] = table.latex()
        summary = " ".join(self._summary())
        page = render(
            "reproduction.html", summary=summary, notes=self.notes, tables=tables.values()
        )
        return files | {"report.html": page}


def _printed(answer: Answer) -> Cell:
    """As text, since a fraction would come back in a CSV file as 62.86999999999999."""
    claim = answer.claim
    return answer.paper if claim.value is None else f"{claim.value:.{2 - (claim.table == 'V')}f}"


def _aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """The three columns of figures are aligned on the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = zip(row, "<<>>><", widths, strict=True)
        yield "  ".join(f"{cell:{side}{width}}" for cell, side, width in cells).rstrip()
