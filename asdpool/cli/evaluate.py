"""The commands that judge finished scores, and how every command prints metrics."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_json, print_result, print_table
from asdpool.common.errors import warn

if TYPE_CHECKING:
    from asdpool.evaluation import Metrics

_PART_NAMES = {"dev": "development part", "eval": "evaluation part", "unknown": "other sections"}


@click.command()
@click.argument("submission", type=click.Path(path_type=Path))
@options.truth
@options.edition
@click.option("--json", "as_json", is_flag=True, help="Print the form of metrics.json.")
def evaluate(submission: Path, truth: tuple[str, ...], edition: int | None, as_json: bool) -> None:
    """Compute the official DCASE metrics of a submission.

    SUBMISSION is a folder of anomaly_score_*.csv files, or the output folder of run or score.
    """
    from asdpool.evaluation import evaluate_submission

    metrics = evaluate_submission(submission, truth=truth, edition=edition)
    if as_json:
        warn(*metrics.notes)
        print_json(metrics.to_json())
    else:
        print_metrics(metrics)


def print_metrics(metrics: "Metrics") -> None:
    """Print each section's official terms and each part's score, and warn of the notes."""
    from asdpool.report.tables import show

    terms = metrics.rule.headings
    for part, totals in metrics.parts.items():
        name = _PART_NAMES[part] if part != "unknown" or len(metrics.parts) > 1 else None
        rows = [
            [s.machine, s.section, str(s.clips), *(show(getattr(s, term)) for term in terms)]
            for s in metrics.sections
            if s.part == part
        ]
        if name:
            print_result(name)
        print_table(["machine", "section", "clips", *terms.values()], rows)
        if totals.official_score is not None:
            covered = f"{totals.scored_sections} of {totals.sections} sections"
            details = [name, covered if totals.scored_sections < totals.sections else None]
            detail = f" ({', '.join(filter(None, details))})" if any(details) else ""
            print_result(f"Official score: {show(totals.official_score)} %{detail}")
    warn(*metrics.notes)


@click.command()
@click.argument("a")
@click.argument("b")
@options.truth
@options.edition
@click.option("--out", metavar="DIR", help="Gets a page, a table and a plot; FILE.html, the page.")
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON, in fractions.")
def compare(a: str, b: str, as_json: bool, **arguments: Any) -> None:
    """Tell whether one system beats another on the same clips.

    A and B are output folders of run or score, or DCASE submissions. The result is A's official
    score less B's, with its 95% interval and p-value.
    """
    from asdpool import compare

    comparison = compare(a, b, **options.given(arguments))
    if as_json:
        print_json(comparison.to_json())
        return
    table = comparison.table()
    print_result(f"A: {a}")
    print_result(f"B: {b}")
    print_table([name.replace("Δ", "A less B") for name in table.columns], table.texts)
    print_result(comparison.summary())
