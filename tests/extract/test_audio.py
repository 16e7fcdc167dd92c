import struct

import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.extract import audio
from asdpool.extract.audio import open_recording
from asdpool.extract.channels import cancel_far, parse_channel, select_channel
from tests.support import RATE, hum, write

WAVE = hum("audio", 2)


def decode(path):
    with open_recording(path) as recording:
        return recording.read(), recording.note


@pytest.mark.parametrize(
    ("name", "kind", "subtype"),
    [
        *(
            ("a.wav", "WAV", subtype)
            for subtype in ("PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE")
        ),
        ("a.WAV", "RF64", "PCM_24"),
        ("a.Wav", "WAVEX", "PCM_16"),
        ("a.FLAC", "FLAC", "PCM_24"),
        ("é [1] 音.aiff", "AIFF", "PCM_16"),
    ],
)
def test_lossless_formats_give_the_same_samples(tmp_path, name, kind, subtype):
    samples, note = decode(write(tmp_path / name, WAVE, format=kind, subtype=subtype))
    np.testing.assert_array_equal(samples[:, 0], WAVE)
    assert note is None


@pytest.mark.parametrize("name", ["a.mp3", "a.ogg"])
def test_lossy_formats_decode(tmp_path, name):
    samples, note = decode(write(tmp_path / name, WAVE))
    assert np.corrcoef(samples[: len(WAVE), 0], WAVE)[0, 1] > 0.9
    assert note is None


@pytest.mark.parametrize("kind", ["WAV", "RF64", "WAVEX", "AIFF", "W64"])
def test_a_file_cut_short_is_read_as_far_as_it_goes(tmp_path, kind):
    path = write(tmp_path / "a.wav", WAVE, format=kind)
    path.write_bytes(path.read_bytes()[:30_000])
    samples, note = decode(path)
    np.testing.assert_array_equal(samples[:, 0], WAVE[: len(samples)])
    assert len(samples) > 14_900
    assert "power cut" in note


def with_sizes(path, riff, data):
    content = bytearray(write(path, WAVE).read_bytes())
    content[4:8], content[40:44] = struct.pack("<I", riff), struct.pack("<I", data)
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    ("riff", "data", "length"), [(2**32 - 1, 2**32 - 1, 32_000), (8, 0, 32_000)]
)
def test_a_header_that_was_never_finished_gets_a_caveat(tmp_path, riff, data, length):
    samples, note = decode(with_sizes(tmp_path / "a.wav", riff, data))
    assert len(samples) == length
    assert "its header" in note


def test_sound_beyond_the_header_is_never_ignored(tmp_path):
    chained = tmp_path / "chained.ogg"
    chained.write_bytes(b"".join(write(tmp_path / "a.ogg", hum(n, 5)).read_bytes() for n in "ab"))
    for path in (with_sizes(tmp_path / "a.wav", 8036, 8000), chained):
        with pytest.raises(ClipError, match="covers only the first"):
            decode(path)


def test_blocks_of_an_mp3_join_up(tmp_path):
    path = write(tmp_path / "a.mp3", hum("a", 5, rate=44_100), 44_100)
    with open_recording(path) as recording:
        blocks = [recording.read(22_050) for _ in range(11)]
    np.testing.assert_array_equal(np.concatenate(blocks), decode(path)[0])


def test_a_header_that_claims_nothing_is_refused(tmp_path):
    with pytest.raises(ClipError, match=r"never closed it.*ffmpeg -ignore_length"):
        decode(with_sizes(tmp_path / "a.wav", 36, 0))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("my memo.m4a", b"\0\0\0\x20ftypM4A " + bytes(99), r"ffmpeg -i '.*my memo\.m4a'"),
        ("a.wav", b"\0\0\0\x20ftypM4A " + bytes(99), "M4A"),
        ("a.wav", b"", "empty"),
        ("a.wav", b"not audio at all" * 9, "cannot be decoded"),
    ],
)
def test_undecodable_files_name_the_cause(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ClipError, match=cause):
        decode(tmp_path / name)


def test_nan_is_refused(tmp_path):
    with pytest.raises(ClipError, match="NaN"):
        decode(write(tmp_path / "a.wav", np.append(WAVE, np.nan), subtype="FLOAT"))


def test_the_size_is_checked_before_decoding(tmp_path, monkeypatch):
    monkeypatch.setattr(audio, "MAX_VALUES", 1000)
    with pytest.raises(ClipError, match="too many to decode"):
        decode(write(tmp_path / "a.wav", WAVE))


def test_channels():
    samples = np.stack([WAVE, -0.5 * WAVE], axis=1)
    np.testing.assert_array_equal(select_channel(samples, parse_channel("01"), RATE), -0.5 * WAVE)
    np.testing.assert_array_equal(select_channel(samples, parse_channel("MIX"), RATE), WAVE / 4)
    with pytest.raises(ClipError, match="no channel 2"):
        select_channel(samples, "2", RATE)
    with pytest.raises(ClipError, match="mono"):
        select_channel(samples[:, :1], "cancel", RATE)
    with pytest.raises(AsdpoolError, match="mix or cancel"):
        parse_channel(-1)


def test_cancelling_removes_what_both_microphones_hear():
    random = np.random.default_rng(0)
    noise = random.normal(0, 0.1, 10 * RATE + 7)
    machine = random.normal(0, 0.02, len(noise))
    near = machine + np.convolve(noise, [0, 0, 0.8, -0.3, 0.1])[: len(noise)]
    left = cancel_far(near.astype(np.float32), noise.astype(np.float32), RATE)
    assert np.std(left - machine) < 0.03 * np.std(near - machine)
    np.testing.assert_array_equal(cancel_far(WAVE, np.zeros_like(WAVE), RATE), WAVE)
