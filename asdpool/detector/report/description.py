"""What a detector holds and promises, in one line and in full."""

from collections.abc import Sequence

from asdpool.common.layers import name_layers
from asdpool.detector.calibration.budget import duration
from asdpool.detector.calibration.calibrated import Calibrated
from asdpool.detector.calibration.stretches import natural_order
from asdpool.pipeline.settings import LATER_FIELDS, Settings


def one_line(
    fitted: Calibrated, encoder: str, layers: Sequence[int | None], settings: Sequence[Settings]
) -> str:
    """What `Detector.describe` says. There are `settings` for each of the fused `layers`."""
    windows = sum(len(one.spans) for one in fitted.references)
    later = {name: value for name, value in settings[0].to_json().items() if name in LATER_FIELDS}
    poolings = " / ".join(one.spec for one in settings)
    parts = [f"{name} {value}" for name, value in ({"pooling": poolings} | later).items()]
    method = ", ".join([name_layers(layers)] * (len(settings) > 1) + parts)
    return (
        f"{encoder}, {method}, {windows} windows of {len(fitted.references)} recordings; "
        f"{_promise(fitted)}"
    )


def _promise(fitted: Calibrated) -> str:
    aim, basis = fitted.aim, f"calibrated on {fitted.basis}"
    if aim.by_rate or not fitted.rate:
        return f"{basis} for a false-alarm rate of {fitted.rate:.3g} per {fitted.seconds:.3g} s"
    if aim.threshold is None:
        promise = f"{basis} for false alarms of {aim.budget}"
        promise += " (extrapolated)" * fitted.extrapolated
    else:
        promise = f"a given threshold of {aim.threshold:g}, so no rate is promised"
    if not aim.budget:
        return promise
    rule, window = fitted.rule, fitted.window_seconds
    return (
        f"{promise}; an alarm needs {duration(rule.m * window)} of {duration(rule.n * window)} "
        f"above {fitted.threshold:.2f}, and clears below {fitted.policy.clear:.2f}"
    )


def _persistence(fitted: Calibrated) -> dict[str, object]:
    policy = fitted.policy
    clearing = {"clear_level": policy.clear, "clear_rule": str(policy.clear_rule)}
    return {"rule": str(policy.rule), **clearing, "extrapolated": fitted.extrapolated}


def contents(fitted: Calibrated) -> dict[str, object]:
    """What `Detector.info` says of the calibration and of each recording."""
    stretch_of, references = fitted.stretch_of(), fitted.references
    recordings = [
        {
            "name": one.name,
            "seconds": float(one.spans[-1, 1]),
            "windows": len(one.spans),
            "sample_rate": one.sample_rate,
            "group": one.group,
            "stretch": stretch_of.get(one.fingerprint),
            "added": one.vouched,
        }
        for one in (references[row] for row in natural_order(references))
    ]
    return {
        "group": fitted.grouping.how if fitted.grouping else "none",
        "threshold": fitted.threshold if fitted.rate else None,
        "false_alarm_rate": fitted.rate if fitted.aim.by_rate else None,
        "per_seconds": fitted.seconds if fitted.aim.by_rate else None,
        **({"threshold_given": True} if fitted.aim.threshold is not None else {}),
        **(_persistence(fitted) if fitted.aim.budget and fitted.rate else {}),
        "calibrated_on": fitted.basis,
        "notes": list(map(str, fitted.notes)),
        "recordings": recordings,
    }
