"""Every figure of the paper's Tables I to V on its own method, and the setting behind each."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from asdpool.common.clips import Part
from asdpool.pipeline.presets import encoder_family
from asdpool.pool import Preprocessing
from asdpool.search.grid import Point
from asdpool.search.published import TABLE_V, YEARS, family_name

#: In the order of the paper's columns.
ENCODERS = ("openl3", "beats", "eat-large", "dasheng")
EAT = ENCODERS[2]
BOTH: tuple[Part, ...] = ("dev", "eval")

# Tables I, II and IV: each average and, but for a baseline, its Δ with that one's interval.
_PUBLISHED = Path(__file__).with_name("published.csv")
# The parameter for each of the encoders, and then for all.
_TABLE_III = {
    "gwrp": ("gwrp:r={}", (0.9, 0.4, 0.9, 0.6, 0.7)),
    "gem": ("gem:p={}", (9, 10, 3, 6, 6)),
    "rdp": ("rdp:gamma={}", (10, 19, 1, 20, 10)),
    "rdp-gem": ("rdp-gem:gamma={},p=3", (8, 16, 1, 20, 9)),
}


@dataclass(frozen=True)
class Claim:
    """One published figure: a mean over some encoders, each at its point, and some parts.

    `value` is in per cent, like `gain`: the change from `baseline`, and its interval's ends.
    Table III has neither, since it publishes the point itself.
    """

    table: str
    labels: Mapping[str, str]
    points: Mapping[str, Point]
    value: float | None = None
    gain: Sequence[float] = ()
    baseline: Point | None = None
    years: tuple[int, ...] = YEARS
    parts: tuple[Part, ...] = BOTH


def papers_point(family: str, encoder: str | None) -> Point:
    """The setting of Table III for an encoder, or for all."""
    if family not in _TABLE_III:
        return Point(()).replaced(pool=family)
    spec, values = _TABLE_III[family]
    return Point(()).replaced(pool=spec.format(values[(*ENCODERS, None).index(encoder)]))


def list_claims(eat: Preprocessing) -> list[Claim]:
    """In the order of the tables. `eat` is the reading of EAT's pre-processing."""
    return sorted([*_averages(eat), *_table_3(), *_table_5()], key=lambda claim: claim.table)


def _averages(eat: Preprocessing) -> Iterator[Claim]:
    steps = {"none": Preprocessing(), "spikes": Preprocessing(high=eat.high), "both": eat}
    steps["low values"] = Preprocessing(low=eat.low)
    for table, column, family, *figures in csv.reader(_PUBLISHED.read_text().splitlines()[1:]):
        baseline = papers_point("mean", None)
        if table == "I":
            baseline = papers_point(family, EAT).replaced(preprocessing="none")
            points = {EAT: baseline.replaced(preprocessing=str(steps[column]))}
            labels = {"encoder": EAT, "pooling": family, "pre-processing": str(steps[column])}
        elif table == "II":
            points = {column: papers_point(family, column)}
            labels = {"encoder": column, "setting": points[column].spec}
        else:
            points = {e: papers_point(family, None if column == "shared" else e) for e in ENCODERS}
            labels = {"settings": column, "pooling": family_name(family)}
        value, *gain = map(float, filter(None, figures))
        yield Claim(table, labels, points, value, gain, baseline)


def _table_3() -> Iterator[Claim]:
    for encoder, family in product((*ENCODERS, None), _TABLE_III):
        points = dict.fromkeys([encoder] if encoder else ENCODERS, papers_point(family, encoder))
        labels = {"encoder": encoder or "all", "pooling": family_name(family)}
        yield Claim("III", labels, points, parts=("dev",))


def _table_5() -> Iterator[Claim]:
    columns: dict[str, tuple[Part, ...]] = {"dev.": ("dev",), "eval.": ("eval",), "mean": BOTH}
    for encoder in ENCODERS:
        points = {encoder: papers_point("rdp-gem", encoder)}
        for year, figures in zip(YEARS, TABLE_V[encoder_family(encoder)], strict=True):
            for (column, parts), figure in zip(columns.items(), figures, strict=True):
                labels = {"encoder": encoder, "data set": f"DCASE{year}", "part": column}
                yield Claim("V", labels, points, figure, years=(year,), parts=parts)
