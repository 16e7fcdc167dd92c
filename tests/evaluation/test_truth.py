import pytest

from asdpool.common.errors import AsdpoolError, AsdpoolWarning
from asdpool.evaluation import load_truth
from asdpool.extract.layouts import dataset_entries
from tests.evaluation.made_up import ANONYMOUS, CLASSES, LABELLED, evaluator_files, listing, write

pytestmark = pytest.mark.filterwarnings("error::asdpool.common.errors.AsdpoolWarning")

FILES = evaluator_files("Vacuum")
DATA, DOMAIN = FILES
PAIRS = "".join(f"{a}.wav,{b}\r\n" for a, b in zip(ANONYMOUS, LABELLED, strict=True))
LIST_2022 = "ToyCar\nsection_03_0000.wav,section_03_source_test_normal_0000_a.wav\n"


def facts(specs, entries, edition):
    return [(entry.domain, entry.label) for entry in load_truth(specs).label(entries, edition)]


@pytest.mark.parametrize(
    ("files", "spec"),
    [
        (FILES, "{}"),
        (FILES, "2023={}/ground_truth_data"),
        (FILES, "{}/ground_truth_domain"),
        ({f"repository-main/{name}": text for name, text in FILES.items()}, "{}"),
        (
            {DATA.replace("_data", "_attributes"): PAIRS.replace("_test", "").replace("\r", ",x")},
            "{}",
        ),
        ({"list.csv": f"Vacuum,\n{PAIRS}"}, "{}/list.csv"),
        (
            {
                "sets/eval_data_list_2023.csv": f"Vacuum\n{PAIRS}",
                "sets/eval_data_list_2022.csv": LIST_2022,
            },
            "{}",
        ),
    ],
)
def test_every_form_gives_the_same_labels(tmp_path, files, spec):
    assert facts([spec.format(write(tmp_path, files))], *listing(Vacuum=ANONYMOUS)) == CLASSES


def test_the_list_of_2020(tmp_path):
    row = "id_01_00000000.wav,{}_id_01_00000007.wav,{}\n"
    text = f"fan\n{row.format('normal', 0)}pump\n{row.format('anomaly', 1)}"
    data = dataset_entries(f"{machine}/test/id_01_00000000.wav" for machine in ("fan", "pump"))
    assert facts([write(tmp_path, {"eval_data_list.csv": text})], *data) == [
        ("", "normal"),
        ("", "anomaly"),
    ]
    with pytest.raises(AsdpoolError, match="line 4: the label '0' contradicts"):
        load_truth([write(tmp_path, {"eval_data_list.csv": text.replace(",1", ",0")})])


def test_a_title_in_a_list_is_no_machine(tmp_path):
    rows = [f"id_01_0000000{n}.wav,normal_id_01_0000000{n}.wav,0\n" for n in range(2)]
    data = dataset_entries(f"fan/test/id_01_0000000{n}.wav" for n in range(2))
    titled = write(tmp_path, {"eval_data_list.csv": f"Labels\nfan\n{rows[0]}{rows[1]}End\n"})
    assert facts([titled], *data) == [("", "normal")] * 2
    with pytest.raises(AsdpoolError, match="line 4: 'Page 2' above it is no machine"):
        load_truth([write(tmp_path, {"eval_data_list.csv": f"fan\n{rows[0]}Page 2\n{rows[1]}"})])


def test_the_evaluator_of_2020_has_no_labels_and_the_error_says_where_they_are(tmp_path):
    clone = write(tmp_path / "evaluator", {"evaluator.py": "", "teams/README.md": ""})
    for place in (f"2020={clone}", clone / "eval_data_list.csv"):
        with pytest.raises(AsdpoolError, match=r"eval_data_list\.csv from zenodo.*/3951620"):
            load_truth(place)
    write(clone, {"eval_data_list.csv": "fan\nid_01_00000000.wav,anomaly_id_01_00000007.wav,1\n"})
    data = dataset_entries(["fan/test/id_01_00000000.wav"])
    for place in (f"2020={clone}", clone / "eval_data_list.csv"):
        assert facts(place, *data) == [("", "anomaly")]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"eval_data_list_2022.csv": LIST_2022}, "wrong labels and domains for ToyCar"),
        ({"ground_truth_attributes/ToyCar/attributes_03.csv": ""}, "wrong labels and domains"),
        ({"README.md": ""}, "holds neither"),
        ({DATA: FILES[DATA]}, "has no domains for Vacuum 00"),
        ({DOMAIN: FILES[DOMAIN]}, "but not the labels"),
        (FILES | {DATA: FILES[DATA] + "section_00_0000.flac,1"}, "line 17: .* also on line 1"),
        (FILES | {DATA: FILES[DATA] + "section_00_0099.wav,1"}, "must list the same clips"),
        (FILES | {DATA: FILES[DATA].replace(",1", ",2")}, "line 2: '2' is not 0"),
        (
            {name: text + "section_00_0099.wav,1" for name, text in FILES.items()},
            "lacks section_00_0099",
        ),
        (
            {name: text.replace("0003", "0099") for name, text in FILES.items()},
            "no label for .*0003",
        ),
        (evaluator_files("Scanner"), "labels nothing: it is of DCASE 2024"),
    ],
)
def test_faulty_ground_truth_is_refused(tmp_path, files, cause):
    with pytest.raises(AsdpoolError, match=cause):
        facts([write(tmp_path, files)], *listing(Vacuum=ANONYMOUS))


def test_sections_must_match(tmp_path):
    with pytest.raises(AsdpoolError, match="has no labels for shaker 00"):
        facts([write(tmp_path, FILES)], *listing(Vacuum=ANONYMOUS, shaker=ANONYMOUS))
    truth = load_truth([write(tmp_path, evaluator_files("shaker"))])
    assert "also covers shaker 00" in truth.notes([listing(Vacuum=ANONYMOUS)])[0]
    assert truth.notes([listing(Vacuum=ANONYMOUS), listing(shaker=ANONYMOUS)]) == []


def test_clips_under_labelled_names_are_counted(tmp_path):
    truth = [write(tmp_path, FILES)]
    assert sorted(facts(truth, *listing(Vacuum=LABELLED))) == sorted(CLASSES)
    with pytest.raises(AsdpoolError, match="not 7 and 8"):
        facts(truth, *listing(Vacuum=LABELLED[1:]))


def test_other_labels_are_overruled_only_where_the_year_is_certain(tmp_path):
    files = evaluator_files("ToyDrone")
    flipped = {name: text.replace(",1", ",0") for name, text in files.items()}
    right, other = write(tmp_path / "right", files), write(tmp_path / "other", flipped)
    labelled = load_truth([other]).label(*listing(2023, ToyDrone=ANONYMOUS))
    assert facts([right], labelled, 2023) == CLASSES
    with pytest.raises(AsdpoolError, match="--edition"):
        facts([right], labelled, None)


def test_development_clips_keep_their_labels(tmp_path):
    entries, edition = listing(fan=LABELLED)
    truth = load_truth([write(tmp_path, evaluator_files("fan"))])
    assert truth.label(entries, edition) == list(entries)
    assert "labels nothing" in truth.notes([(entries, edition)])[0]


def test_a_machine_of_two_editions_gets_its_own_years_labels(tmp_path):
    files = evaluator_files("ToyDrone")
    flipped = {name: text.replace(",1", ",0") for name, text in files.items()}
    right = write(tmp_path / "dcase2023_task2_evaluator", files)
    wrong = write(tmp_path / "dcase2026_task2_evaluator", flipped)
    known, unknown = listing(2023, ToyDrone=ANONYMOUS), listing(ToyDrone=ANONYMOUS)
    assert facts([wrong, right], *known) == CLASSES
    with pytest.raises(AsdpoolError, match="labels nothing: it is of DCASE 2026"):
        facts([wrong], *known)
    with pytest.warns(AsdpoolWarning, match="labels nothing"):
        assert set(facts([f"2026={wrong}"], *known)) == {("", "")}
    with pytest.raises(AsdpoolError, match="is of DCASE 2026, not 2023"):
        load_truth([f"2023={wrong}"])
    with pytest.raises(AsdpoolError, match="could both label"):
        facts([wrong, right], *unknown)
    with pytest.raises(AsdpoolError, match="may be of DCASE 2023 or 2026"):
        facts([right], *unknown)
