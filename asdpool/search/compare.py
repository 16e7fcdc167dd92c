"""The library's `compare`: the paired difference between two systems."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import asdpool
from asdpool.common.clips import PART_NAMES, Part, part_cell
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath, write_file
from asdpool.common.formats import format_json
from asdpool.common.outputs import OutputFolder
from asdpool.data.layouts.editions import check_edition
from asdpool.evaluation import Truth, load_truth, summarise
from asdpool.evaluation.evaluate import read_system
from asdpool.evaluation.intervals import FEW_CLIPS, mean_figure, paired_difference
from asdpool.evaluation.jackknife import ClipRanking
from asdpool.evaluation.rules import Classes
from asdpool.evaluation.score_table import ScoreTable, pair_tables
from asdpool.report.charts import MOST_ROWS, draw_changes
from asdpool.report.page import check_replaceable, render
from asdpool.report.plots import label
from asdpool.report.tables import Cell, Change, Table, show

if TYPE_CHECKING:
    from asdpool.experiment.results import Results

_FILES = [f"comparison.{kind}" for kind in ("html", "json", "csv", "md", "tex", "svg")]

Pair = Sequence[ClipRanking]  # A's and B's of one section


@dataclass(frozen=True, kw_only=True)
class Difference:
    """The official figures `a` and `b`, and A less B, as fractions.

    The 95% interval from `low` to `high` and the two-sided `p_value` rest on so many `units`,
    which are sections or clips. `is_rough` says that those are too few for an exact rate.
    """

    difference: float
    low: float
    high: float
    p_value: float
    unit: str
    units: int
    a: float
    b: float
    is_rough: bool

    @property
    def change(self) -> Change:
        return Change(self.difference, self.low, self.high, self.unit, self.units, self.is_rough)


@dataclass(frozen=True, kw_only=True, repr=False)
class Comparison(Difference):
    """The difference in the official score, with that of each part and of each machine in it."""

    names: tuple[str, str]
    parts: Mapping[Part, Difference]
    machines: Mapping[tuple[Part, str], Difference]
    notes: Sequence[Note]

    def __repr__(self) -> str:
        return f"<Comparison: {self.summary()}>"

    def _repr_html_(self) -> str:
        return replace(self.table(), title=self.summary()).html(self.notes)

    def summary(self) -> str:
        """The result in one line."""
        part = ", evaluation part" if len(self.parts) > 1 and "eval" in self.parts else ""
        return (
            f"A less B{part}: {show(self.change)} points "
            f"(95% interval over {self.change.basis}), p {format_p(self.p_value, '= ')}"
        )

    def _by_machine(self) -> Iterator[tuple[Part, str, Difference]]:
        for part, whole in self.parts.items():
            ours = (key for key in self.machines if key[0] == part)
            machines = [(part, key[1] or "all clips", self.machines[key]) for key in ours]
            yield from machines + [(part, "all machines", whole)] * (len(machines) > 1)

    def table(self) -> Table:
        """The differences of each part's machines, and then of the part if it has several."""
        rows: list[list[Cell]] = [
            [part_cell(part), name, d.a, d.b, d.change, format_p(d.p_value), d.change.basis]
            for part, name, d in self._by_machine()
        ]
        columns = ["part", "machine", "A", "B", "Δ [95% CI]", "p-value", "over"]
        caption = (
            f"Official scores in per cent. A is {self.names[0]}, B is {self.names[1]}, and Δ is A "
            "less B, with its paired jackknife interval. An interval over clips speaks of these "
            "machines alone, and one over sections of others like them. The machines' p-values "
            "are not adjusted for their number."
        )
        return Table("Differences by machine", columns, rows, caption).without_empty_columns()

    def to_json(self) -> dict[str, Any]:
        """What ``compare --json`` prints."""
        return {
            **{name: getattr(self, name) for name in Difference.__dataclass_fields__},
            "names": list(self.names),
            "parts": {part: asdict(difference) for part, difference in self.parts.items()},
            "machines": [
                {"part": part, "machine": machine, **asdict(difference)}
                for (part, machine), difference in self.machines.items()
            ],
            "notes": list(self.notes),
            "asdpool_version": asdpool.__version__,
        }

    def files(self) -> dict[str, str | bytes]:
        """The output files, by their names."""
        table, suffix = self.table(), " ({})" * (len(self.parts) > 1)
        changes = [
            (label(name, 30) + suffix.format(part), d.change, name == "all machines")
            for part, name, d in self._by_machine()
        ]
        plot = draw_changes(changes, "A less B in points, with its 95% interval")
        shown = {"plot": plot, "unplotted": len(changes[MOST_ROWS:]), "table": table}
        page = render("comparison.html", comparison=self, **shown)
        texts = format_json(self.to_json()), table.csv(), table.markdown(), table.latex()
        return dict(zip(_FILES, (page, *texts, plot), strict=True))


def format_p(p_value: float, equals: str = "") -> str:
    """A p-value as people read it. Far in the tail, its digits mean nothing."""
    return "< 0.0001" if p_value < 1e-4 else f"{equals}{p_value:.4f}"


def compare(
    a: "StrPath | Results",
    b: "StrPath | Results",
    *,
    truth: StrPath | Sequence[StrPath] = (),
    edition: int | None = None,
    out: StrPath | None = None,
) -> Comparison:
    """The official score of `a` less that of `b` on the same clips, with its interval and p-value.

    Parameters
    ----------
    a, b
        Each an output folder of `run` or `score`, a DCASE submission, or what `score_cache`
        returned. Clips are paired by name, and one side's labels serve both.
    truth
        The evaluators' ground truth, each as ``"[YEAR=]DIR"``.
    edition
        The DCASE edition, where neither side says.
    out
        A folder for the page, the table and the plot, or an ``.html`` file for the page alone.

    Examples
    --------
    >>> from asdpool import score_cache
    >>> from asdpool.extract import import_arrays
    >>> clips = {f"train/{n}": [[n], [n]] for n in range(1, 9)}
    >>> clips |= {f"test/normal/{n}": [[n], [n + 0.2]] for n in range(1, 9)}
    >>> clips |= {f"test/abnormal/{n}": [[n - 20], [n + 20]] for n in range(1, 9)}
    >>> _ = import_arrays(clips, "frames.zarr")
    >>> ours, theirs = (score_cache("frames.zarr", pool=spec, alpha=0) for spec in ("max", "mean"))
    >>> compare(ours, theirs).low > 0
    True
    """
    check_edition(edition)
    page = Path(out) if out is not None and Path(out).suffix.lower() == ".html" else None
    folder = None if out is None or page else OutputFolder(out, "compare", _FILES)
    if page:
        check_replaceable(page, "compare")
    sides = _side(a, "A", edition), _side(b, "B", edition)
    comparison = _compare(*sides, load_truth(truth), edition)
    warn(*comparison.notes)
    if page:
        write_file(page, comparison.files()[_FILES[0]])
    if folder:
        folder.write(comparison.files())
    return comparison


def _side(given: "StrPath | Results", letter: str, edition: int | None) -> ScoreTable:
    if isinstance(given, str | os.PathLike):
        return read_system(Path(given), edition)
    entries = [entry for result in given.sections for entry in result.scored.entries]
    scores = np.concatenate([result.scored.scores for result in given.sections])
    name = f"{given.provenances[0].encoder} with {given.settings[0].spec} ({letter})"
    return ScoreTable(name, entries, scores, edition=given.metrics.edition, is_run=True)


def _compare(a: ScoreTable, b: ScoreTable, labels: Truth, edition: int | None) -> Comparison:
    if len(editions := {a.edition, b.edition, edition} - {None}) > 1:
        said = {a.name: a.edition, b.name: b.edition, "--edition": edition}
        raise AsdpoolError(
            f"the editions differ ({', '.join(f'{k}: {v}' for k, v in said.items() if v)}); "
            "compare results on the same data"
        )
    edition = editions.pop() if editions else None
    entries, both = pair_tables(a, b)
    entries = labels.label(entries, edition, complete=not (a.is_run or b.is_run))
    ours, theirs = (ScoreTable("", entries, scores).sections() for scores in both)
    # On each side as it came, since the pairs have already taken each other's labels.
    notes = list(dict.fromkeys(labels.notes((side.entries, edition) for side in (a, b))))
    metrics = summarise(ours, edition)
    if metrics.official_score is None:
        raise AsdpoolError(f"{a.name} and {b.name} have no score: {some_of(metrics.notes, 2)}")
    parts: dict[Part, list[Pair]] = {part: [] for part in PART_NAMES}
    machines: dict[tuple[Part, str], list[Pair]] = {}
    for section, other in zip(ours, theirs, strict=True):
        classes, scores = Classes(section.entries), np.array([section.scores, other.scores], float)
        if (terms := classes.terms(metrics.rule, scores)) is not None:
            where = "", section.machine, section.section, metrics.rule, classes
            pair = [ClipRanking(*where, *row) for row in zip(scores, terms, strict=True)]
            parts[section.entries[0].part].append(pair)
            machines.setdefault((section.entries[0].part, section.machine), []).append(pair)
    official = _difference(parts["eval"] or parts["dev"] + parts["unknown"])
    if official.is_rough:
        text = f"with under {FEW_CLIPS} normal or anomalous clips, interval and p-value are rough"
        notes.append(Note(text, "data"))
    return Comparison(
        **asdict(official),
        names=(a.name, b.name),
        parts={part: _difference(pairs) for part, pairs in parts.items() if pairs},
        machines={key: _difference(pairs) for key, pairs in machines.items()},
        notes=[*notes, *metrics.notes],
    )


def _difference(pairs: Sequence[Pair]) -> Difference:
    ours, theirs = [[a for a, _ in pairs]], [[b for _, b in pairs]]
    found = paired_difference(ours, theirs)
    figures = {"difference": found.value, "low": found.low, "high": found.high}
    figures |= {"p_value": found.p_value, "a": mean_figure(ours), "b": mean_figure(theirs)}
    fractions = {name: float(figure) for name, figure in figures.items()}
    return Difference(**fractions, unit=found.unit, units=found.units, is_rough=found.is_rough)
