"""The library's `run`: both stages, from recordings to results."""

import re
from collections.abc import Sequence
from typing import Any

from asdpool.common.errors import warn
from asdpool.common.files import StrPath
from asdpool.evaluation import load_truth
from asdpool.experiment.results import Results, results_folder
from asdpool.experiment.scoring import DECISION_RATE, score_cache
from asdpool.extract.jobs import extract_frames
from asdpool.extract.rivals import check_content
from asdpool.pipeline.presets import choose_settings
from asdpool.pipeline.settings import FIELDS
from asdpool.score.calibration import check_false_alarm_rate
from asdpool.storage import open_cache


def run(
    data: StrPath,
    out: StrPath,
    *,
    cache: StrPath | None = None,
    encoder: str = "logmel",
    preset: StrPath = "paper",
    truth: StrPath | Sequence[StrPath] = (),
    false_alarm_rate: float = DECISION_RATE,
    **options: Any,
) -> Results:
    """Extract what `cache` lacks of `data`, score it, and write the results to `out`.

    The cache is ``<out>/<encoder>.zarr`` unless one is given. `options` are the keyword arguments
    of `asdpool.extract.extract_frames`, and the overrides of `score_cache`.
    """
    overrides = {name: options.pop(name) for name in FIELDS if name in options}
    # Whatever scoring would refuse is refused now, not after hours of extraction.
    choose_settings(preset, overrides)
    check_false_alarm_rate(false_alarm_rate)
    folder = results_folder(out)
    load_truth(truth)
    if cache is None:
        cache = folder.path / (re.sub(r"[^\w-]+", "-", encoder)[-80:] + ".zarr")
    done = extract_frames(data, cache, encoder=encoder, **options)
    if done.removed:
        warn(f"{done.removed} of the cache's clips are not in {data}, and no longer count in it")
    # An open cache is a snapshot, so what is checked here is what is scored.
    with open_cache(cache, storage_options=options.get("storage_options")) as opened:
        if done.digest:
            check_content(opened, done.digest)
        return score_cache(
            opened,
            out=out,
            preset=preset,
            truth=truth,
            false_alarm_rate=false_alarm_rate,
            **overrides,
        )
