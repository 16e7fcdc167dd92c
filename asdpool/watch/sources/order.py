"""In which order files were recorded."""

import heapq
import re
from collections.abc import Iterable
from datetime import datetime
from itertools import pairwise
from operator import attrgetter
from os.path import splitext
from statistics import median

from asdpool.audio.timestamps import nearest, read_stamp
from asdpool.detector.signal.inputs import natural_key
from asdpool.watch.sources.scanner import FileStat

_COPIED_SECONDS = 0.9  # files that follow each other faster than this were copied, not recorded


def in_order(files: Iterable[FileStat], form: str | None = None) -> list[FileStat]:
    """By the times in their names, else by their numbers, else by when they were written."""
    named, others = dict[FileStat, tuple[float, datetime]](), []
    for file in sorted(files, key=_natural):
        if stamp := read_stamp(file.name, form):
            # By the hour first, so that a clock that knows no summer time stays in order.
            hour = nearest(stamp, file.modified).replace(minute=0, second=0)
            named[file] = (stamp if stamp.tzinfo else hour).timestamp(), stamp.replace(tzinfo=None)
        else:
            others.append(file)
    groups = sorted(named, key=named.__getitem__), others and _by_numbers(others)
    return list(heapq.merge(*groups, key=lambda file: named.get(file, [file.modified])[0]))


def _by_numbers(ordered: list[FileStat]) -> list[FileStat]:
    if len({re.sub(r"\d+", "", file.name).rpartition(".")[0] for file in ordered}) == 1:
        # In a ring of names, the oldest file comes after the newest.
        oldest = ordered.index(min(ordered, key=attrgetter("nanoseconds")))
        ring = ordered[oldest:] + ordered[:oldest]
        steps = [then.modified - file.modified for file, then in pairwise(ring)] or [0.0]
        is_ring = min(steps) > -_COPIED_SECONDS and median(steps) > _COPIED_SECONDS
        return ring if is_ring else ordered
    kinds: dict[str, list[FileStat]] = {}
    for file in ordered:
        kinds.setdefault(splitext(file.name)[1].lower(), []).append(file)
    if len(kinds) > 1:  # a file of another kind must not spoil the order of the names
        return list(heapq.merge(*map(_by_numbers, kinds.values()), key=attrgetter("nanoseconds")))
    runs: list[list[FileStat]] = []
    for file in sorted(ordered, key=attrgetter("nanoseconds")):
        if not runs or file.modified - runs[-1][-1].modified > _COPIED_SECONDS:
            runs.append([])
        runs[-1].append(file)
    return [file for run in runs for file in sorted(run, key=_natural)]


def _natural(file: FileStat) -> str:
    """The order of ``detect`` as one text, which for a long backlog takes far less memory."""
    parts = natural_key(file.name)
    return "\0".join(f"{len(str(n)):03}{n}" if isinstance(n, int) else n for n in parts)
