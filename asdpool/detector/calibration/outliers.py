"""References that lie far from the others, or that lift the threshold."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from asdpool.detector.calibration.budget import lasting, slam_windows
from asdpool.detector.calibration.calibration import Calibration
from asdpool.detector.references import Finding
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
    if (row := _lifting_window(calibration)) is not None and windows.owners[row] not in isolated:
        detail = f"at {windows.spans[row, 0]:.0f} s it lifts the threshold far above the rest"
        yield Finding(windows.owners[row].name, "outlier", detail, _KEPT)


def _lifting_window(calibration: Calibration) -> int | None:
    """Under a rate, a far-out one that alone sets the threshold. Under a budget, one that lasts."""
    if calibration.target.by_rate:
        above = calibration.held_out >= calibration.threshold
        if above.sum() == 1 and far_out(calibration.held_out)[above].all():
            return int(np.abs(calibration.window_scores - calibration.threshold).argmin())
    elif calibration.target.threshold is None and calibration.rate:
        scores, touched = calibration.series, slam_windows(calibration.window_seconds)
        if (lasts := lasting(far_out(scores), touched + 1)).any():
            return int(calibration.series_rows[lasts][scores[lasts].argmax()])
    return None
