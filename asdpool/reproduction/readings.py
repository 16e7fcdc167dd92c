"""The readings of the paper that an option can change, and the points that the study computes."""

from collections.abc import Sequence
from typing import NamedTuple

from asdpool.common.errors import AsdpoolError
from asdpool.pipeline.presets import EncoderKey, choose_settings, encoder_family
from asdpool.pipeline.settings import Settings, parse_field, parse_fields
from asdpool.reproduction.claims import EAT, ENCODERS, list_claims, papers_point
from asdpool.search.compute import SystemGrid
from asdpool.search.grid import Point, combine_axes
from asdpool.search.plan import System

GRID = combine_axes({})
_BANDED = ("beats", EAT)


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
        self.claims = list_claims(eat)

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

    def grid(self, system: System) -> SystemGrid:
        """The paper's grid, and all that the comparison needs once the frames are gone."""
        name = system.provenances[0].encoder
        more = [claim.points[name] for claim in self.claims if name in claim.points]
        more += [reading.point(name) for reading in self.others(name)]
        return SystemGrid(system, GRID, more, self.preset)
