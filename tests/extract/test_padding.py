"""A batch's padding never reaches the cache if a mask or lengths lie beside it."""

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.extract import import_arrays
from asdpool.storage import cache_exists, open_cache
from tests.support import ok, seeded

pytestmark = pytest.mark.filterwarnings("ignore:.*ignoring the columns")

STEPS = 20
LENGTHS = {f"pump/normal/{number}": STEPS - 2 * number for number in range(9)}
PADDED = {name: seeded(name).random((STEPS, 16), "f4") for name in LENGTHS}


def mask(length):
    return np.arange(STEPS) < length


def save(folder, marks):
    (folder / "pump/normal").mkdir(parents=True, exist_ok=True)
    for name, frames in PADDED.items():
        np.savez(folder / name, frames[None], **marks(LENGTHS[name]))
    return folder


def assert_holds(cache, part=slice):
    with open_cache(cache) as opened:
        for index, (name, length) in enumerate(LENGTHS.items()):
            np.testing.assert_array_equal(opened.frames(index)[:, 0], PADDED[name][part(length)])


@pytest.mark.parametrize(
    "marks",
    [
        lambda n: {"attention_mask": mask(n)[None].astype(int)},
        lambda n: {"mask": mask(n).astype("f4")},
        lambda n: {"src_key_padding_mask": ~mask(n)},
        lambda n: {"arr_1": mask(n)},
        lambda n: {"length": n, "hop_length": 3, "label": 1},
        lambda n: {"feat_lens": [n]},
        lambda n: {"num_frames": n, "attention_mask": np.ones(16_000)},
    ],
)
def test_marks_in_the_same_file_are_used(tmp_path, marks):
    import_arrays(save(tmp_path / "arrays", marks), tmp_path / "cache")
    assert_holds(tmp_path / "cache")


def test_an_attention_mask_may_pad_on_the_left(tmp_path):
    arrays = save(tmp_path / "arrays", lambda n: {"attention_mask": mask(n)[::-1]})
    import_arrays(arrays, tmp_path / "cache")
    assert_holds(tmp_path / "cache", lambda length: slice(-length, None))


def test_in_memory_and_in_torch_files(tmp_path):
    torch = pytest.importorskip("torch")
    clips = {name: {"x": torch.tensor(PADDED[name]), "length": n} for name, n in LENGTHS.items()}
    (tmp_path / "arrays/pump/normal").mkdir(parents=True)
    for name, clip in clips.items():
        torch.save(clip, tmp_path / f"arrays/{name}.pt")
    for cache, arrays in {"first": clips, "second": tmp_path / "arrays"}.items():
        import_arrays(arrays, tmp_path / cache)
        assert_holds(tmp_path / cache)


@pytest.mark.parametrize(
    "marks", [{"lengths": [*LENGTHS.values()]}, {"mask": [*map(mask, LENGTHS.values())]}]
)
def test_one_file_of_a_whole_batch(tmp_path, marks):
    np.savez(tmp_path / "rows.npz", path=[*PADDED], x=[*PADDED.values()], **marks)
    import_arrays(tmp_path / "rows.npz", tmp_path / "cache")
    assert_holds(tmp_path / "cache")
    np.savez(tmp_path / "keys.npz", **PADDED, **marks)
    with pytest.raises(AsdpoolError, match="--unpadded"):
        import_arrays(tmp_path / "keys.npz", tmp_path / "other")


@pytest.mark.parametrize(
    "marks",
    [
        lambda n: {"attention_mask": np.arange(STEPS * 320) < n * 320},
        lambda n: {"mask": ~mask(n)},
        lambda n: {"padding_mask": mask(n)},
        lambda n: {"attention_mask": np.where(mask(n), 0, -np.inf)},
        lambda n: {"length": n * 320},
        lambda n: {"wav_lens": n / STEPS},
        lambda n: {"audio_length": n},
        lambda n: {"arr_1": n},
    ],
)
def test_a_doubtful_mark_is_refused_unless_there_is_no_padding(tmp_path, marks):
    arrays = save(tmp_path / "arrays", marks)
    with pytest.raises(AsdpoolError, match=r"may mark padding.*--unpadded"):
        import_arrays(arrays, tmp_path / "cache")
    ok("import", arrays, "--cache", tmp_path / "cache", "--unpadded")
    assert_holds(tmp_path / "cache", lambda length: slice(None))


@pytest.mark.parametrize(
    "neighbour",
    [
        "arrays/pump/normal/3_mask.npy",
        "arrays/pump/normal/3.len.txt",
        "arrays/pump/masks/3.npy",
        "arrays/lengths.json",
        "masks/pump/normal/3.npy",
        "arrays_lengths.npy",
    ],
)
def test_marks_in_a_neighbouring_file_are_refused(tmp_path, neighbour):
    arrays = save(tmp_path / "arrays", lambda n: {})
    (tmp_path / neighbour).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / neighbour).touch()
    with pytest.raises(AsdpoolError, match="seems to mark padding"):
        import_arrays(arrays, tmp_path / "cache")
    assert not cache_exists(tmp_path / "cache")


@pytest.mark.parametrize("heading", ["path,label,n_frames", "path,label,take"])
def test_a_manifests_column_or_its_clips_neighbours_are_refused(tmp_path, heading):
    save(tmp_path / "arrays", lambda n: {})
    if "take" in heading:
        (tmp_path / "arrays/pump/normal/3_mask.npy").touch()
    rows = [f"arrays/{name}.npz,normal,{length}" for name, length in LENGTHS.items()]
    (tmp_path / "clips.csv").write_text("\n".join([heading, *rows]))
    with pytest.raises(AsdpoolError, match="seems to mark padding"):
        import_arrays(tmp_path / "clips.csv", tmp_path / "cache")
    assert import_arrays(tmp_path / "clips.csv", tmp_path / "cache", unpadded=True).extracted == 9


def test_frames_that_were_stored_with_their_padding_do_not_pass_for_unchanged(tmp_path):
    arrays = save(tmp_path / "arrays", lambda n: {"length": n} if n < STEPS else {})
    import_arrays(arrays, tmp_path / "cache", unpadded=True)
    assert import_arrays(arrays, tmp_path / "cache").unchanged == 1
    assert_holds(tmp_path / "cache")
