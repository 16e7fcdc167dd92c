"""The library's `run`: both stages, from recordings to results."""

import os
import re
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

from asdpool.common.errors import warn
from asdpool.common.files import StrPath
from asdpool.common.layers import parse_layers
from asdpool.encoders.registry import views_of
from asdpool.evaluation import load_truth
from asdpool.experiment.results import Results, results_folder
from asdpool.experiment.scoring import DECISION_RATE, score_cache
from asdpool.extract.conflicts import check_content
from asdpool.extract.jobs import extract_frames, several_layers
from asdpool.pipeline.presets import choose_settings, preferred_layers
from asdpool.pipeline.settings import FIELDS
from asdpool.score.calibration import check_false_alarm_rate
from asdpool.storage import open_cache
from asdpool.storage.location import Address
from asdpool.storage.reader import layer_not_chosen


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
    address = Address.of(cache, options.get("storage_options"))
    layer = parse_layers(options.pop("layer", None)) or preferred_layers(preset, overrides)(encoder)
    layer = layer or views_of(encoder)
    if not layer and (held := several_layers(address)):
        raise layer_not_chosen(os.fspath(cache), held)
    done = extract_frames(data, cache, encoder=encoder, layer=layer, **options)
    if done.removed:
        warn(f"{done.removed} of the cache's clips are not in {data}, and no longer count in it")
    # An open cache is a snapshot, so what is checked here is what is scored.
    with ExitStack() as stack:
        opened = []
        for number, digest in done.digests.items():
            snapshot = open_cache(cache, layer=number, storage_options=address.options)
            opened.append(stack.enter_context(snapshot))
            if digest:
                check_content(snapshot, digest)
        return score_cache(
            opened,
            out=out,
            layer="all",  # of those that are open
            preset=preset,
            truth=truth,
            false_alarm_rate=false_alarm_rate,
            **overrides,
        )
