"""The commands that make and use a detector."""

import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from asdpool.cli import options
from asdpool.cli.console import print_json, print_note, print_result
from asdpool.cli.sections import SectionedCommand, heading
from asdpool.common.errors import AsdpoolError, Note, some_of
from asdpool.common.escapes import printable
from asdpool.common.threads import serial_blas

_ALARM, _ERROR = 1, 2
_UPDATABLE = (
    *("false_alarm_rate", "false_alarms", "threshold", "rule"),
    *("weights", "device", "csv_rate", "name"),
)


@click.command(cls=SectionedCommand)
@click.argument("normal", nargs=-1)
@click.option("--out", required=True, metavar="DETECTOR", help="The file to write.")
@click.option("--update", is_flag=True, help="Add the recordings to the detector at --out.")
@click.option("--remove", is_flag=True, help="Take the recordings out of the detector at --out.")
@click.option(
    "--force", is_flag=True, help="Learn what is named or sounds like a fault or another machine."
)
@click.option("--name", help="The machine's name, for the page.  [default: the file's]")
@options.skip_bad
@options.threads
@heading("When to raise an alarm")
@options.false_alarm_rate(0.05)
@options.alarms
@heading("The recordings")
@click.option(
    "--window",
    type=float,
    metavar="S",
    help="Seconds in a window.  [default: 10, or the length of shorter recordings]",
)
@click.option("--hop", type=float, metavar="S", help="Seconds between windows.  [default: one]")
@click.option("--block", type=float, metavar="S", help="Calibrate on blocks of this many seconds.")
@click.option("--off", multiple=True, metavar="PATH", help="Recordings of the stopped machine.")
@click.option(
    "--ignore-gain", is_flag=True, default=None, help="Remove the level, and report it apart."
)
@click.option(
    "--group",
    type=click.Choice(["auto", "folder", "none"]),
    help="Which recordings are near copies, and so are held out together.  [default: auto]",
)
@options.encoding_options("spectra, at the recordings' rate", "all, each apart")
@options.settings("robust")
def fit(
    normal: tuple[str, ...], out: str, update: bool, remove: bool, skip_bad: bool, **arguments: Any
) -> None:
    """Make a detector from normal recordings.

    NORMAL is audio files of any length or CSVs of samples, folders of them, or CSV manifests.
    """
    from asdpool import Detector
    from asdpool.detector.archive import ChangedError, check_replaceable
    from asdpool.detector.report.description import hearing

    chosen = options.given(arguments)
    off, force = chosen.pop("off", None), chosen.pop("force")
    if not (normal or (update and off)):
        raise click.UsageError("Missing argument 'NORMAL...'.")
    check_replaceable(Path(out))
    if remove and (update or off):
        raise click.UsageError("--remove goes with neither --update nor --off.")
    if (update or remove) and (fixed := [name for name in chosen if name not in _UPDATABLE]):
        option = fixed[0].replace("_", "-")
        flag = "--update" if update else "--remove"
        raise AsdpoolError(f"{flag} keeps the detector's --{option}; fit anew to change it")
    # The added recordings may be what supports a new rate.
    by_rate = update and chosen.keys().isdisjoint({"false_alarms", "threshold"})
    rate = chosen.pop("false_alarm_rate", None) if by_rate else None
    given: dict[str, Any] = {"skip_bad": True, "off": off, "force": force}
    while True:
        if remove:
            detector = Detector.load(out, **chosen).remove(normal)
        elif update:
            detector = Detector.load(out, **chosen).update(normal, **given)
        else:
            detector = Detector(**chosen).fit(normal, **given)
        if rate is not None:
            detector.false_alarm_rate = rate
        with suppress(ChangedError):  # another update was saved first, so add to that one
            detector.save(out)
            break
    described, parts = detector.describe(), (heard := hearing(detector.fitted_)).split("; ")
    for line in [*parts, described] if heard.kind == "deaf" else [described, *parts]:
        print_result(f"{out}: {line}")
    unused = [finding for finding in detector.audit_ if finding.is_error]
    if unused and not skip_bad:
        raise AsdpoolError(
            f"{out} was made without {len(unused)} of the recordings, the first being "
            f"{unused[0].recording} ({unused[0].detail}); pass --skip-bad to accept that"
        )


@click.command(cls=SectionedCommand)
@click.argument("detector")
@click.argument("audio", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one line of JSON per recording.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--report", metavar="FILE.html", help="Write a page that shows and plays each alarm.")
@heading("When to raise an alarm")
@click.option("--false-alarm-rate", type=float, metavar="R", help="Instead of the detector's own.")
@options.alarms
@options.listening
def detect(
    detector: str,
    audio: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
    report: str | None,
    skip_bad: bool,
    **arguments: Any,
) -> int:
    """Tell which recordings sound wrong. This is triage, not a safety system.

    AUDIO is files, folders or CSV manifests. Exit status: 0 all normal, 1 an alarm, a sensor
    fault or too quiet, 2 an error. Under --false-alarms the recordings are one stream, in their
    order, and it is an error if they end abnormal, but too briefly to decide.
    """
    from asdpool import Detector
    from asdpool.common.formats import format_csv
    from asdpool.detector.report.listing import CSV_COLUMNS, rows_of, terminal_lines

    if as_json and as_csv:
        raise click.UsageError("Choose --json or --csv, not both.")
    if report:
        from asdpool.report.page import check_replaceable

        check_replaceable(Path(report), "detect")
    loaded = Detector.load(detector, **options.given(arguments))
    detections = []
    said: list[Note] = click.get_current_context().obj
    general: list[Note] = []
    click.get_current_context().with_resource(serial_blas)  # once, and not anew for each window
    for found in loaded.iter_detect(audio, skip_bad=True):
        # What else stderr has been told is about the run, and so about every recording.
        general += [note for note in said if note not in found.notes]
        said.clear()
        detections.append(detection := replace(found, notes=(*found.notes, *general)))
        if detection.error:
            print_note(f"{'warning' if skip_bad else 'error'}: {detection.path}: {detection.error}")
        if as_json:
            print_json(detection.to_json(), one_line=True)
    readable = [detection for detection in detections if detection.status != "error"]
    rows = rows_of(detections)
    if as_csv:
        safe = ([printable(c) if isinstance(c, str) else c for c in row.csv()] for row in rows)
        sys.stdout.write(format_csv(CSV_COLUMNS, safe))
    elif not as_json:
        print("\n".join(terminal_lines(rows, printable)), flush=True)
    if report:
        loaded.write_report(detections, report)
    if not readable or (any(detection.error for detection in detections) and not skip_bad):
        return _ERROR
    if any(detection.alarm for detection in detections):
        return _ALARM
    # A job that runs for each new file must not take a lasting fault for a healthy machine.
    if undecided := [found.path for found in readable if found.status == "undecided"]:
        raise AsdpoolError(
            f"{some_of(undecided)}: abnormal, but too short to decide under a budget; give the "
            "recordings around it in the same call, or use watch --once --state"
        )
    return 0
