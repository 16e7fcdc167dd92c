import csv
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from asdpool.common import files as files_module
from asdpool.common.errors import AsdpoolError
from asdpool.common.files import read_text
from asdpool.common.formats import format_csv
from asdpool.data.tables.clip_table import read_table
from tests.zenodo import zipped

PLAIN = "é.wav,0.5\nb c.wav,-1250\n"


def read(folder, content):
    path = folder / "table.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    table = read_table(path, lambda cell: cell.endswith(".wav"), {"score": ["score"]})
    if table.width < 2:
        return table.texts(0)
    names, scores = table.columns.get("path", 0), table.columns.get("score", 1)
    return list(zip(table.texts(names), table.numbers(scores), strict=True))


@pytest.mark.parametrize(
    "content",
    [
        *(PLAIN.encode(code) for code in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")),
        PLAIN.replace("\n", "\r\n") + "\x1a",
        PLAIN.replace("\n", "\r"),
        PLAIN.replace(",", "\t"),
        "é.wav;0,5\nb c.wav;-1.250,0",
        "é.wav;5,0E-01\nb c.wav;\u22121\u00a0250",
        '"é.wav","0,5"\n"b c.wav", "-1250"',
        'é.wav,0.5\nb c.wav,"-1,250"',
        "sep=;\né.wav;0,5\nb c.wav;-1250",
        "Results, second try\n\n,\nFile Name,SCORE\n\n" + PLAIN + ",,\n# the end\n",
        "Datei,Wert\n" + PLAIN,
        "0,1\n" + PLAIN,
        "# path,score\n" + PLAIN,
        "path,score\n-,[dB]\n" + PLAIN,
        "|path|score|\n|:--|--:|\n|é.wav|0.5|\n|b c.wav|-1250|",
        'path,note,score\né.wav,"loud,\n""as"" in\nb.wav",0.5\nb c.wav,3" pipe,-1250',
        ",score\n" + PLAIN,
        f"```csv\n{PLAIN}Total,-1249.5\n```",
        PLAIN.replace("5", "\uff15"),
        "é.wav,50%\nb c.wav,np.float64(-1250.0)",
        "é.wav,\"tensor([0.5000], device='cuda:0')\"\nb c.wav,[-1250.]",
        ";;\n;é.wav;0,5;\n;b c.wav;-1250;\n",
        ",score,note,path\n0,0.5,x;y,é.wav\n,score,note,path\n1,-1250,,b c.wav\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, content):
    assert read(tmp_path, content) == [("é.wav", 0.5), ("b c.wav", -1250)]


@pytest.mark.parametrize("header", ["", ",0,1\n", "Unnamed: 0,path,score\n"])
def test_the_index_that_pandas_writes_is_not_data(tmp_path, header):
    table = read(tmp_path, header + "2,a.wav,1\n0,b.wav,2\n7,c.wav,3\n")
    assert table == [("a.wav", 1), ("b.wav", 2), ("c.wav", 3)]


def test_an_endless_line_is_refused(tmp_path):
    with pytest.raises(AsdpoolError, match="line of over 128 KiB"):
        read(tmp_path, PLAIN + "a," * 2**17)


def test_delimiters_inside_names_stay_there(tmp_path):
    assert read(tmp_path, "a;b.wav,1") == read(tmp_path, "a;b.wav\t1") == [("a;b.wav", 1)]
    assert read(tmp_path, "a,b.wav;1,5") == [("a,b.wav", 1.5)]
    assert read(tmp_path, "path\na,b.wav\nc;d.wav") == ["a,b.wav", "c;d.wav"]


def test_a_spreadsheet_error_does_not_pass_for_a_comment(tmp_path):
    assert read(tmp_path, "#N/A,1\nb.wav,2\n#REF!,3") == [("#N/A", 1), ("b.wav", 2), ("#REF!", 3)]


def test_a_mistyped_first_row_does_not_pass_for_a_title(tmp_path):
    assert read(tmp_path, "a.wv,1\nb.wav,2") == [("a.wv", 1), ("b.wav", 2)]
    assert read(tmp_path, "path\na.wv\nb.wav") == ["a.wv", "b.wav"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a.wav;0,5\n\nb.wav;0.5", "line 3: '0.5' has a decimal point"),
        ("a.wav;987\nb.wav;1.234", "line 2: '1.234' may have decimals or grouped thousands"),
        ("path,score\na.wav,0,5", "line 2: has 3 cells"),
        ("path,score,Score\na.wav,0,5", "line 1: the columns 'score' and 'Score'"),
        ('a.wav,1,"x\nb.wav,2\nc.wav,3', "line 1: .*quote is not closed"),
        *((f"a.wav,{cell}", "line 1: .* not a finite") for cell in ("nan", "inf", "1e999", "1_0")),
        ("", "no row names a clip"),
        (zipped({"xl/workbook.xml": "<workbook/>"}), "workbook"),
        ("a.wav,1".encode("utf-16")[:-1], "not text"),
        ('a.wav,1,"x\nb.wav,2,"y\nc.wav,3', "line 1: .*quote is not closed"),
        ("a.wav" + ",1" * 1000, "line 1: has over 1000 columns"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, content, cause):
    with pytest.raises(AsdpoolError, match=f"table.csv.*{cause}"):
        read(tmp_path, content)


def test_unreadable_and_oversized_files_are_refused(tmp_path, monkeypatch):
    with pytest.raises(AsdpoolError, match="cannot be read"):
        read_text(tmp_path / "absent")
    monkeypatch.setattr(files_module, "MAX_TEXT_BYTES", 4)
    with pytest.raises(AsdpoolError, match="limit"):
        read(tmp_path, PLAIN)


PIECES = st.sampled_from([*',;\t|"\n\r #=.-01\ufeff', "a.wav", "path", "score", "sep=", "1,5"])


@given(st.binary(max_size=40) | st.lists(PIECES | st.text(max_size=2), max_size=30).map("".join))
def test_any_input_gives_a_table_or_one_line_of_error(tmp_path, content):
    try:
        outcome = read(tmp_path, content)
    except AsdpoolError as error:
        outcome = str(error)
    assert outcome
    assert "\n" not in outcome


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
def test_written_floats_round_trip(tmp_path, scores):
    rows = [(f"=a,{i}.wav", np.float64(score)) for i, score in enumerate(scores)]
    assert read(tmp_path, format_csv(["path", "score"], rows)) == rows


def test_written_text_cannot_act_as_a_formula():
    text = format_csv(["=h"], [["=1", "+1", "-x", "@x", " =1", "\t1", "a\r=1", -1.5, None]])
    assert list(csv.reader(io.StringIO(text, newline=""))) == [
        ["'=h"],
        ["'=1", "'+1", "'-x", "'@x", "' =1", "'<U+0009>1", "a<U+000D>=1", "-1.5", ""],
    ]
