"""When a recording began, as its name and its folders state it."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from functools import cache

from asdpool.common.errors import AsdpoolError

_DATE = r"(?<!\d)(?P<Y>(?:19|20)\d\d)[-_./]?(?P<m>0[1-9]|1[0-2])[-_./]?(?P<d>[0-3]\d)"
_H, _M, _S = r"(?P<H>[01]\d|2[0-3])", r"(?P<M>[0-5]\d)", r"(?P<S>[0-5]\d)(?!\d|\W?[AP]M\b)"
_OFFSET = r"(?:0\d|1[0-4])(?:[-_:]?(?:00|30|45))?(?!\d)"
_ZONE = rf"Z|[-_ (]?(?:UTC|GMT)(?:[+-](?:{_OFFSET}|\d(?::\d\d)?(?!\d)))?|[_ (]?\+{_OFFSET}"
# Directly after the time, a minus may also begin a counter, unless the name follows ISO 8601.
_WEST = rf"[_ (]-{_OFFSET}|-\d\d:\d\d|(?(T)-(?:0[1-9]|1[0-2])[-_]?[03]0(?!\d)|(?!))"
_CLOCKS = (
    rf"[-_./ $]{{0,3}}{_H}(?:(?P<mark>[-_./:]?)|h){_M}(?(mark)(?P=mark)|m){_S}",
    # After a word or in a folder, six digits in a row may be a counter.
    rf"(?:.*(?:[^\W\d_][\W_]*|/|\D(?=\d\d:))){_H}[-_.:h]{_M}[-_.:m]{_S}(?![-_.]\d\d[\W_])",
    rf"[-_./ ]?{_H}h?/(?:\D*(?P=H)|(?:.*/)?(?=\d\d\D)){_M}[-_.:m]?{_S}(?![-_.:]\d\d[\W_])",
)
_KNOWN = (
    *(rf"{_DATE}(?P<T>T)?{clock}(?:[.,]\d+)?(?P<z>{_ZONE}|{_WEST})?" for clock in _CLOCKS),
    r"(?<![^\W_])(?P<s>1[5-9]\d{8})(?:\d{3}){0,3}(?:\.\d{1,9})?[^\d/]*(?:\.[a-z]\w*)?$",
)
_FIELDS = dict.fromkeys("ymdHIMS", r"\d\d|(?<!\d)\d(?!\d)") | dict.fromkeys("bBaAp", "[A-Za-z]+")
_FIELDS |= {"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "s": r"\d{10}"}
_FIELDS |= {"z": rf"{_ZONE}|[+-]\d\d(?:[-_:]?\d\d)?"}

#: Names that are read, but may mean something else: an offset or a counter after the time, a zone
#: by its letters, hours and minutes in an hour's folder, and a counter in a day's folder.
DOUBTFUL = re.compile(
    r"(?<![T\d])(?:\d{6}|\d\d([-_.:])\d\d\1\d\d)-(?:0[1-9]|1[0-2])[-_]?[03]0(?!\d)"
    r"|T\d\d\D?\d\d\D?\d\d-(?:0[2-9]|1[01])(?![-_:]?\d)"
    r"|\d[-_ ]?(?:[CEW]ES?|[ECMP][SD]|A[ECWK][SD]|NZ[SD]|[BHIJK]S)T(?![A-Za-z])"
    r"|/(\d\d)/\2[-_.]\d\d\.\w+$|\d/00000[0-3]\.\w+$"
)
_DAY, _MONTH = r"(?:0[1-9]|[12]\d|3[01])", "(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*"
#: Names that seem to hold a date and a time in any spelling.
DATED = re.compile(
    rf"(?i)(?<!\d)(?:(?:19|20)\d\d{_DAY}{_DAY}|{_DAY}{_DAY}20\d\d"
    rf"|(?:\d\d{_DAY}{_DAY}|{_DAY}{_DAY}\d\d)(?=\D|\d{{6}}\D)"
    r"|(?:\d\d|20\d\d|\d)([-_./])\d\d?\1(?:20\d\d|\d\d?)(?!\d))"
    r"\D*(?:(?!00)[0-2]\d[0-5]\d|[0-2]?\d\D+\d\d)"
    rf"|(?<![a-z]){_MONTH}[-_ ./]?\d.*\D[0-2]\d\D?[0-5]\d\D?[0-5]\d\D"
)


def read_stamp(name: str, form: str | None = None) -> datetime | None:
    """The time in a path with forward slashes, with its zone if it has one. None if unsure.

    `form` is that of ``--time-format``. A file's own time wins over one in its folder's name.
    """
    matches = filter(None, (pattern.match(name) for pattern in patterns(form)))
    if not (found := max(matches, key=lambda m: name.count("/", 0, m.end()), default=None)):
        return None
    fields = {key: text for key, text in found.groupdict().items() if key in _FIELDS and text}
    if "s" in fields:
        return datetime.fromtimestamp(int(fields["s"]), UTC)
    with suppress(ValueError):
        zone = _zone(fields.pop("z")) if "z" in fields else None
        stamp = datetime.strptime(" ".join(fields.values()), " ".join(f"%{key}" for key in fields))
        return stamp.replace(tzinfo=zone) if stamp.year >= 1970 else None
    return None


def named_time(name: str, near: float, form: str | None = None) -> float | None:
    """The same in seconds since 1970. A local time that occurs twice is the one nearer `near`."""
    stamp = read_stamp(name, form)
    return nearest(stamp, near).timestamp() if stamp else None


def nearest(stamp: datetime, near: float) -> datetime:
    """`stamp` in the first or the second of the two hours that end summer time."""
    return min(stamp, stamp.replace(fold=1), key=lambda time: abs(time.timestamp() - near))


@cache
def patterns(form: str | None) -> list[re.Pattern[str]]:
    """What finds a time in a path: ours, the user's, or nothing for ``none``."""
    texts = _KNOWN if form is None else () if form.lower() == "none" else (_translate(form),)
    return [re.compile(rf"(?:.*/)?[^/]*?{text}") for text in texts]


def _translate(form: str) -> str:
    """A format of `strptime` as a regular expression, in which ``*`` is any text."""
    text, seen = r"(?<!\d)" if form.startswith("%") else "", set[str]()
    for part in re.findall(r"%.?|.", re.sub(r"(?<!%)(?:Z\b|UTC)", "%z", form)):
        if key := part[1:]:
            group = "?:" if key in seen else f"?P<{key}>"
            text += f"({group}{_FIELDS.get(key)})"
            seen.add(key)
        else:
            text += ".*?" if part == "*" else re.escape(part)
    has_date = seen & {*"Yy"} and ("j" in seen or ("d" in seen and seen & {*"mbB"}))
    if seen - _FIELDS.keys() or not (has_date or "s" in seen) or ("I" in seen) != ("p" in seen):
        raise AsdpoolError(
            f"--time-format is none, or has a year, month and day, as in %d-%m-%Y_%H%M%S; not "
            f"{form!r}. It knows * and %{' %'.join(sorted(_FIELDS))}, and %I needs %p"
        )
    return text


def _zone(text: str) -> timezone:
    found = re.search(r"([+-])(\d\d?)\D?(\d\d)?$", text)
    sign, hours, minutes = found.groups("0") if found else "+00"
    return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
