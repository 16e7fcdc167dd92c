"""The paper's figures of Tables I to V, the setting behind each, and other readings of those."""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

from asdpool.common.clips import Part
from asdpool.common.errors import AsdpoolError
from asdpool.pipeline.presets import EncoderKey, choose_settings, encoder_family
from asdpool.pipeline.settings import Settings, parse_field, parse_fields
from asdpool.pool import Preprocessing
from asdpool.search.grid import Point, combine_axes
from asdpool.search.plan import System
from asdpool.search.published import TABLE_V, YEARS, family_name
from asdpool.search.scores import SystemResult, plan_rows

#: In the order of the paper's columns.
ENCODERS = ("openl3", "beats", "eat-large", "dasheng")
EAT = ENCODERS[2]
_BANDED = ("beats", EAT)
GRID = combine_axes({})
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


def _claims(eat: Preprocessing) -> Iterator[Claim]:
    """Tables I, II and IV, then III and V. `eat` is the reading of EAT's pre-processing."""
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
    for encoder, family in product((*ENCODERS, None), _TABLE_III):
        points = dict.fromkeys([encoder] if encoder else ENCODERS, papers_point(family, encoder))
        labels = {"encoder": encoder or "all", "pooling": family_name(family)}
        yield Claim("III", labels, points, parts=("dev",))
    columns: dict[str, tuple[Part, ...]] = {"dev.": ("dev",), "eval.": ("eval",), "mean": BOTH}
    for encoder, year in product(ENCODERS, YEARS):
        points = {encoder: papers_point("rdp-gem", encoder)}
        published = TABLE_V[encoder_family(encoder), year]
        for (column, parts), figure in zip(columns.items(), published, strict=True):
            labels = {"encoder": encoder, "data set": f"DCASE{year}", "part": column}
            yield Claim("V", labels, points, figure, years=(year,), parts=parts)


class PaperReading(NamedTuple):
    """One value of a setting, how it reads the paper, and the encoders that it affects."""

    field: str
    text: str
    meaning: str
    encoders: Sequence[str] = (EAT,)

    @property
    def option(self) -> str:
        return f"--{self.field.replace('_', '-')} {self.text}"

    def point(self, encoder: str) -> Point:
        """Table V's setting under this reading."""
        return papers_point("rdp-gem", encoder).replaced(**{self.field: self.text})


_READINGS = (
    PaperReading("alpha", "varmin", "alpha minimises the variance of the own scores", ENCODERS),
    PaperReading("alpha", "closed-form", "alpha is other toolkits' closed form", ENCODERS),
    PaperReading("bands", "concat", "the bands are concatenated", _BANDED),
    PaperReading("bands", "mean", "the bands are averaged", _BANDED),
    PaperReading("band_weights", "no", "RDP weighs whole frames", _BANDED),
    PaperReading("band_weights", "yes", "RDP weighs each band apart", _BANDED),
    PaperReading("preprocessing", "clamp+tanh", "low values become 0.1, and tanh jumps"),
    PaperReading("preprocessing", "zero+tanh", "low values become 0, and tanh jumps"),
    PaperReading("preprocessing", "clamp+smooth-tanh", "low values become 0.1, with no jump"),
    PaperReading("preprocessing", "zero+smooth-tanh", "low values become 0, with no jump"),
)


class Readings:
    """The settings that the user has put in place of preset paper's, and the claims under them."""

    def __init__(self, **given: object) -> None:
        self.fields = parse_fields(given)
        self.options = [PaperReading(name, str(given[name]), "").option for name in self.fields]
        eat = self.preset([EncoderKey(EAT)])[0].preprocessing
        if "none" in (eat.low, eat.high):
            raise AsdpoolError(f"Table I needs two steps; give a pair such as zero+tanh, not {eat}")
        self.claims = sorted(_claims(eat), key=lambda claim: claim.table)

    def preset(self, keys: Sequence[EncoderKey]) -> list[Settings]:
        """Preset paper under these readings. The pre-processing is EAT's alone."""
        others = {name: value for name, value in self.fields.items() if name != "preprocessing"}
        return [
            base.replaced(self.fields if encoder_family(key.name) == "eat" else others)
            for key, base in zip(keys, choose_settings("paper", {})(keys), strict=True)
        ]

    def others(self, encoder: str) -> list[PaperReading]:
        """The readings that would change this encoder's settings."""
        [base] = self.preset([EncoderKey(encoder)])
        return [
            reading
            for reading in _READINGS
            if encoder in reading.encoders
            and base.replaced({reading.field: parse_field(reading.field, reading.text)}) != base
        ]

    def grid(self, system: System) -> SystemResult:
        """The paper's grid, and all that the comparison needs once the frames are gone."""
        name = system.provenances[0].encoder
        more = [claim.points[name] for claim in self.claims if name in claim.points]
        more += [reading.point(name) for reading in self.others(name)]
        return plan_rows(system, GRID, more, self.preset)
