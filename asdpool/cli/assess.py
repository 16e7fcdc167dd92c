"""The command that tries a detector on known recordings."""

from pathlib import Path
from typing import Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_json, print_result, print_table
from asdpool.cli.sections import SectionedCommand, heading


@click.command(cls=SectionedCommand)
@click.argument("detector")
@click.option("--normal", required=True, multiple=True, metavar="PATH", help="Normal recordings.")
@click.option("--faulty", required=True, multiple=True, metavar="PATH", help="Faulty recordings.")
@click.option("--plot", metavar="FILE", help="Draw the table as a .png or .svg.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@heading("When to raise an alarm")
@options.alarms
@options.listening
def assess(
    detector: str,
    normal: tuple[str, ...],
    faulty: tuple[str, ...],
    plot: str | None,
    as_json: bool,
    skip_bad: bool,
    **arguments: Any,
) -> None:
    """Show how many faults a detector catches, and how many false alarms it raises.

    --normal and --faulty take files, folders or CSV manifests, and can be repeated.
    """
    from asdpool import Detector
    from asdpool.common.units import duration
    from asdpool.detector.report.assessment import check_plot

    if plot:
        check_plot(Path(plot))
    loaded = Detector.load(detector, **options.given(arguments))
    found = loaded.assess(normal, faulty, skip_bad=skip_bad)
    if as_json:
        print_json(found.to_json())
    else:
        good, bad = len(found.normal), len(found.faulty)
        print_result(f"AUC {100 * found.auc:.1f}% on {good} normal and {bad} faulty recordings")
        rows = (
            [
                f"{row.threshold:.2f}",
                "-" if row.rate is None else f"{row.rate:.3g}",
                f"{row.faults_caught} ({row.faults_caught / bad:.0%})",
                f"{row.false_alarms} ({row.false_alarms / good:.0%})",
                row.meaning,
            ]
            for row in found.rows
        )
        print_table(["threshold", "false-alarm rate", "faults caught", "false alarms", ""], rows)
        if stream := found.in_a_row:
            print_result(f"The table judges each recording alone. In a row, under {found.budget}:")
            for kind, count in (("normal", good), ("faulty", bad)):
                sums = stream[kind]
                print_result(
                    f"  {duration(sums['seconds'])} of {kind} sound; alarms raised: "
                    f"{sums['alarms']}, over {sums['recordings_in_alarm']} of {count} recordings"
                )
    if plot:
        found.write_plot(plot)
