"""The commands that score data sets, and those that judge the scores."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import asdpool
from asdpool.cli import options
from asdpool.cli.console import print_json, print_result, print_table
from asdpool.cli.sections import SectionedCommand
from asdpool.common.cluster import connect
from asdpool.common.errors import warn

if TYPE_CHECKING:
    from asdpool.evaluation import Metrics
    from asdpool.experiment.results import Results

_evaluation = options.together(options.truth, options.false_alarm_rate(0.1))

_PART_NAMES = {"dev": "development part", "eval": "evaluation part", "unknown": "other sections"}


@click.command(cls=SectionedCommand)
@click.argument("data")
@options.out_folder
@click.option("--cache", metavar="PATH", help="The frame cache.  [default: DIR/<encoder>.zarr]")
@options.edition
@_evaluation
@options.skip_bad
@options.threads
@options.encoding
@options.dtype
@options.settings("auto")
def run(data: str, out: str, **arguments: Any) -> None:
    """Go from recordings to scores, metrics and a report.

    DATA is a folder in a DCASE, MIMII, train/ + test/ or normal/ + abnormal/ layout, or a CSV
    manifest.
    """
    results = asdpool.run(data, out, **options.given(arguments))
    _print_results(results, out)


@click.command(cls=SectionedCommand)
@click.argument("caches", nargs=-1, required=True, metavar="CACHE...")
@options.out_folder
@options.layers("Several are fused.")
@options.repeatable("--part", "dev|eval", "Score only this part.")
@options.repeatable("--machine", "NAME", "Score only these.", "machines")
@_evaluation
@options.threads
@options.settings("auto")
def score(caches: tuple[str, ...], out: str, **arguments: Any) -> None:
    """Score a cache under one setting.

    Several caches of the same recordings are fused into one score.
    """
    results = asdpool.score_cache(caches, out=out, **options.given(arguments))
    _print_results(results, out)


def _print_results(results: "Results", out: str) -> None:
    """The figures, and where the rest is."""
    print_metrics(results.metrics)
    print_result(f"Report: {os.path.join(out, 'report.html')}")


@click.command(cls=SectionedCommand)
@click.argument("caches", nargs=-1, required=True, metavar="CACHE...")
@options.out_folder
@click.option("--grid", metavar="FILE.toml", help="Axes from a file; options replace them.")
@options.layers("The layers to compare.  [default: all]")
@options.truth
@options.repeatable("--select-on", "NAME", "Only this cache, data set or machine chooses settings.")
@click.option("--baseline", metavar="SPEC", help="A pooling or preset to beat.  [default: mean]")
@click.option("--cost", is_flag=True, help="Also plot each pooling's score against its time.")
@click.option("--fuse", is_flag=True, help="Also score all the encoders fused.")
@click.option("--memory", metavar="SIZE", help="Such as 8G.  [default: 60% of what is free]")
@options.scheduler
@options.threads
@options.settings("auto", multiple=True)
def sweep(caches: tuple[str, ...], out: str, scheduler: str | None, **arguments: Any) -> None:
    """Search a grid of settings, and make the paper's tables.

    Each setting is an axis: repeat its option, or give a range such as --pool rdp:gamma=0..20 or
    --alpha 0..1:0.25. Without --pool, the paper's 75 poolings are tried.
    """
    with connect(scheduler) as client:
        results = asdpool.sweep(caches, out=out, client=client, **options.given(arguments))
    for table in (*results.overview(), results.selection()):
        print_result(table.title)
        print_table(table.columns, table.texts)
        print_result("")
    print_result(f"{len(results)} results; {results.computed} newly computed, with the baselines")
    print_result(f"Report: {os.path.join(out, 'report.html')}")


@click.command()
@click.option("--out", default="asdpool-demo", metavar="DIR", show_default=True)
@options.threads
def demo(out: str) -> None:
    """Run the whole job on synthetic machine sounds."""
    from asdpool.common.outputs import OutputFolder
    from asdpool.demo import write_demo_data

    if not os.path.exists(os.path.join(out, "sounds/synthetic_fan")):  # any results are real ones
        OutputFolder(out, "demo", ["scores.csv"])
    print_result("These sounds are synthetic, so the figures say nothing about real machines.")
    data = write_demo_data(os.path.join(out, "sounds"))
    print_result(f"asdpool run {data} --out {out}")
    _print_results(asdpool.run(data, out), out)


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
    comparison = asdpool.compare(a, b, **options.given(arguments))
    if as_json:
        print_json(comparison.to_json())
        return
    table = comparison.table()
    print_result(f"A: {a}")
    print_result(f"B: {b}")
    print_table([name.replace("Δ", "A less B") for name in table.columns], table.texts)
    print_result(comparison.summary())
