"""The headings of a table of samples: choosing columns by name, and converting their units."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from asdpool.audio.waves import AUTO, is_column_name, used_channels
from asdpool.common.errors import ClipError, some_of

_PREFIXES = {"": 1.0, "k": 1e3, "c": 1e-2, "m": 1e-3, "u": 1e-6, "μ": 1e-6, "n": 1e-9}
_UNITS = {  # each spelling's SI unit, and its size in that unit
    **dict.fromkeys(("v", "volt", "volts"), ("V", 1.0)),
    **dict.fromkeys(("m/s2", "m/s^2", "m/s/s"), ("m/s2", 1.0)),
    **dict.fromkeys(("in/s", "ips"), ("m/s", 0.0254)),
    **dict.fromkeys(("s", "sec", "second", "seconds"), ("s", 1.0)),
    **{unit.lower(): (unit, 1.0) for unit in ("A", "Pa", "N", "m", "m/s")},
    "g": ("m/s2", 9.80665),
}
_UNIT_SETTING = re.compile(r"(?im)^\W*(?:vertical |y_)?units?(?:_label)?\W+(?:ch\d:)?(\w.*)")
_NO_HEADING = re.compile(r".*[:=] *\d.*|[-+]?\d*[.,]\d+(?:e[-+]?\d+)?", re.IGNORECASE)
_NO_UNIT = re.compile(r"[tnx]|time.*|zeit.*|index", re.IGNORECASE)


def _si_unit(unit: str) -> tuple[str, float] | None:
    for prefix, factor in _PREFIXES.items():
        if unit.startswith(prefix) and (base := _UNITS.get(unit.removeprefix(prefix).lower())):
            return base[0], factor * base[1]
    return None


def _name_and_unit(heading: str) -> tuple[str, str]:
    """``("accx", "g")`` for ``Acc X (g)``, ``acc_x [g]`` and ``acc_x_g``."""
    text, unit = unicodedata.normalize("NFKC", heading[:200]), ""
    suffixed = re.fullmatch(r"(.+)[ _]([^ _]{2,}|[gVv])", text)  # "channel A" is not in amperes
    suffixed = suffixed if suffixed and _si_unit(suffixed[2]) else None
    if match := re.fullmatch(r"(.*)[(\[](.*)[)\]]", text) or suffixed:
        text, unit = match.groups()
    return re.sub(r"[\s_]", "", text.casefold()), unit.strip()


def read_headings(above: Sequence[Sequence[str]], settings: Sequence[str], width: int) -> list[str]:
    """Each column's name and unit, from the rows `above` the data. Empty where it has none."""
    rows = [[" ".join(cell.lstrip("# ").split()) for cell in row[:width]] for row in above[-2:]]
    before, names = ([[], [], *rows])[-2:]
    is_heading = len(names) >= width and not any(map(_NO_HEADING.fullmatch, names))
    if not is_heading or _UNIT_SETTING.match(names[0]):
        before, names = [], [""] * width
    stated = _UNIT_SETTING.search("\n".join(settings))
    units = [" ".join(dict.fromkeys(re.findall(r'[^\s,;"]+', stated[1]))) if stated else ""] * width
    has_units = len(set(names)) < width or any(_si_unit(n) or n[:1] in ("(", "[") for n in names)
    if len(before) == width and has_units and not any(map(_NO_UNIT.fullmatch, names)):
        cells = [cell.strip("([])") for cell in names]
        names, units = before, [cell if _si_unit(cell) else units[0] or cell for cell in cells]
    return [
        f"{name} [{unit}]".strip() if unit and not _name_and_unit(name)[1] else name
        for name, unit in zip(names, units, strict=True)
    ]


def choose_columns(
    headings: Mapping[int, str], numbered: Sequence[int], channel: str, expected: Sequence[str]
) -> dict[int, float]:
    """The positions of the columns to hear, each with the factor that gives its expected unit.

    `numbered` are the positions of channels 0, 1 and so on. `expected` are the headings that were
    heard in other tables: these are found by name, wherever they stand.
    """
    shown = some_of([f"{n} ({headings[i][:40] or 'unnamed'})" for n, i in enumerate(numbered)], 8)
    used = used_channels(channel, len(numbered))
    is_open = is_column_name(channel) or (channel == AUTO and len(numbered) > 1)
    placed = [] if is_open or used[-1] >= len(numbered) else [numbered[n] for n in used]
    wanted = expected or ([channel] if is_column_name(channel) else [headings[i] for i in placed])
    if not wanted:
        raise ClipError(
            f"which column is the signal is not clear: it has {shown}; give one's name or number "
            "to --channel, or if each row is a buffer of samples, save them as one column"
        )
    if [headings[i] for i in placed] == list(wanted):
        return dict.fromkeys(placed, 1.0)
    chosen = {}
    for heading in wanted:
        name, unit = _name_and_unit(heading)
        found = [i for i in headings if _name_and_unit(headings[i])[0] == name]
        found = [i for i in found if headings[i].casefold() == heading.casefold()] or found
        if len(found) != 1:
            source = "which the other tables have" if expected else "as --channel asks"
            raise ClipError(
                f"it has no single column {heading or 'without a heading'!r}, {source}, but "
                f"{shown}; give the same signal the same heading"
            )
        chosen[found[0]] = _factor(_name_and_unit(headings[found[0]])[1], unit) if expected else 1.0
    return chosen


def _factor(unit: str, expected: str) -> float:
    old, new = _si_unit(unit), _si_unit(expected)
    if old and new and old[0] == new[0]:
        return old[1] / new[1]
    if unit.casefold() != expected.casefold():
        raise ClipError(
            f"its unit is {unit or 'not stated'}, but that of the other tables is "
            f"{expected or 'not stated'}; save them all in one unit"
        )
    return 1.0
