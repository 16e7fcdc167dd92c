"""Without `axes`, an import is read rightly or refused."""

import numpy as np
import pytest

from asdpool import AsdpoolError
from asdpool.extract import import_arrays, load_encoder
from asdpool.storage import cache_exists, open_cache
from tests.support import seeded

pytestmark = pytest.mark.filterwarnings("error::asdpool.AsdpoolWarning")

NAMES = [f"pump/normal/{number:02}" for number in range(12)]


def noise(*shapes):
    return {
        name: seeded(name).random(shapes[n % len(shapes)], "f4") for n, name in enumerate(NAMES)
    }


def assert_refused(arrays, cache):
    with pytest.raises(AsdpoolError, match="--axes"):
        import_arrays(arrays, cache)
    assert not cache_exists(cache)


@pytest.mark.parametrize(
    ("shapes", "axes"),
    [
        ([(50, 32)], "time,dims"),
        ([(10, 16)], "time,dims"),
        ([(313, 64)], "time,dims"),
        ([(62, 768)], "time,dims"),
        ([(100, 40)], "time,dims"),
        ([(1, 100)], "time,dims"),
        ([(10, 101), (11, 101), (12, 101)], "time,dims"),
        ([(62, 8, 16)], "time,bands,dims"),
        ([(1, 8, 16), (2, 8, 16)], "time,bands,dims"),
        ([(1, 1, 16)], "time,bands,dims"),
        ([(1, 100, 16)], "batch,time,dims"),
        ([(1, 1, 100, 16)], "batch,batch,time,dims"),
        ([(1, 5, 16), (1, 6, 16), (1, 7, 16)], "batch,time,dims"),
        ([(1, 5, 8, 16), (1, 6, 8, 16), (1, 7, 8, 16)], "batch,time,bands,dims"),
        ([(16, 5), (16, 6), (16, 7)], "dims,time"),
        ([(1, 16, 5), (1, 16, 6), (1, 16, 7)], "batch,dims,time"),
    ],
)
def test_shapes_that_settle_the_axes(tmp_path, shapes, axes):
    import_arrays(noise(*shapes), tmp_path / "cache")
    assert import_arrays(noise(*shapes), tmp_path / "cache", axes=axes).unchanged == len(NAMES)


@pytest.mark.parametrize(
    "shapes",
    [
        [(1, 10, 16)],
        [(1, 1, 8, 16)],
        [(64, 313)],
        [(1, 64, 313)],
        [(13, 216)],
        [(768, 62)],
        [(1024, 10)],
        [(16, 32), (16, 31)],
        [(13, 100, 16)],
        [(13, 20, 16), (13, 21, 16), (13, 22, 16)],
        [(32, 4, 101)],
        [(1, 32, 4, 16)],
        [(13, 1, 20, 16)],
        [(2048,)],
        [(5,), (6,), (7,)],
    ],
    ids=str,
)
def test_shapes_that_leave_a_doubt(tmp_path, shapes):
    assert_refused(noise(*shapes), tmp_path / "cache")


def test_one_odd_length_among_many_is_seen(tmp_path):
    arrays = {f"pump/normal/{n:03}": np.ones((16, 32 - (n == 37))) for n in range(100)}
    assert_refused(arrays, tmp_path / "cache")


def test_the_values_betray_a_turned_array_of_round_shape(tmp_path):
    levels = np.linspace(-20, -60, 32, dtype="f4")
    plain = {name: frames + levels for name, frames in noise((64, 32)).items()}
    assert import_arrays(plain, tmp_path / "plain").extracted == len(NAMES)
    turned = {name: frames.T for name, frames in plain.items()}
    assert_refused(turned, tmp_path / "turned")
    import_arrays(turned, tmp_path / "turned", axes="dims,time")
    np.testing.assert_array_equal(open_cache(tmp_path / "turned").frames(0)[:, 0], plain[NAMES[0]])


def test_a_fault_at_one_time_in_half_of_the_clips_is_no_doubt(tmp_path):
    arrays = noise((50, 32))
    for name in NAMES[::2]:
        arrays[name][7] += 100
    assert import_arrays(arrays, tmp_path / "cache").extracted == len(NAMES)


def test_vectors_whose_values_keep_their_levels_are_one_frame(tmp_path):
    vectors = {name: vector + np.arange(20) for name, vector in noise((20,)).items()}
    import_arrays(vectors, tmp_path / "cache")
    assert open_cache(tmp_path / "cache").frames(0).shape == (1, 1, 20)


@pytest.mark.parametrize("machine", ["mimii", "propeller"])
def test_real_spectrograms_pass_and_turned_ones_do_not(shared, tmp_path, machine):
    import soundfile

    folder = shared / "audio" / machine
    files = sorted(file for file in folder.rglob("*") if file.suffix in (".flac", ".wav"))
    encoder, arrays = load_encoder(), {}
    for name, file in zip(NAMES, files[:: len(files) // len(NAMES)], strict=False):
        wave, rate = soundfile.read(file, always_2d=True)
        arrays[name] = encoder.embed(wave[:, 0], rate)[:16].reshape(16, 128)
    assert import_arrays(arrays, tmp_path / "plain").extracted == len(NAMES)
    assert_refused({name: frames.T for name, frames in arrays.items()}, tmp_path / "turned")
    power = {name: 10 ** (frames.T / 10) for name, frames in arrays.items()}
    assert_refused(power, tmp_path / "power")
