import pytest

from asdpool.common.errors import AsdpoolError, AsdpoolWarning
from asdpool.data.layouts.names import ARRAY_SUFFIXES
from asdpool.data.walk import walk_recordings
from asdpool.extract.layouts import find_dataset
from tests.support import cli, hum, seeded, write

TABLE = "time,x\n" + "".join(f"{n / 8000},{x:.4f}\n" for n, x in enumerate(hum("table", 0.2)))
NOISE = seeded("bytes").bytes(5000)

RECORDINGS = {
    **dict.fromkeys(["a.wav", "a.MKV", "a.mov", "a.ts", "a.csv"], b""),
    **dict.fromkeys(["b.csv", "b.txt", "b.lvm", "b"], TABLE.encode()),
    **dict.fromkeys(["c.mat", "c.dav", "c.raw", "c.zip", "c"], NOISE),
    **dict.fromkeys(["zeros.csv", "zeros.txt", "zeros.dat"], bytes(5000)),
    "header.csv": b"time,x\n",
    "row.json": str(list(range(1000, 2000))).encode(),
}
OTHERS = {
    **dict.fromkeys(["a.JPG", "a.pdf", "m.asd", ".DS_Store", "._a.wav", "x.zarr/c/0"], NOISE),
    "README.txt": b"Recorded in 2026 at 16 kHz.\nThe pump ran all day.\n",
    "attributes_00.csv": b"file_name,speed\nfan/a.wav,1\nfan/b.wav,2\n",
    "events.jsonl": b'{"type": "window", "levels": [1, 2, 3], "status": "normal"}\n' * 20,
    "attributes_01.csv": b"file_name,d1p,d1v\n",
    "DONE": b"",
}


def test_every_file_is_a_recording_unless_it_plainly_is_not(make):
    root = make(*RECORDINGS, *OTHERS)
    for name, content in (RECORDINGS | OTHERS).items():
        (root / name).write_bytes(content)
    assert walk_recordings(root) == sorted(RECORDINGS)


def test_a_table_beside_audio_is_heard_and_an_unknown_file_is_named(tmp_path):
    write(tmp_path / "data/normal/a.wav", hum("a", 1))
    (tmp_path / "data/normal/b.csv").write_text(TABLE)
    (tmp_path / "data/normal/c.tdms").write_bytes(NOISE)
    said = cli("extract", tmp_path / "data", "--cache", tmp_path / "cache").error
    assert "c.tdms" in said
    assert "other 2 clips" in said


@pytest.mark.parametrize("name", ["x_layer{}.npy", "x.wav.layer-{}.pt", "layer{}/x.npy"])
def test_versions_of_one_array_are_refused(make, name):
    root = make(*(f"normal/{name.format(layer)}" for layer in (11, 12)))
    with pytest.raises(AsdpoolError, match="versions of one recording"):
        find_dataset(root, suffixes=ARRAY_SUFFIXES)


def test_a_recording_counts_once(make):
    root = make("normal/a.wav", "normal/a.csv", "normal/b.csv")
    with pytest.warns(AsdpoolWarning, match="normal/a.csv"):
        assert [e.path for e in find_dataset(root).entries] == ["normal/a.wav", "normal/b.csv"]
    with pytest.raises(AsdpoolError, match="versions of one recording"):
        find_dataset(make("normal/a.mp3"))
