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


def test_doubts_are_said(read):
    with pytest.warns(AsdpoolWarning, match="ignoring the columns mashine"):
        read("path,mashine,label\na/é.wav,x,normal\n")
    with pytest.warns(AsdpoolWarning, match="neither references nor scored"):
        assert read("path,label\nfan/train/3.wav,anomaly\n")[0].split == "supplemental"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (HEADER + ROWS + "c.wav,Mill,01,test", "line 4: 'c.wav' does not exist"),
        (HEADER + ROWS + "./b/2.wav,Mill,01,train", "line 4: b/2.wav is also on line 3"),
        (HEADER + ROWS + "notes.txt", "line 4: 'notes.txt' is not a file that ends in"),
        (HEADER + ROWS.replace("anomaly", "bad"), "line 3: 'bad' is not normal"),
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


CELLS = st.sampled_from([*HEADER.strip().split(","), *ROWS.replace("\n", ",").split(","), "~x.wav"])


@given(st.lists(st.lists(CELLS | st.text(max_size=3), max_size=7).map(",".join), max_size=4))
def test_any_manifest_gives_entries_or_our_error(read, rows):
    with warnings.catch_warnings(action="ignore"):
        try:
            entries = read("\n".join(rows))
        except AsdpoolError:
            return
    assert {entry.path for entry in entries} <= {"a/é.wav", "b/2.wav"}
