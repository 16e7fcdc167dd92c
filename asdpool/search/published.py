"""The paper's names and its Table V, and when a sweep's figures may be compared with it."""

import csv
from pathlib import Path

from asdpool.common.clips import Part
from asdpool.data.layouts.editions import machine_key, official_sections
from asdpool.pipeline.presets import encoder_family
from asdpool.search.scores import SystemResult

YEARS = (2020, 2022, 2023, 2024, 2025)
_ROWS = list(csv.reader(Path(__file__).with_name("table5.csv").read_text().splitlines()))[1:]
#: By encoder and year: development, evaluation and their mean, in per cent.
TABLE_V = {(name, int(year)): list(map(float, figures)) for name, year, *figures in _ROWS}
_LAST_LAYER = {"openl3": None, "beats": 12, "eat": 24, "dasheng": 12}
# The least that a whole section has: train, then test. 2020's sections vary in size.
_CLIPS_2020, _CLIPS_LATER = (400, 150), (999, 200)

_FAMILY_NAMES = {"gwrp": "GWRP", "gem": "GeM", "rdp": "RDP", "rdp-gem": "RDP + GeM"}


def family_name(family: str) -> str:
    """The paper's name for a pooling family."""
    return _FAMILY_NAMES.get(family, family)


def published_figures(result: SystemResult, dataset: str) -> list[float | None]:
    """The paper's fractions for the parts that the system has whole, under the paper's encoder."""
    frames, *fused = result.system.provenances
    family = encoder_family(frames.encoder)
    year = next((year for year in YEARS if dataset == f"DCASE{year}"), None)
    if (
        fused
        or year is None
        or family not in _LAST_LAYER
        or frames.encoder.lower() not in (family, "eat-large")
        or frames.layer not in (None, _LAST_LAYER[family])
    ):
        return [None] * 3
    parts: tuple[Part, ...] = ("dev", "eval")
    whole = [has_sections(result, year, part) and has_clips(result, year, part) for part in parts]
    pairs = zip(TABLE_V[family, year], [*whole, all(whole)], strict=True)
    return [figure / 100 if is_whole else None for figure, is_whole in pairs]


def has_sections(result: SystemResult, year: int, part: Part) -> bool:
    """Whether the system has a figure for each section of that part, and for no other."""
    sections = [s.job.section for s in result.parts.get((f"DCASE{year}", part), [])]
    official = [(machine_key(name), number) for name, number in official_sections(year, part)]
    return sorted((machine_key(s.machine), s.section) for s in sections) == sorted(official)


def has_clips(result: SystemResult, year: int, part: Part) -> bool:
    """Whether its sections of that part are of full size, with no clip skipped."""
    train, tests = _CLIPS_2020 if year == 2020 else _CLIPS_LATER
    return all(
        job.section.train >= train and len(job.section.tests) >= tests and not job.caches[0].absent
        for job in (section.job for section in result.parts.get((f"DCASE{year}", part), []))
    )
