"""Every figure of the paper's Tables I to V on its own method, and the setting behind each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from asdpool.common.clips import Part
from asdpool.pipeline.presets import encoder_family
from asdpool.pool import Preprocessing
from asdpool.search.grid import Point
from asdpool.search.published import TABLE_V, YEARS, family_name

#: In the order of the paper's columns.
ENCODERS = ("openl3", "beats", "eat-large", "dasheng")
EAT = ENCODERS[2]
BOTH: tuple[Part, ...] = ("dev", "eval")

# By pooling: the average and, but for a baseline, its Δ and the ends of that one's interval.
_Figures = dict[str, tuple[tuple[float, ...], ...]]

# Under no pre-processing, the spikes' step, the low values' step, and both.
_TABLE_I: _Figures = {
    "mean": (
        (62.87,),
        (64.35, 1.48, 1.22, 3.33),
        (65.58, 2.71, 2.35, 4.8),
        (65.63, 2.76, 2.19, 4.88),
    ),
    "max": (
        (63.33,),
        (64.17, 0.83, 0.41, 1.35),
        (63.35, 0.02, 0.01, 0.04),
        (64.3, 0.97, 0.52, 1.48),
    ),
}
# For each of the encoders.
_TABLE_II: _Figures = {
    "mean": ((64.65,), (67.01,), (65.63,), (63.1,)),
    "max": (
        (64.29, -0.37, -1.52, 0.76),
        (68.12, 1.11, 0.24, 1.9),
        (64.3, -1.33, -2.37, -0.28),
        (62.87, -0.23, -1.1, 0.67),
    ),
    "gwrp": (
        (65.34, 0.69, 0.04, 1.37),
        (68.38, 1.38, 0.67, 2.06),
        (65.61, -0.01, -0.59, 0.5),
        (63.54, 0.44, -0.34, 1.16),
    ),
    "gem": (
        (65.4, 0.75, 0.32, 1.21),
        (68.18, 1.18, 0.56, 1.82),
        (65.69, 0.07, -0.11, 0.27),
        (63.72, 0.62, 0.02, 1.14),
    ),
    "rdp": (
        (64.8, 0.15, -0.62, 0.84),
        (68.72, 1.71, 0.79, 2.7),
        (65.62, 0.0, -0.06, 0.05),
        (64.64, 1.53, 0.85, 2.27),
    ),
    "rdp-gem": (
        (65.26, 0.61, 0.11, 1.1),
        (68.71, 1.71, 0.87, 2.6),
        (65.69, 0.06, -0.14, 0.3),
        (64.59, 1.49, 0.67, 2.34),
    ),
}
# The parameter for each of the encoders, and then for all.
_TABLE_III = {
    "gwrp": ("gwrp:r={}", (0.9, 0.4, 0.9, 0.6, 0.7)),
    "gem": ("gem:p={}", (9, 10, 3, 6, 6)),
    "rdp": ("rdp:gamma={}", (10, 19, 1, 20, 10)),
    "rdp-gem": ("rdp-gem:gamma={},p=3", (8, 16, 1, 20, 9)),
}
# With shared settings, and with each encoder's own.
_TABLE_IV: _Figures = {
    "mean": ((65.1,), (65.1,)),
    "max": ((64.89, -0.21, -0.77, 0.36), (64.89, -0.21, -0.77, 0.36)),
    "gwrp": ((65.48, 0.38, -0.03, 0.79), (65.72, 0.62, 0.26, 0.99)),
    "gem": ((65.73, 0.63, 0.35, 0.92), (65.75, 0.65, 0.38, 0.93)),
    "rdp": ((65.5, 0.4, 0.03, 0.75), (65.94, 0.84, 0.43, 1.28)),
    "rdp-gem": ((65.76, 0.66, 0.24, 1.07), (66.06, 0.96, 0.59, 1.37)),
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
    return [*_table_1(eat), *_table_2(), *_table_3(), *_table_4(), *_table_5()]


def _table_1(eat: Preprocessing) -> Iterator[Claim]:
    steps = (Preprocessing(), Preprocessing(high=eat.high), Preprocessing(low=eat.low), eat)
    for family, figures in _TABLE_I.items():
        points = [papers_point(family, EAT).replaced(preprocessing=str(step)) for step in steps]
        for step, point, (value, *gain) in zip(steps, points, figures, strict=True):
            labels = {"encoder": EAT, "pooling": family, "pre-processing": str(step)}
            yield Claim("I", labels, {EAT: point}, value, gain, points[0])


def _table_2() -> Iterator[Claim]:
    for column, encoder in enumerate(ENCODERS):
        for family, figures in _TABLE_II.items():
            point, mean = papers_point(family, encoder), papers_point("mean", encoder)
            labels = {"encoder": encoder, "setting": point.spec}
            value, *gain = figures[column]
            yield Claim("II", labels, {encoder: point}, value, gain, mean)


def _table_3() -> Iterator[Claim]:
    for encoder in (*ENCODERS, None):
        for family in _TABLE_III:
            points = dict.fromkeys(
                [encoder] if encoder else ENCODERS, papers_point(family, encoder)
            )
            labels = {"encoder": encoder or "all", "pooling": family_name(family)}
            yield Claim("III", labels, points, parts=("dev",))


def _table_4() -> Iterator[Claim]:
    for column, kind in enumerate(("shared", "per encoder")):
        for family, figures in _TABLE_IV.items():
            points = {name: papers_point(family, name if column else None) for name in ENCODERS}
            labels = {"settings": kind, "pooling": family_name(family)}
            value, *gain = figures[column]
            yield Claim("IV", labels, points, value, gain, papers_point("mean", None))


def _table_5() -> Iterator[Claim]:
    columns: dict[str, tuple[Part, ...]] = {"dev.": ("dev",), "eval.": ("eval",), "mean": BOTH}
    for encoder in ENCODERS:
        points = {encoder: papers_point("rdp-gem", encoder)}
        for year, figures in zip(YEARS, TABLE_V[encoder_family(encoder)], strict=True):
            for (column, parts), figure in zip(columns.items(), figures, strict=True):
                labels = {"encoder": encoder, "data set": f"DCASE{year}", "part": column}
                yield Claim("V", labels, points, figure, years=(year,), parts=parts)
