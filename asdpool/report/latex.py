"""Tables for LaTeX that need no package. With graphicx loaded, a wide one shrinks to the line."""

import re
import unicodedata
from collections.abc import Sequence
from functools import cache

from pylatexenc import latexencode
from tabulate import tabulate

_MOST_ROWS = 30  # of one float, so that it fits a page beside its caption
_COLUMN_LETTERS = 50  # a wider table spans both columns of a two-column page

# pylatexenc's macros for these, and for later scripts, need a font encoding or a package.
_NEED_A_PACKAGE = "«»ÐÞðþĄąĐđĘęĮįŉŊŋŲų"
_MACROS = {
    code: macro
    for code, macro in latexencode.get_builtin_uni2latex_dict().items()
    if (code < 0x180 or 0x391 <= code <= 0x3C9) and chr(code) not in _NEED_A_PACKAGE
}
_MACROS |= {ord("|"): r"\textbar", ord('"'): r"\texttt{\char34}", ord("`"): r"\texttt{\char18}"}
_MACROS |= {ord(letter): f"{{{letter}}}" for letter in "[]*"}  # options, after a row's end

_FLOAT = r"""\begin{%(kind)s}[tp]
\centering%(same_number)s
\caption[{%(title)s}]{%(caption)s}
\smallskip\footnotesize\setlength{\tabcolsep}{3pt}\renewcommand{\arraystretch}{1.15}
\sbox0{%(tabular)s}
\ifdefined\resizebox\ifdim\wd0>\linewidth\sbox0{\resizebox{\linewidth}{!}{\usebox0}}\fi\fi
\usebox0
\end{%(kind)s}
"""


def format_latex(
    title: str,
    caption: str,
    columns: Sequence[str],
    rows: Sequence[Sequence[str]],
    numeric: Sequence[bool],
) -> str:
    """One float, or several under one number."""
    width = sum(max(map(len, column)) + 1 for column in zip(columns, *rows, strict=True))
    cells = [list(map(_cell, row, numeric)) for row in rows]
    return "".join(
        _FLOAT
        % {
            "kind": "table" if width <= _COLUMN_LETTERS else "table*",
            "same_number": r"\addtocounter{table}{-1}" if start else "",
            "title": _escape(title),
            "caption": _escape(f"{title}, continued." if start else f"{title}. {caption}"),
            "tabular": tabulate(
                cells[start : start + _MOST_ROWS],
                list(map(_escape, columns)),
                "latex_raw",
                disable_numparse=True,
                colalign=["right" if is_numeric else "left" for is_numeric in numeric],
            ),
        }
        for start in range(0, len(rows), _MOST_ROWS)
    )


def _cell(text: str, is_numeric: bool) -> str:
    return re.sub(r"(?<!\w)-(?=\d)", "$-$", _escape(text)) if is_numeric else _escape(text)


@cache
def _letter(letter: str) -> str:
    """One of another script stays under XeTeX and LuaTeX, and is its code point under pdfTeX."""
    if not letter.isprintable():
        return " "
    if macro := _MACROS.get(ord(letter)):
        return f"{{{macro}}}" if re.search(r"\\[A-Za-z]+$", macro) else macro
    other = rf"{{\ifx\Umathchar\undefined U+{ord(letter):04X}\else\relax {letter}\fi}}"
    return letter if letter.isascii() else other


def _escape(text: str) -> str:
    return re.sub(r"-(?=-)", "-{}", "".join(map(_letter, unicodedata.normalize("NFC", text))))
