import warnings

import pytest
from hypothesis import given
from hypothesis import strategies as st

from asdpool.common.clips import Entry
from asdpool.common.errors import AsdpoolError, AsdpoolWarning
from asdpool.extract.layouts import find_dataset

pytestmark = pytest.mark.filterwarnings("error::asdpool.common.errors.AsdpoolWarning")

HEADER = "path,machine,section,split,domain,label\n"
ROWS = "a/é.wav,Mill,01,train,source,normal\nb/2.wav,Mill,01,test,target,anomaly\n"
MILL = {"machine": "Mill", "section": "01"}
EXPECTED = (
    Entry(path="a/é.wav", split="train", domain="source", label="normal", **MILL),
    Entry(path="b/2.wav", split="test", domain="target", label="anomaly", **MILL),
)


@pytest.fixture
def read(make):
    root = make("a/é.wav", "b/2.wav", "fan/train/3.wav", "fan/id_00/4.wav", "pump/id_00/5.wav")

    def find(text, name="list.csv"):
        manifest = root / name
        manifest.parent.mkdir(exist_ok=True)
        manifest.write_text(text.replace("ROOT", str(root)), encoding="utf-8")
        dataset = find_dataset(manifest)
        assert all(dataset.file(entry).is_file() for entry in dataset.entries)
        return dataset.entries

    return find


@pytest.mark.parametrize(
    "text",
    [
        HEADER + ROWS,
        ROWS,
        "My clips\n\n" + (HEADER.upper() + ROWS).replace(",", ";").replace("/", "\\"),
        "./A/E\u0301.WAV,Mill,1,Train,0,0\nROOT/b/2.wav,MILL,id_01,TEST,1,1.0\n",
        HEADER + "a/é.wav,Mill,1.0,train,0.0,False\nb/2.wav,Mill,1.0,test,1.0,True\n",
        "a/é.wav;Mill;1,00;train;0;FALSCH\nb/2.wav;Mill;001;test;1;WAHR\n",
        "a/é.wav,Mill,1.00E+00,train,source,OK\nb/2.wav,Mill,1,test,target,NG\n",
        f"Unnamed: 0,{HEADER}" + "".join(f"{n},{row}\n" for n, row in enumerate(ROWS.split())),
        HEADER.removeprefix("path") + ROWS.replace("normal", "0").replace("anomaly", "tensor(1)"),
        HEADER + ROWS.replace("01", "\uff11").replace("test", "\uff54est"),
        HEADER + ROWS.replace("b/2.wav,Mill", "b/2.wav,\uff2dill"),
        HEADER + ",,-,,,\n" + ROWS,
        "train,a/é.wav,normal,source,Mill,01\ntest,b/2.wav,abnormal,target,Mill,01\n",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(read, text):
    assert read(text) == EXPECTED


def test_absolute_paths_elsewhere_do_not_enter_the_entries(read):
    text = HEADER + "".join(f"ROOT/{row}\n" for row in ROWS.splitlines())
    assert read(text, "lists/list.csv") == EXPECTED


def test_folders_fill_what_the_manifest_leaves_out(read):
    entries = read("fan/train/3.wav\nb/2.wav\n")
    assert [(e.machine, e.split) for e in entries] == [("fan", "test"), ("fan", "train")]
    entries = read("a/é.wav,normal\nb/2.wav,anomaly\n")
    assert [(e.machine, e.split) for e in entries] == [("plant", "")] * 2
    entries = read("path,label\nfan/id_00/4.wav,0\npump/id_00/5.wav,0\n")
    assert [(e.machine, e.section) for e in entries] == [("fan", "00"), ("pump", "00")]


def test_numbered_machines_and_gaps_are_read_as_before_pandas_saved_them(read):
    text = "path,machine,section,label\na/é.wav,7.0,nan,0\nb/2.wav,007,<NA>,1\n"
    assert [(e.machine, e.section) for e in read(text)] == [("7", "")] * 2
    text = "path,section,label\nfan/id_00/4.wav,NaN,0\nfan/train/3.wav,0.0,0\n"
    assert [(e.machine, e.section) for e in read(text)] == [("fan", "00")] * 2


def test_doubts_are_said(read):
    with pytest.raises(AsdpoolError, match="'mashine' may be the machine"):
        read("path,mashine,label\na/é.wav,x,normal\n")
    with pytest.warns(AsdpoolWarning, match="operator"):
        read("path,operator,label\na/é.wav,x,normal\n")
    with pytest.warns(AsdpoolWarning, match="fan/train/3.wav"):
        assert read("path,label\nfan/train/3.wav,anomaly\n")[0].split == "supplemental"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + ROWS + "c.wav,Mill,01,test", "line 4: 'c.wav' does not exist"),
        (HEADER + ROWS + "./b/2.wav,Mill,01,train", "line 4: b/2.wav is also on line 3"),
        (HEADER + ROWS + "notes.txt", "line 4: 'notes.txt' is not a file that ends in"),
        (HEADER + ROWS.replace("anomaly", "odd"), "line 3: 'odd' is not normal"),
        (HEADER + ROWS.replace("Mill", "1.23457E+11"), "line 2: 1.23457E.11 is a rounded number"),
        (HEADER + ROWS.replace("01", "#DIV/0!"), "line 2: #DIV/0! is a spreadsheet's error"),
        (HEADER + "d/" * 1500 + "a.wav", "line 2: the path is over 200 folders deep"),
        ("a/é.wav,0\nb/2.wav,1", "line 1: cannot tell what column 2 holds"),
        ("path\na/é.wav", "line 2: nothing says what a/é.wav is for"),
        (
            "path,machine\nfan/train/3.wav,x\na/é.wav,y\nb/2.wav,",
            "line 4: nothing gives the machine",
        ),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, cause):
    with pytest.raises(AsdpoolError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nm/abnormal/a.wav,0\nm/normal/a.wav,1",
        "path,label\nm/abnormal/a.wav,normal\nm/normal/a.wav,anomaly",
        "path,label\nm/OK/a.wav,True\nm/NG/a.wav,False",
        "path,label\nm/monday/a.wav,1\nm/bearing_broken/a.wav,0",
        "path,label\nm/abnormal/a.wav,0\nm/normal/a.wav,1\nn/normal/a.wav,0",
        "path,domain,label\nm/source/a.wav,1,normal\nm/target/a.wav,0,normal",
    ],
)
def test_cells_that_contradict_all_their_paths_are_refused(make, read, text):
    make(*(row.partition(",")[0] for row in text.split("\n")[1:]))
    with pytest.raises(AsdpoolError, match="contradict all the paths"):
        read(text)


def test_a_manifest_may_correct_some_labels(make, read):
    make("normal/a.wav", "normal/b.wav", "abnormal/a.wav")
    entries = read("path,label\nabnormal/a.wav,0\nnormal/a.wav,1\nnormal/b.wav,0")
    assert [entry.label for entry in entries] == ["normal", "anomaly", "normal"]


CELLS = st.sampled_from([*HEADER.strip().split(","), *ROWS.replace("\n", ",").split(","), "~x.wav"])


@given(st.lists(st.lists(CELLS | st.text(max_size=3), max_size=7).map(",".join), max_size=4))
def test_any_manifest_gives_entries_or_our_error(read, rows):
    with warnings.catch_warnings(action="ignore"):
        try:
            entries = read("\n".join(rows))
        except AsdpoolError:
            return
    assert {entry.path for entry in entries} <= {"a/é.wav", "b/2.wav"}


def test_a_part_column_assigns_whole_sections(read):
    text = "Path;Machine;Split;Part\na/é.wav;a;train;\nb/2.wav;a;test;Evaluation\n"
    text += "fan/train/3.wav;b;train;DEV\npump/id_00/5.wav;c;train;\n"
    assert [entry.part for entry in read(text)] == ["eval", "eval", "dev", "unknown"]
    with pytest.raises(AsdpoolError, match="a is in the parts dev and eval"):
        read(text.replace("a;train;", "a;train;dev"))
    with pytest.raises(AsdpoolError, match="'final' is not dev or eval"):
        read(text.replace("DEV", "final"))


@pytest.mark.parametrize(
    ("rows", "role"),
    [
        ("path,split,status\na/é.wav,train,OK\nb/2.wav,train,Broken\n", "label"),
        ("path,split,result\na/é.wav,train,pass\nb/2.wav,train,FAIL\n", "label"),
        ("path,label,usage\na/é.wav,normal,train\nb/2.wav,normal,TEST\n", "split"),
        ("path,split,site\na/é.wav,train,\nb/2.wav,train,target\n", "domain"),
    ],
)
def test_a_role_under_another_heading_is_refused_and_not_ignored(read, rows, role):
    with pytest.raises(AsdpoolError, match=f"may be the {role}"):
        read(rows)


@pytest.mark.parametrize("cells", [("ok", "ok"), ("bad", "rain")])
def test_another_column_that_changes_no_role_is_ignored(read, cells):
    with pytest.warns(AsdpoolWarning):
        entries = read("path,split,remark\na/é.wav,train,{}\nb/2.wav,train,{}\n".format(*cells))
    assert [entry.label for entry in entries] == ["normal", "normal"]


def test_a_column_that_is_ok_in_every_row_leaves_the_folders_their_labels(make):
    manifest = make("normal/1.wav", "abnormal/2.wav") / "list.csv"
    manifest.write_text("path,recorder\nnormal/1.wav,ok\nabnormal/2.wav,ok\n")
    with pytest.warns(AsdpoolWarning):
        assert [entry.label for entry in find_dataset(manifest).entries] == ["anomaly", "normal"]
