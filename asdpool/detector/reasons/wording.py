"""A change in the sound, and how it is said."""

from dataclasses import dataclass


@dataclass(frozen=True)
class SoundChange:
    """One way in which a window differs from normal. Times are seconds into the window."""

    kind: str
    size: float  # only to choose among changes
    start: float
    end: float
    low_hz: float
    high_hz: float
    db: float
    seconds: float | None = None  # None if it lasts throughout
    hz: float | None = None
    count: int = 1
    everywhere: bool = False  # in all bands
    per_second: float | None = None
    percent: float | None = None

    def __str__(self) -> str:
        if self.percent:
            return f"running {abs(self.percent):.0f}% {'faster' if self.percent > 0 else 'slower'}"
        amount, up = f"{abs(self.db):.0f} dB", self.db > 0
        where = "in all bands" if self.everywhere else f"at {band_text(self.low_hz, self.high_hz)}"
        length = f"{_figures(self.seconds, 1 + (self.seconds > 1))} s" if self.seconds else ""
        lasting, several = length and f", for {length}", self.count > 1
        if self.kind == "level":
            return f"everything {amount} {'louder' if up else 'quieter'}"
        if self.kind == "bang":
            what = f"{self.count} bangs, the loudest" if several else "a bang"
            what += f" of {length}"
            if self.per_second:
                what = f"knocks, {_figures(self.per_second, 2)} a second"
            return f"{what}, {where}, {amount} above the background"
        if self.hz is not None:
            single = "a new tone" if self.kind == "tone" else "a louder tone"
            what = f"{self.count} new or louder tones, the clearest" if several else single
            return f"{what} at {pitch(self.hz)}, {amount} above normal{lasting}"
        lasting = ", on and off" if several else lasting
        if self.kind == "peaks":
            return f"peaks {amount} {'louder' if up else 'weaker'} {where}"
        return f"{amount} {'more' if up else 'less'} sound {where}{lasting}"


def pitch(hertz: float) -> str:
    return f"{hertz:.0f} Hz" if hertz < 995 else f"{hertz / 1000:.1f} kHz"


def band_text(low_hz: float, high_hz: float) -> str:
    low, high = (pitch(float(_figures(hertz, 2 + (hertz > 1e4)))) for hertz in (low_hz, high_hz))
    return f"{low.removesuffix(high[high.index(' ') :])}-{high}" if low_hz else f"0-{high}"


def _figures(value: float, count: int) -> str:
    return f"{float(f'{value:.{count}g}'):g}"
