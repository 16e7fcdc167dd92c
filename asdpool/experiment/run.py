"""The library's `run`: both stages, from recordings to results."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from typing import Any

from asdpool.audio.waves import AUTO, parse_channel, recorded_channel
from asdpool.common.clips import PART_NAMES, section_name
from asdpool.common.errors import AsdpoolError, Note, some_of, warn
from asdpool.common.files import StrPath
from asdpool.common.layers import parse_layers
from asdpool.data.layouts.editions import machine_key, official_sections
from asdpool.encoders.registry import views_of
from asdpool.evaluation import load_truth
from asdpool.experiment.results import Rate, Results, results_folder
from asdpool.experiment.scoring import score_cache
from asdpool.experiment.sections import OpenData
from asdpool.extract.conflicts import check_content
from asdpool.extract.jobs import extract_frames, several_layers
from asdpool.pipeline.presets import EncoderKey, choose_settings, preferred_layers
from asdpool.pipeline.settings import FIELDS, parse_field
from asdpool.score.calibration import check_false_alarm_rate
from asdpool.storage import Cache, open_cache
from asdpool.storage.location import Address
from asdpool.storage.reader import layer_not_chosen


def run(
    data: StrPath,
    out: StrPath,
    *,
    cache: StrPath | None = None,
    encoder: str = "logmel",
    preset: StrPath = "auto",
    truth: StrPath | Sequence[StrPath] = (),
    false_alarm_rate: Rate = "auto",
    **options: Any,
) -> Results:
    """Extract what `cache` lacks of `data`, score it, and write the results to `out`.

    The cache is ``<out>/<encoder>.zarr`` unless one is given. `options` are the keyword arguments
    of `asdpool.extract.extract_frames`, and the overrides of `score_cache`.
    """
    overrides = {name: options.pop(name) for name in (*FIELDS, "any_channel") if name in options}
    # Whatever scoring would refuse is refused now, not after hours of extraction.
    channel = recorded_channel(parse_channel(options.get("channel", AUTO)))
    choose_settings(preset, overrides, expected=EncoderKey(encoder, channel=channel))
    if parse_field("far_weight", overrides.get("far_weight")) is not None:
        raise AsdpoolError("far_weight takes the two caches of score; here give --channel near-far")
    if false_alarm_rate not in (None, "auto"):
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
        scored = OpenData(opened, truth)
        scored.notes += _missing_machines(opened[0])
        return score_cache(
            scored,
            out=out,
            layer="all",  # of those that are open
            preset=preset,
            false_alarm_rate=false_alarm_rate,
            **overrides,
        )


def _missing_machines(cache: Cache) -> Iterator[Note]:
    """For each part of the edition that the data has begun, what it lacks of that part."""
    held = {(machine_key(clip.machine), clip.section) for clip in cache.clips}
    for part in ("dev", "eval") if cache.edition else ():
        official = official_sections(cache.edition or 0, part)
        missing = [key for key in official if (key[0].casefold(), key[1]) not in held]
        if 0 < len(missing) < len(official):
            begun = {machine for machine, section in official if (machine, section) not in missing}
            names = [section_name(*key) if key[0] in begun else key[0] for key in missing]
            text = (
                f"the {PART_NAMES[part]} part of DCASE {cache.edition} also has "
                f"{some_of(list(dict.fromkeys(names)), 30)}, so this is not the whole part's score"
            )
            yield Note(text, "data")
