"""WAV as recorders write it to a pipe."""

import io
import shutil
import subprocess
from itertools import cycle

import numpy as np
import pytest
import soundfile

from asdpool.audio.wavstream import WavStream
from asdpool.common.errors import ClipError
from tests.support import seeded, write

WAVE = seeded("stream").uniform(-0.9, 0.9, (501, 3))
LIST = b"LIST\x0d\0\0\0INFOISFT\x01\0\0\0x\0"


def wav(wave=WAVE[:, :1], subtype="PCM_16", form="WAV", rate=8000):
    """Its header, its sound, and the samples that a file of it gives."""
    buffer = io.BytesIO()
    soundfile.write(buffer, wave, rate, subtype, format=form)
    data = buffer.getvalue()
    samples, _ = soundfile.read(io.BytesIO(data), dtype="float32", always_2d=True)
    at = data.index(b"data", 12) + 8
    return data[:at], data[at:], samples


def stating(header, size):
    return header[:4] + (size := size.to_bytes(4, "little")) + header[8:-4] + size


def read(data, sizes=(1 << 16,), raw=None):
    stream, blocks, at = WavStream(raw), [], 0
    for size in cycle(sizes):
        blocks += stream.push(piece := data[at : at + size])
        at += size
        if not piece:
            break
    return blocks


def assert_gives(data, expected, **options):
    for sizes in ([1 << 16], [1], [7, 100, 2]):
        blocks = read(data, sizes, **options)
        np.testing.assert_array_equal(np.concatenate([block for block, _ in blocks]), expected)


@pytest.mark.parametrize("form", ["WAV", "WAVEX", "RF64"])
@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "ULAW"])
def test_samples_are_those_of_the_same_file(form, subtype):
    header, sound, samples = wav(WAVE, subtype, form)
    assert_gives(header + sound, samples)
    [(_, found), *_] = read(header + sound)
    assert (found.rate, found.own_scale) == (8000, subtype == "FLOAT")


@pytest.mark.parametrize("size", [0, 2, 100, 101, 0x7FFFFFFF, 0x80000000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_stated_length_ends_nothing(size):
    header, sound, samples = wav()
    assert_gives(stating(header, size) + sound, samples)


def test_metadata_before_and_after_the_sound_is_no_sound():
    header, sound, samples = wav(subtype="PCM_24")
    assert_gives(header[:-8] + LIST + header[-8:] + sound + LIST + LIST, samples)


@pytest.mark.parametrize("cut", [0, 1])
def test_a_repeated_header_is_no_sound_even_after_half_a_sample(cut):
    header, sound, samples = wav()
    for size in (len(sound), 0x80000000)[cut:]:
        one = stating(header, size) + sound + b"\x01" * cut
        assert_gives(one * 3, np.concatenate([samples] * 3))


def test_the_format_may_change():
    data = b"".join(b"".join(parts[:2]) for parts in (wav(), wav(WAVE, "FLOAT", rate=44_100)))
    assert [(form.rate, block.shape) for block, form in read(data)] == [
        (8000, (501, 1)),
        (44_100, (501, 3)),
    ]


def test_raw_samples_that_look_like_the_start_of_a_header_are_not_held_back():
    data = b"\x01\x02RIFF\x03\x04\x05\x06\x07\x08RI"
    assert_gives(data + b"\x05", np.frombuffer(data, "<i2")[:, None] / 32768, raw=8000)
    assert sum(len(block) for block, _ in read(data, raw=8000)) == 7


def test_a_header_overrules_raw():
    header, sound, samples = wav(WAVE, "PCM_24")
    assert_gives(header + sound, samples, raw=16_000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (wav()[1], "--raw RATE"),
        (b"fLaC" + bytes(99), "not WAV"),
        (b"".join(wav(subtype="IMA_ADPCM")[:2]), "compressed|rare kind"),
        (wav()[0][:32] + b"\4" + wav()[0][33:], "padded"),
        (b"RIFF\0\0\0\0WAVEdata\0\0\0\0", "damaged"),
        (b"RIFF\0\0\0\0WAVEfmt \xff\xff\xff\xff", "damaged"),
        (b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0" + bytes(30), "damaged"),
    ],
    ids=range(7),
)
def test_what_is_no_wav_is_refused_with_a_remedy(data, cause):
    with pytest.raises(ClipError, match=cause):
        read(data)


@pytest.mark.parametrize(
    "command",
    [
        "ffmpeg -v error -i {} -f wav -",
        "ffmpeg -v error -i {} -c:a pcm_s24le -f wav -",
        "ffmpeg -v error -i {} -c:a pcm_f32le -rf64 always -f wav -",
        "sox -V1 --ignore-length {} -b 24 -t wav -",
        "sox -V1 --ignore-length {} -e float -t wav -",
    ],
)
def test_real_writers(command, tmp_path):
    if not shutil.which(program := command.split()[0]):
        pytest.skip(f"{program} is not installed")
    file = write(tmp_path / "a.wav", WAVE[:, :2], 48_000)
    words = [word.format(file) for word in command.split()]
    data = subprocess.run(words, capture_output=True, check=True, stdin=subprocess.DEVNULL).stdout
    assert_gives(data, soundfile.read(file, dtype="float32")[0])
