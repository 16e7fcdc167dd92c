"""Arrays as other toolkits save them give the frames of plain ones."""

import os
import sys
import zipfile

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.data.layouts.names import file_stem
from asdpool.encoders.logmel import LogMel
from asdpool.extract import extract_frames, import_arrays
from asdpool.storage import convert_cache, open_cache
from tests.support import cli, dcase_names, frames_for, ok, seeded, write_sounds

pytestmark = pytest.mark.filterwarnings("error::asdpool.AsdpoolWarning")

NAMES = sorted(dcase_names(train=2, tests=1))
PLAIN = frames_for(NAMES, shape=(20, 1, 8))
FLAT = {name: frames[:, 0] for name, frames in PLAIN.items()}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def imported(tmp_path):
    """Saves each clip with `save(file, frames)`, and runs `import` on the folder."""

    def run(ending, save, *options, arrays=FLAT):
        for name, frames in arrays.items():
            file = tmp_path / "arrays" / (name.removesuffix(".wav") + ending)
            file.parent.mkdir(parents=True, exist_ok=True)
            save(file, frames)
        return cli("import", tmp_path / "arrays", "--cache", tmp_path / "cache", *options)

    return run


def check_frames(folder, expected=PLAIN):
    with open_cache(folder / "cache") as cache:
        assert [file_stem(clip.path) for clip in cache.clips] == list(map(file_stem, expected))
        for index, frames in enumerate(expected.values()):
            np.testing.assert_array_equal(cache.frames(index), frames, strict=True)


@pytest.mark.parametrize(
    ("ending", "save", "options"),
    [
        (".wav.embedding.npy", np.save, []),
        (".npz", np.savez_compressed, []),
        ("_openl3.npz", lambda f, x: np.savez(f, embedding=x, timestamps=np.arange(20.0)), []),
        (".npz", lambda f, x: np.savez(f, last_hidden_state=x, extract_features=x + 1), []),
        (".npz", lambda f, x: np.savez(f, a=x + 1, b=x), ["--key", "b"]),
        (".npy", lambda f, x: np.save(f, x.astype(">f8")), []),
        (".npy", lambda f, x: np.save(f, x[None]), ["--axes", "batch,time,dims"]),
        (".npy", lambda f, x: np.save(f, x.T), ["--axes", "(channels, time)"]),
        (".npy", lambda f, x: np.save(f, [[x + 1], [x]]), ["--axes", "-1,batch,time,dims"]),
    ],
)
def test_numpy_files(imported, tmp_path, ending, save, options):
    outcome = imported(ending, save, *options)
    assert (outcome.status, outcome.err) == (0, "")
    check_frames(tmp_path)


@pytest.mark.parametrize(
    ("wrap", "options"),
    [
        (lambda x: x.requires_grad_(), {}),
        (lambda x: (x, None), {"_use_new_zipfile_serialization": False}),
        (lambda x: {"last_hidden_state": x, "hidden_states": (x + 1, x + 2), "rate": 5}, {}),
    ],
)
def test_torch_files(imported, tmp_path, torch, wrap, options):
    outcome = imported(".pt", lambda f, x: torch.save(wrap(torch.tensor(x)), f, **options))
    assert (outcome.status, outcome.err) == (0, "")
    check_frames(tmp_path)


def deflate(file):
    with zipfile.ZipFile(file) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def test_a_compressed_torch_file_is_not_mapped(imported, tmp_path, torch):
    assert imported(".pth", lambda f, x: (torch.save(torch.tensor(x), f), deflate(f))).status == 0
    check_frames(tmp_path)


def test_bfloat16_in_files_and_in_memory(imported, tmp_path, torch):
    from safetensors.torch import save_file

    tensors = {name: torch.tensor(frames).bfloat16() for name, frames in PLAIN.items()}
    expected = {name: tensor.float().numpy() for name, tensor in tensors.items()}
    assert imported(".safetensors", lambda f, x: save_file({"x": x}, f), arrays=tensors).status == 0
    check_frames(tmp_path, expected)
    import_arrays(tensors, tmp_path / "memory/cache")
    check_frames(tmp_path / "memory", expected)


class Maker:
    def __init__(self, folder):
        self.folder = str(folder)

    def __reduce__(self):
        return os.mkdir, (self.folder,)


def test_nothing_in_a_file_is_run(imported, tmp_path, torch):
    maker = Maker(tmp_path / "made")
    assert "could run code" in imported(".pt", lambda f, x: torch.save(maker, f)).error
    assert "not real" in imported(".npz", lambda f, x: np.savez(f, np.array([maker]))).error
    assert not (tmp_path / "made").exists()


def test_without_torch_the_extra_is_named(imported, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert ".[torch]" in imported(".pt", lambda f, x: f.write_bytes(b"\x80\x02")).error


def test_several_arrays_need_a_key_and_the_cache_remembers_it(imported):
    def save(file, frames):
        np.savez(file, a=frames, b=frames + 1)

    assert "a (20, 8), b (20, 8); choose the frames with --key" in imported(".npz", save).error
    assert "but no c" in imported(".npz", save, "--key", "c").error
    assert imported(".npz", save, "--key", "a").status == 0
    assert "key is 'a', not 'b'" in imported(".npz", save, "--key", "b").error


def test_a_second_width_is_not_taken_for_time(imported):
    wider = {name: np.ones((20, 9)) for name in NAMES[:2]}
    assert "--axes" in imported(".npy", np.save, arrays=FLAT | wider).error
    named = imported(".npy", np.save, "--axes", "time,dims", arrays=FLAT | wider)
    assert "2 clips are bad" in named.error


@pytest.mark.parametrize(
    ("axes", "cause"),
    [("time,time,dims", "must name"), ("t,d", "must name"), ("batch,dims", "shape is (20, 8)")],
)
def test_wrong_axes_are_refused(imported, axes, cause):
    assert cause in imported(".npy", np.save, "--axes", axes).error


@pytest.mark.parametrize(
    "form",
    ["{}.pt", "{}.wav.npz", "{}.WAV_x.npy", "{}_emb.npy", "{}-beats_layer12.pt", "emb_{}.npy"],
)
@pytest.mark.parametrize(
    "stem",
    ["normal_id_00_0001", "section_00_0001", "section_00_source_test_normal_0001_ac_0.30", "id_1"],
)
def test_what_toolkits_add_to_a_name_is_not_part_of_it(form, stem):
    assert file_stem(f"fan/{form.format(stem)}") == stem
    assert file_stem("id_01_0001_mymodel.v2.npy") == "id_01_0001"
    assert file_stem("a_features.wav") == "a_features"


def test_a_clip_in_two_formats_counts_once(imported, tmp_path):
    imported(".npy", np.save)
    assert "another format" in imported(".npz", lambda f, x: np.savez(f, x + 1)).err
    check_frames(tmp_path)


@pytest.mark.parametrize("stray", ["{top}/stats_2024.npz", "{near}/stats.npz", "{clip}_meta.npz"])
def test_other_files_beside_npy_clips_are_left_out(imported, tmp_path, stray):
    imported(".npy", np.save)
    clip = next(tmp_path.glob("**/*_*.npy"))
    top = tmp_path / clip.relative_to(tmp_path).parts[0]
    np.savez(stray.format(top=top, near=clip.parent, clip=clip.with_suffix("")), a=1, b=2)
    assert "another format" in imported(".npy", np.save).err
    check_frames(tmp_path)


def test_two_arrays_of_one_recording_are_refused(imported):
    arrays = {f"m/normal/{n}": frames for n, frames in enumerate(FLAT.values())}
    assert "one recording" not in imported("_layer6.npy", np.save, arrays=arrays).err
    said = imported("_layer12.npy", np.save, arrays=arrays).error
    assert "0_layer12.npy and m/normal/0_layer6.npy are named as versions" in said


def test_an_oversized_file_is_refused_without_being_hashed(imported, tmp_path, monkeypatch):
    def save(file, frames):
        np.save(file, frames)
        np.lib.format.open_memmap(tmp_path / "arrays/m/normal/big.npy", "w+", "f4", (2**25 + 1, 8))

    hashed = []
    monkeypatch.setattr(
        "asdpool.extract.arrays.file_fingerprint", lambda f: hashed.append(f) or "0"
    )
    small = {"m/normal/small": FLAT[NAMES[0]]}
    assert "limit of 1 GiB" in imported(".npy", save, arrays=small).error
    assert set(hashed) == {str(tmp_path / "arrays/m/normal/small.npy")}


def test_one_file_may_hold_every_clip(tmp_path):
    np.savez(tmp_path / "all.npz", **FLAT)
    import_arrays(tmp_path / "all.npz", tmp_path / "cache")
    check_frames(tmp_path)
    np.savez(tmp_path / "one.npz", FLAT[NAMES[0]])
    with pytest.raises(AsdpoolError, match="does not name its clips"):
        import_arrays(tmp_path / "one.npz", tmp_path / "other")


def test_asdkits_files_of_pooled_vectors(tmp_path):
    (tmp_path / "output/fan").mkdir(parents=True)
    for split in ("train", "test"):
        names = [name for name in NAMES if f"/{split}/" in name]
        np.savez(
            tmp_path / f"output/fan/{split}_extract.npz",
            path=[f"/data/dcase2023/raw/{name}" for name in names],
            embed=[FLAT[name][0] for name in names],
            is_normal=np.ones(len(names)),
        )
    import_arrays(tmp_path / "output", tmp_path / "cache")
    check_frames(tmp_path, {name: frames[:1] for name, frames in PLAIN.items()})
    assert [clip.path for clip in open_cache(tmp_path / "cache").clips] == NAMES


def header_only(stream, shape, descr="<f4"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)


@pytest.mark.parametrize(("steps", "descr"), [(2**25 + 1, "<f4"), (2**24 + 1, "<f8")])
def test_an_oversized_npz_is_refused_by_its_header(imported, steps, descr):
    def save(file, _):
        with zipfile.ZipFile(file, "w") as archive, archive.open("x.npy", "w") as stream:
            header_only(stream, (steps, 8), descr)

    assert "limit of 1 GiB" in imported(".npz", save).error


def test_oversized_tensors_are_refused_before_they_are_read(imported, torch, monkeypatch):
    endless = torch.zeros(1, 8).expand(2**40 + 1, 8)
    assert "limit of 1 GiB" in imported(".pt", lambda f, x: torch.save(endless, f)).error
    monkeypatch.setattr("asdpool.extract.array_files.MAX_CLIP_BYTES", 2**14)
    monkeypatch.setattr(torch, "load", None)
    zeros = torch.zeros(2**10, 8)
    assert "unpacks to" in imported(".pt", lambda f, x: (torch.save(zeros, f), deflate(f))).error


@pytest.mark.parametrize(
    ("dtype", "change"),
    [
        ("float16", lambda x: x * 1e-9),
        ("float16", lambda x: x * 0.01 + 1000),
        ("float16", lambda x: x[:1] * 0.01 + 1000),
        ("float16", lambda x: x * 0.01 + 1000 + 50 * np.arange(20, dtype="f4")[:, None]),
        ("float32", lambda x: x.astype("f8") + 1e9),
    ],
)
def test_a_type_that_rounds_the_differences_away_is_refused(tmp_path, dtype, change):
    arrays = {name: change(frames) for name, frames in FLAT.items()}
    with pytest.raises(AsdpoolError, match=f"{dtype} rounds away .* in fan/test/"):
        import_arrays(arrays, tmp_path / "cache", dtype=dtype, axes="time,dims")
    assert len(open_cache(tmp_path / "cache")) == 0
    if dtype == "float16":
        import_arrays(arrays, tmp_path / "wide", axes="time,dims")
        with pytest.raises(AsdpoolError, match="--dtype float32"):
            convert_cache(tmp_path / "wide", tmp_path / "new", dtype=dtype)


def test_extract_refuses_it_too(tmp_path, monkeypatch):
    data, encode = write_sounds(tmp_path / "data", NAMES), LogMel.encode
    assert ok("extract", data, "--cache", tmp_path / "usual", "--dtype", "float16").err == ""
    monkeypatch.setattr(LogMel, "encode", lambda *given: encode(*given) * 1e-10)
    with pytest.raises(AsdpoolError, match="rounds away"):
        extract_frames(data, tmp_path / "new", dtype="float16")


def test_a_type_that_is_wide_enough_is_taken(tmp_path):
    rectified = {name: np.maximum(seeded(name).normal(0, 1e-3, (20, 8)), 0) for name in NAMES}
    assert import_arrays(rectified, tmp_path / "cache", dtype="float16").extracted == len(NAMES)


@pytest.mark.parametrize(("dtype", "scale"), [("float16", 1e6), ("float32", 1e50)])
def test_overflow_is_named(tmp_path, dtype, scale):
    arrays = FLAT | {NAMES[0]: np.full((20, 8), scale)}
    with pytest.raises(AsdpoolError, match=f"overflows {dtype}"):
        import_arrays(arrays, tmp_path / "cache", dtype=dtype)
