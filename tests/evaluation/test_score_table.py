from asdpool.evaluation.score_table import read_scores


def sections(tmp_path, rows):
    lines = [f"{row},source,normal,1" for row in rows]
    (tmp_path / "scores.csv").write_text(
        "\n".join(["path,machine,section,domain,label,score", *lines])
    )
    found = read_scores(tmp_path / "scores.csv").sections()
    return sorted((s.machine, s.section, len(s.entries)) for s in found)


def test_a_machine_or_section_is_the_same_in_any_letter_case(tmp_path):
    rows = ["fan/a.wav,FAN,left", "fan/b.wav,fan,LEFT", "7/a.wav,7.0,1.0", "7/b.wav,7,01"]
    assert sections(tmp_path, rows) == [("7", "01", 2), ("fan", "left", 2)]


def test_folders_that_differ_in_letter_case_stay_two_machines(tmp_path):
    assert len(sections(tmp_path, ["FAN/a.wav,FAN,00", "fan/a.wav,fan,00"])) == 2
