"""Tables for LaTeX that need no package. Cells wrap to fit the line, and floats to fit the page."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache
from itertools import groupby

# Widths count digits. An article's line holds 81 in \footnotesize and 86 in \scriptsize.
_COLUMN, _LINE, _SMALL_LINE = 52, 80, 85
_GAP = 1.5  # between columns
_NARROWEST = 7
_MOST_LINES = 42  # of one float, beside its caption

_ESCAPES = {
    **{letter: f"\\{letter}" for letter in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": r"\texttt{\char18}",
    "Δ": r"$\Delta$",
    "µ": r"$\mu$",
    "°": r"$^\circ$",
    "ß": r"\ss{}",
    "ø": r"\o{}",
    "Ø": r"\O{}",
    "æ": r"\ae{}",
    "Æ": r"\AE{}",
    "ł": r"\l{}",
    "Ł": r"\L{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",  # after a row's end these would be its options
}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327",
        "`'^~=u.\"rHvc",
        strict=True,
    )
)
_PIECES = re.compile(r"\[[^\[\]]{1,16}\]|[^ ,;:/_+=\-]*[ ,;:/_+=\-]*")
_NUMBER_PIECES = re.compile(r"\[.*\]|\S+ *")


def format_latex(
    title: str,
    caption: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Sequence[bool],
) -> str:
    """One float, or several under one number. One too wide for a column is a ``table*``."""
    header = [_PIECES.findall(text) for text in columns]
    body = [
        [
            (_NUMBER_PIECES if n else _PIECES).findall(text)
            for text, n in zip(row, numeric, strict=True)
        ]
        for row in rows
    ]
    widths = _fit(header, body, numeric)
    total = sum(widths) + _GAP * len(widths)
    kind = "table" if total <= _COLUMN else "table*"
    aligns = ["r" if right else "l" for right in numeric]

    def format_row(cells: Sequence[list[str]]) -> tuple[str, int]:
        wrapped = [_wrap(cell, width) for cell, width in zip(cells, widths, strict=True)]
        texts = [_cell(lines, align) for lines, align in zip(wrapped, aligns, strict=True)]
        return " & ".join(texts) + r" \\", max(map(len, wrapped), default=1)

    floats: list[list[str]] = [[]]
    used = len(caption) // 50
    for text, height in map(format_row, body):
        if floats[-1] and used + height > _MOST_LINES:
            floats.append([])
            used = 0
        floats[-1].append(text)
        used += height
    lines = []
    for number, own in enumerate(floats):
        lines += [rf"\begin{{{kind}}}[tp]", r"\centering"]
        lines += [r"\addtocounter{table}{-1}"] if number else []
        words = f"{title}, continued." if number else f"{title}. {caption}"
        lines += [
            rf"\caption[{{{_escape(title)}}}]{{{_escape(words)}}}",
            r"\smallskip",
            r"\footnotesize" if total <= _LINE else r"\scriptsize",
            r"\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.15}",
            *(rf"\begin{{tabular}}{{{''.join(aligns)}}}", r"\hline"),
            *(format_row(header)[0], r"\hline", *own),
            *(r"\hline", r"\end{tabular}", rf"\end{{{kind}}}", ""),
        ]
    return "\n".join(lines)


def _fit(
    header: Sequence[list[str]], body: Sequence[Sequence[list[str]]], numeric: Sequence[bool]
) -> list[float]:
    """Each column's width. Headings wrap first, then the widest columns. No number is broken."""
    widths, least = [], []
    for n, heading in enumerate(header):
        cells = [row[n] for row in body]
        pieces = [*heading, *(piece for cell in cells for piece in cell)]
        longest = max(_width(piece.rstrip()) for piece in pieces)
        widths.append(max([longest, *(_width("".join(cell)) for cell in cells)]))
        least.append(longest if numeric[n] else min(longest, _NARROWEST))
    room = _SMALL_LINE - _GAP * len(widths)
    whole = [max(own, _width("".join(one))) for own, one in zip(widths, header, strict=True)]
    if sum(whole) + _GAP * len(whole) <= _LINE:
        return whole
    limit = min(max(widths), room)
    while limit > 0 and sum(map(max, least, (min(own, limit) for own in widths))) > room:
        limit -= 0.5
    return list(map(max, least, (min(own, limit) for own in widths)))


def _width(text: str) -> float:
    """About the width in Computer Modern, in digits."""
    return sum(map(_letter_width, text))


@cache
def _letter_width(letter: str) -> float:
    if _plain(letter) is None:
        return 8.5
    if letter in " .,:;[]()-'!ijlftr":
        return 0.7
    return 2.0 if letter in "MW" else 1.6 if letter.isupper() or letter in "mw+=%&#@<>" else 1.03


def _wrap(pieces: Sequence[str], width: float) -> list[str]:
    lines = [""]
    for piece in pieces:
        for bit in [piece] if _width(piece.rstrip()) <= width + 1e-6 else piece:
            if lines[-1] and bit and _width((lines[-1] + bit).rstrip()) > width + 1e-6:
                lines.append("")
            lines[-1] += bit
    return [line.strip() for line in lines]


def _cell(lines: Sequence[str], align: str) -> str:
    texts = [_escape(line) for line in lines]
    if align == "r":
        texts = [re.sub(r"(?<!\w)-(?=\d)", "$-$", text) for text in texts]
    if len(texts) == 1:
        return texts[0]
    return rf"\begin{{tabular}}[t]{{@{{}}{align}@{{}}}}" + r"\\".join(texts) + r"\end{tabular}"


@cache
def _plain(letter: str) -> str | None:
    """A letter as every TeX can set it, or None."""
    if not letter.isprintable():
        return " "
    if letter.isascii() or letter in _ESCAPES:
        return _ESCAPES.get(letter, letter)
    apart = unicodedata.normalize("NFD", letter)
    base, mark = apart[0], apart[1:]
    if base.isascii() and base.isalpha() and mark in _ACCENTS:
        return f"\\{_ACCENTS[mark]}{{{base}}}"
    return None


def _escape(text: str) -> str:
    """Other scripts stay as they are under XeTeX and LuaTeX, and are code points under pdfTeX."""
    pieces = []
    for is_foreign, group in groupby(text, lambda letter: _plain(letter) is None):
        letters = "".join(group)
        if is_foreign:
            codes = " ".join(f"U+{ord(letter):04X}" for letter in letters)
            pieces.append(rf"{{\ifx\Umathchar\undefined {codes}\else\relax {letters}\fi}}")
        else:
            pieces += [_plain(letter) or "" for letter in letters]
    return re.sub(r"-(?=-)", "-{}", "".join(pieces))
