"""References that lie far from the others, or that lift the threshold."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asdpool.common.units import duration
from asdpool.detector.calibration.budget import lasting, slam_windows
from asdpool.detector.calibration.calibration import Calibration
from asdpool.detector.references import Finding, Reference
from asdpool.pipeline.recipes import Recipe
from asdpool.score.audit import far_out

_KEPT = "kept, which can hide faults; remove it if it is not normal"


def find_outliers(calibration: Calibration, recipe: Recipe) -> Iterator[Finding]:
    """The doubtful references, whether or not the settings drop them."""
    model, windows = calibration.model, calibration.windows
    if not (dropped := any(scoring.drop_isolated for scoring in recipe.scorings)):
        dropping = tuple(
            replace(member, scoring=replace(member.scoring, drop_isolated=True))
            for member in recipe.members
        )
        model = windows.fit(replace(recipe, members=dropping))
    isolated = Counter(windows.owners[row] for row in model.isolated)
    for owner, count in isolated.items():
        action = "left out" if count == len(owner.spans) else f"{count} of its windows left out"
        yield Finding(owner.name, "outlier", "far from all others", action if dropped else _KEPT)
    if calibration.target.by_rate:
        yield from _lone_peak(calibration, set(isolated))
    elif calibration.target.threshold is None and calibration.rate:
        yield from _lasting_episode(calibration)


def _lone_peak(calibration: Calibration, named: set[Reference]) -> Iterator[Finding]:
    """A reference that was kept, and alone lifts the threshold far above all the others."""
    held_out, threshold = calibration.held_out, calibration.threshold
    above = held_out >= threshold
    if above.sum() == 1 and far_out(held_out)[above].all():
        owner = calibration.windows.owners[np.abs(calibration.window_scores - threshold).argmin()]
        detail = f"it alone lifts the threshold from {np.sort(held_out)[-2]:.2f} to {threshold:.2f}"
        if owner not in named:
            yield Finding(owner.name, "outlier", detail, _KEPT)


def _lasting_episode(calibration: Calibration) -> Iterator[Finding]:
    """Far-out sound that lasts among the references, which a budget must take for normal."""
    scores, window, windows = calibration.series, calibration.window_seconds, calibration.windows
    if (lasts := lasting(far_out(scores), slam_windows(window) + 1)).any():
        worst = calibration.series_rows[lasts][scores[lasts].argmax()]
        detail = (
            f"{duration(lasts.sum() * window)} of the references score far above the rest, most "
            f"at {windows.spans[worst, 0]:.0f} s, which lifts the threshold"
        )
        yield Finding(windows.owners[worst].name, "outlier", detail, _KEPT)
