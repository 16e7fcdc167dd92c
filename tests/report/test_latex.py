import re
import shutil
import subprocess

import pytest

from asdpool.report.tables import Change, Table

NAMES = [
    r"50% & $5 #1 a_b {c} ~^\input{x} <|> [x] * -- !` ?` \"",
    "Lüfter çé ß µ 泵 ポンプ 🙂\n\x00",
    "hf:an-organisation/a-very-long-model-name-base-960h (layer 6, dtype float16)",
    "W" * 60,
]
LETTERS = "".join(map(chr, [*range(0x500), *range(0x2000, 0x2300)]))
GAIN = Change(-0.1234, -0.2345, -0.1001, "sections", 7)
COLUMNS = ["encoder", "pooling", "setting", "held out", "Δ held out [95% CI]", "average", "Δ"]
ROWS = [[name, "RDP + GeM", "rdp-gem:gamma=10,p=3; k=2", 1.0, GAIN, 0.5, GAIN] for name in NAMES]
TABLES = [
    Table("Table II. Wide", COLUMNS, ROWS, " ".join(NAMES[:3])),
    Table("Long", ["machine", "score"], [[f"[{n}]", 0.5] for n in range(200)], "A caption. " * 40),
    Table("Alphabets", ["letter"], [[LETTERS[n : n + 20]] for n in range(0, len(LETTERS), 20)]),
    Table("Empty", [], []),
    Table("Encoders", ["pooling", *NAMES], [["RDP", *["rdp-gem:gamma=10,p=3"] * 4]]),
]


def test_a_small_table_is_plain():
    text = re.sub(" +", " ", Table("Table I. T", ["a_b", "Δ"], [["é", GAIN]], "5%").latex())
    assert r"\caption[{T}]{T. 5\%}" in text
    assert r"a\_b & \ensuremath{\Delta} \\" in text
    assert r"\'e & $-$12.34 {[}$-$23.45, $-$10.01{]} \\" in text


def test_a_long_table_keeps_every_row_and_one_number():
    text = TABLES[1].latex()
    assert text.count(" 50.00 ") == 200
    assert text.count(r"\caption") == 1 + text.count(r"\addtocounter{table}{-1}") > 4


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize(
    "preamble",
    [
        r"\documentclass{article}",
        r"\documentclass{article}\usepackage{graphicx}",
        r"\documentclass[twocolumn]{article}\usepackage{graphicx}",
    ],
)
def test_awkward_tables_compile_and_with_graphicx_fit(tmp_path, preamble):
    body = "".join(table.latex() for table in TABLES)
    document = rf"{preamble}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(document, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert "Overfull" not in done.stdout or "graphicx" not in preamble
    assert "Float too large" not in done.stdout
