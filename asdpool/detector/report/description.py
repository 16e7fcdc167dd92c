"""What a detector holds and promises, in one line and in full."""

from itertools import starmap

from asdpool.common.errors import Note
from asdpool.common.layers import name_layers
from asdpool.detector.calibration.calibration import Calibration
from asdpool.detector.calibration.stretches import natural_order
from asdpool.detector.fitted import FittedDetector
from asdpool.detector.sensitivity import FAINTEST_DB, LOUDEST_DB, Sensitivity
from asdpool.pipeline.settings import FIELDS

_NAMED_IF_SET = list(FIELDS)[list(FIELDS).index("scorer") :]


def one_line(detector: FittedDetector) -> str:
    """What `Detector.describe` says."""
    front_end, settings = detector.front_end, detector.front_end.settings
    windows = sum(len(reference.spans) for reference in detector.references)
    parts = [front_end.encoder.info.name, *[name_layers(front_end.layers)] * (len(settings) > 1)]
    parts.append("pooling " + " / ".join(layer.spec for layer in settings))
    for name, value in settings[0].to_json().items():
        if name in _NAMED_IF_SET and value != FIELDS[name].default:
            parts.append(f"{name} {value}")
    parts.append(f"{windows} windows of {len(detector.references)} recordings")
    return f"{', '.join(parts)}; {_promise(detector.calibration)}"


def _promise(calibration: Calibration) -> str:
    target, basis = calibration.target, f"calibrated on {calibration.basis}"
    if target.by_rate or not calibration.rate:
        seconds = calibration.windows.unit_seconds
        promise = f"{basis} for a false-alarm rate of {calibration.rate:.3g} per {seconds:.3g} s"
        promise += f"; threshold {calibration.threshold_text}" if calibration.rate else ""
        watched = _watched(calibration)
        return f"{promise}, but in a watch {watched}" if watched else promise
    if target.threshold is None:
        promise = f"{basis} for false alarms of {target.budget}"
        promise += " (extrapolated)" * calibration.extrapolated
    else:
        promise = f"a given threshold of {target.threshold:g}, so no rate is promised"
    if not target.budget:
        return promise
    level, _, span = calibration.threshold_text.partition(" for ")
    clears = f"clears below {calibration.policy.clear:.2f}"
    return f"{promise}; an alarm needs {span} above {level}, and {clears}"


def _watched(calibration: Calibration) -> str | None:
    """The threshold of a watch, if that is another."""
    stream = calibration.for_stream
    differs = calibration.rate and stream.threshold != calibration.threshold
    return f"{stream.threshold_text} ({stream.target.budget})" if differs else None


def hearing(detector: FittedDetector) -> Note:
    """What `detect` and a watch hear. It is ``deaf`` if either hears nothing below the machine."""
    if not (found := detector.sensitivities):
        remedy = "fit again" if detector.calibration.rate else "add normal recordings"
        return Note(f"what it can hear was not measured at this threshold; {remedy}", "unmeasured")
    calibration, helps = detector.calibration, ["more normal sound", "a nearer microphone"]
    uses = zip(found, (calibration, calibration.for_stream), strict=False)
    text = (
        f"the faintest sounds that raise an alarm {found[0].trials} times in "
        f"{found[0].trials + 1}, against the machine's level: {'; '.join(starmap(_faintest, uses))}"
    )
    hears = [any(db is not None and db < 0 for db in at.levels.values()) for at in found]
    if all(hears):
        return Note(text, "hearing")
    helps += ["a detector for each way of running"]
    helps += ["more false alarms" if calibration.target.threshold is None else "a lower threshold"]
    helps += ["--encoder spectra"] * (detector.front_end.encoder.info.name != "spectra")
    where = " in a watch" if hears[0] else " in a single recording" * hears[-1]
    deaf = f"nothing quieter than the machine is reliably caught{where}"
    return Note(f"{deaf}; try {', '.join(helps[:-1])} or {helps[-1]}; {text}", "deaf")


def _faintest(found: Sensitivity, calibration: Calibration) -> str:
    sounds = [
        f"{kind} not even at {LOUDEST_DB:+d} dB"
        if db is None
        else f"{kind} {db:+d} dB" + " or less" * (db == FAINTEST_DB)
        for kind, db in found.levels.items()
    ]
    where = f"in a watch at {budget}, " if (budget := calibration.target.budget) else ""
    return f"{where}{calibration.threshold_text.partition(' ')[2]}: {', '.join(sounds)}"


def contents(detector: FittedDetector) -> dict[str, object]:
    """What `Detector.info` says of the settings, the calibration and each recording."""
    calibration, references = detector.calibration, detector.references
    numbers = calibration.stretches.numbers.tolist() if calibration.stretches else []
    rows = [*zip(calibration.windows.owners, numbers, strict=False)]
    stretch_of = {owner.fingerprint: number + 1 for owner, number in reversed(rows)}  # its first
    recordings = [
        {
            "name": reference.name,
            "seconds": float(reference.spans[-1, 1]),
            "windows": len(reference.spans),
            "sample_rate": reference.sample_rate,
            "group": reference.group,
            "stretch": stretch_of.get(reference.fingerprint),
            "added": reference.vouched,
        }
        for reference in (references[row] for row in natural_order(references))
    ]
    target, front_end = calibration.target, detector.front_end
    facts: dict[str, object] = {
        "sample_rate": front_end.sample_rate,
        "columns": ", ".join(front_end.columns) or None,
        "settings": [layer.to_json() for layer in front_end.settings],
        "group": calibration.grouping.how if calibration.grouping else "none",
        "threshold": calibration.threshold if calibration.rate else None,
        "watch_threshold": _watched(calibration),
        "false_alarm_rate": calibration.rate if target.by_rate else None,
        "per_seconds": calibration.windows.unit_seconds if target.by_rate else None,
        "threshold_given": target.threshold is not None or None,
        "calibrated_on": calibration.basis,
        "hearing": str(hearing(detector)),
    }
    if target.budget and calibration.rate:
        policy = calibration.policy
        facts |= {"rule": str(policy.rule), "clear_rule": str(policy.clear_rule)}
        facts |= {"clear_level": policy.clear, "extrapolated": calibration.extrapolated}
    return facts | {"notes": list(map(str, calibration.notes)), "recordings": recordings}
