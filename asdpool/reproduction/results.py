"""Our figure beside each published one: what `reproduce` returns, prints last and writes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from asdpool.common.errors import Note
from asdpool.common.outputs import OutputFolder
from asdpool.report.page import render
from asdpool.report.tables import Cell, Change, Table, show, table_names
from asdpool.reproduction.claims import ENCODERS, Claim, papers_point
from asdpool.reproduction.plan import Plan
from asdpool.score.metrics import harmonic_mean
from asdpool.search.gains import gain
from asdpool.search.grid import Point
from asdpool.search.published import has_clips, has_sections
from asdpool.search.results import sweep_folder
from asdpool.search.selection import Selection

TOLERANCE = 0.005  # half a point
NOT_RUN = "not run"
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
_WEIGHTS = {False: "other weights", None: "unverified weights"}  # by whether they are official


@dataclass(frozen=True)
class FigureCheck:
    """Our figure for one claim, as a fraction. With an `obstacle` the two do not compare.

    With `caveats` they are of the same sections, but not known to be of the same weights and clips.
    For Table III, `ours` is our choice, and `difference` is its lead on the development parts.
    """

    claim: Claim
    obstacle: str | None = None
    ours: float | str | None = None
    difference: float | None = None
    gain: Change | None = None
    caveats: Sequence[str] = ()

    @property
    def paper(self) -> float | str:
        claim = self.claim
        return next(iter(claim.points.values())).spec if claim.value is None else claim.value / 100

    @property
    def is_within(self) -> bool | None:
        return None if self.difference is None else round(abs(self.difference), 9) <= TOLERANCE

    @property
    def verdict(self) -> str:
        if self.obstacle:
            return NOT_RUN if self.obstacle == NOT_RUN else f"not comparable: {self.obstacle}"
        word = "yes" if self.is_within else "no"
        if self.claim.value is None:  # no bare yes: on a flat curve any choice is within
            word = "the same setting" if self.ours == self.paper else f"another setting: {word}"
        return f"{word}, but with {' and '.join(self.caveats)}" if self.caveats else word

    def cells(self) -> list[Cell]:
        claim, digits = self.claim, 1 if self.claim.table == "V" else 2
        # As text, since a fraction would come back in a CSV file as 62.86999999999999.
        paper = self.paper if claim.value is None else f"{claim.value:.{digits}f}"
        cells = [*claim.labels.values(), self.ours, paper, self.difference, self.verdict, self.gain]
        if not claim.gain:
            return [*cells, None, None]
        return [*cells, claim.gain[0] / 100, "[{:.2f}, {:.2f}]".format(*claim.gain[1:])]


class _Comparer:
    def __init__(self, selection: Selection, plan: Plan) -> None:
        self._selection, self._plan = selection, plan
        self._results = {r.system.provenances[0].encoder: r for r in selection.results}
        self._parts = {(planned.source.year, planned.source.part) for planned in plan.caches}
        self.checks = list(map(self._check, plan.choices.readings.claims))

    def _check(self, claim: Claim) -> FigureCheck:
        is_run = self._parts.issuperset(product(claim.years, claim.parts))
        if not (is_run and claim.points.keys() <= self._plan.choices.encoders.keys()):
            return FigureCheck(claim, NOT_RUN)
        results = [self._results[name] for name in claim.points]
        points = list(claim.points.values())
        parts = list(product(results, claim.years, claim.parts))
        ours = self._figure(claim, claim.points)
        if year := next((part[1] for part in parts if not has_sections(*part)), None):
            shown = None if claim.value is None else ours
            return FigureCheck(claim, f"sections are missing from {year}", shown)
        if ours is None:
            return FigureCheck(claim, "a section could not be scored")
        official = {(o := self._plan.origins[name]) and o.is_official for name in claim.points}
        caveats = [text for flag, text in _WEIGHTS.items() if flag in official][:1]
        caveats += ["missing clips"] * (not all(has_clips(*part) for part in parts))
        if claim.value is None:
            rows = self._selection.families.get(points[0].family, [])
            best = self._selection.choose(results, rows) or points[0]
            lead = (self._figure(claim, dict.fromkeys(claim.points, best)) or ours) - ours
            return FigureCheck(claim, None, best.spec, lead, None, caveats)
        choice = list(zip(results, points, strict=True))
        change = gain(choice, [(r, claim.baseline) for r in results]) if claim.baseline else None
        return FigureCheck(claim, None, ours, ours - claim.value / 100, change, caveats)

    def _figure(self, claim: Claim, points: Mapping[str, Point]) -> float | None:
        """Table V takes the harmonic mean of its parts, and the others the arithmetic mean."""
        keys = [(f"DCASE{year}", part) for year in claim.years for part in claim.parts]
        rows = [(self._results[name], point) for name, point in points.items()]
        if any(key not in result.figures for result, _ in rows for key in keys):
            return None
        figures = [r.figures[key][r.rows[point]] for r, point in rows for key in keys]
        if np.isnan(figures).any():
            return None
        return float(harmonic_mean(np.array(figures)) if claim.table == "V" else np.mean(figures))

    def try_readings(self, name: str) -> list[list[Cell]]:
        """An encoder's figures of Table V as they were run, then under each other reading."""
        compared = (check.claim for check in self.checks if not check.obstacle)
        claims = [claim for claim in compared if claim.table == "V" and name in claim.points]
        points = {("", "as it was run"): papers_point("rdp-gem", name)}
        others = self._plan.choices.readings.others(name)
        points |= {(r.option, r.meaning): r.point(name) for r in others}
        results: list[list[Cell]] = []
        for reading, point in points.items():
            checks = [self._check(replace(claim, points={name: point})) for claim in claims]
            if checks and not any(check.obstacle for check in checks):
                within = sum(bool(check.is_within) for check in checks)
                distance = float(np.mean([abs(check.difference or 0) for check in checks]))
                results.append([name, *reading, within, len(checks), distance])
        return sorted(results, key=lambda row: (bool(row[1]), row[-1]))  # the closest first


class Reproduction(list[dict[str, Any]]):
    """A row for each published figure, which ``pandas.DataFrame`` takes as they are.

    A row has `table`, `figure`, `ours`, `paper`, `difference`, `within`, `caveats` and `verdict`.
    Figures are fractions, or settings in Table III. `difference` and `within` are None unless the
    two are of the same sections. A figure is reproduced if it is within and has no caveats.
    """

    def __init__(self, selection: Selection, plan: Plan, notes: Sequence[Note]) -> None:
        comparer, choices, self.notes = _Comparer(selection, plan), plan.choices, notes
        self._checks = comparer.checks
        self._readings = [row for name in ENCODERS for row in comparer.try_readings(name)]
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
        rows = [check.cells()[: len(columns)] for check in checks]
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
