import io
import re
import shlex
import shutil
import struct
import subprocess
from types import SimpleNamespace

import av
import numpy as np
import pytest
import soundfile

from asdpool.audio import decoders, headers
from asdpool.audio import recording as audio
from asdpool.audio.recording import open_recording
from asdpool.audio.waves import cancel_far, parse_channel, select_channel
from asdpool.audio.wavstream import WavStream
from asdpool.common.errors import AsdpoolError, ClipError
from asdpool.encoders.logmel import LogMel
from asdpool.extract import extract_frames, recordings
from tests.support import RATE, hum, seeded, write

WAVE = hum("audio", 2)
LIST = b"LIST\x11\0\0\0INFOISFT\5\0\0\0tool\0\0"
UNRATED = ("MAT4", "MAT5", "XI", "HTK", "MPC2K")
ID3 = b"ID3\3\0\0\0\0\1\0" + bytes(128)


@pytest.fixture
def decode(tmp_path):
    def read(content):
        (tmp_path / "sound.wav").write_bytes(content)
        with open_recording(tmp_path / "sound.wav") as recording:
            return recording.read(), recording.note

    return read


def saved(kind, subtype=None, wave=WAVE, rate=RATE, **options):
    soundfile.write(file := io.BytesIO(), wave, rate, subtype, format=kind, **options)
    return file.getvalue()


def muxed(kind, codec, rate=RATE, **options):
    with av.open(file := io.BytesIO(), "w", kind, options=options) as container:
        stream = container.add_stream(codec, rate, layout="mono")
        stream.bit_rate = stream.bit_rate or 64_000
        frame = av.AudioFrame.from_ndarray(WAVE[None], "flt", "mono")
        frame.sample_rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()


@pytest.mark.parametrize(
    "kind", sorted({*soundfile.available_formats()} - {"RAW", "SD2", *UNRATED})
)
def test_every_format_of_libsndfile_keeps_its_samples(decode, kind):
    noise = seeded(kind).uniform(-0.5, 0.5, (4001, 8))
    cases = 0
    for subtype in soundfile.available_subtypes(kind):
        for channels in (1, 2, 8):
            try:
                content = saved(kind, subtype, noise[:, :channels])
                expected = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]
            except (soundfile.SoundFileError, ValueError):
                continue
            samples, note = decode(content)
            np.testing.assert_allclose(samples, expected, rtol=0, atol=1e-5 * (kind == "MP3"))
            assert note is None, subtype
            cases += 1
    assert cases


@pytest.mark.parametrize("kind", ["WAV", "RF64", "WAVEX", "AIFF", "W64", "CAF", "AU", "FLAC"])
def test_a_file_cut_short_is_read_as_far_as_it_goes(decode, kind):
    samples, note = decode(saved(kind)[:30_000])
    np.testing.assert_array_equal(samples[:, 0], WAVE[: len(samples)])
    assert len(samples) > 12_000
    assert note.kind == "incomplete"


@pytest.mark.parametrize("kept", [0, 1000, 31_990])
@pytest.mark.parametrize("kind", ["WAV", "RF64", "WAVEX", "AIFF", "W64", "CAF", "AU"])
def test_sound_beyond_the_header_is_heard(decode, kind, kept):
    stale, whole = (saved(kind, "PCM_24", wave) for wave in (WAVE[:kept], WAVE))
    samples, note = decode(stale + whole[len(stale) :])
    np.testing.assert_array_equal(samples[:, 0], WAVE)
    assert note.kind == "incomplete"


@pytest.mark.parametrize("tail", [b"", LIST])
@pytest.mark.parametrize("size", [0, 8000, 0x7FFF0000, 2**31, 2**32 - 1])
def test_the_placeholders_of_pipes(decode, size, tail):
    content = saved("WAV")
    samples, note = decode(content[:40] + struct.pack("<I", size) + content[44:] + tail)
    np.testing.assert_array_equal(samples[:, 0], WAVE)
    assert note.kind == "incomplete"


@pytest.mark.parametrize(
    "tail",
    [LIST, LIST[:-1] + LIST, LIST[:15], b"mine\2\0\0\0ab", ID3, b"TAG" + b" " * 125, bytes(500)],
)
def test_metadata_and_padding_are_not_sound(decode, tail):
    samples, note = decode(saved("WAV") + tail)
    np.testing.assert_array_equal(samples[:, 0], WAVE)
    assert note is None


@pytest.mark.parametrize("top", [0xFF, 0], ids=["the sign", "zero"])
@pytest.mark.parametrize("stated", [None, 2**31])
@pytest.mark.parametrize("channels", [1, 2])
def test_24_bits_in_4_bytes(decode, top, stated, channels):
    values = np.repeat(WAVE[:, None] * 2**23, channels, axis=1).astype("<i4")
    body = (values.view("<u4") & (top << 24 | 0xFFFFFF)).tobytes()
    shape = (1, channels, RATE, 4 * channels * RATE, 4 * channels, 24)
    fields = (b"RIFF", 36 + len(body), b"WAVEfmt ", 16, *shape, b"data", stated or len(body))
    header = struct.pack("<4sI8sIHHIIHH4sI", *fields)
    np.testing.assert_array_equal(decode(header + body)[0], values / 2**23)
    piped = [block for block, _ in WavStream(None).push(header + body)]
    np.testing.assert_array_equal(np.concatenate(piped), values / 2**23)
    with pytest.raises(ClipError, match="24 bits in 4 bytes"):
        decode(header + (values << 8).tobytes())


@pytest.mark.parametrize("kind", UNRATED)
def test_no_rate_is_invented(decode, kind):
    with pytest.raises(ClipError, match="no sample rate"):
        decode(saved(kind))


@pytest.mark.parametrize("kind", ["WAV", "AU", "CAF"])
def test_a_header_without_a_rate_is_refused(decode, kind):
    rate = {
        "WAV": struct.pack("<I", RATE),
        "AU": struct.pack(">I", RATE),
        "CAF": struct.pack(">d", RATE),
    }
    with pytest.raises(ClipError):
        decode(saved(kind).replace(rate[kind], bytes(len(rate[kind])), 1))


@pytest.mark.parametrize("channels", [1, 2, 3])
@pytest.mark.parametrize("kind", ["WAV", "WAVEX"], ids=["plain", "by libsndfile"])
def test_every_16_bit_value_gives_libsndfiles_float(decode, monkeypatch, kind, channels):
    values = np.resize(np.arange(-(2**15), 2**15, dtype=np.int16), (2**16, channels))
    content = saved(kind, "PCM_16", values)
    monkeypatch.setattr(decoders, "_BLOCK_VALUES", 10_000)
    if kind == "WAV":
        monkeypatch.delattr(audio, "decode")
    expected = soundfile.read(io.BytesIO(content), dtype="float32", always_2d=True)[0]
    samples, note = decode(content)
    assert (samples.tobytes(), samples.shape, note) == (expected.tobytes(), expected.shape, None)


def test_a_plain_wav_with_any_flaw_fares_as_with_the_decoders(decode, monkeypatch):
    def outcome(content):
        try:
            samples, note = decode(content)
        except ClipError as error:
            return str(error)
        return samples.tobytes(), samples.shape, note

    whole = saved("WAV", "PCM_16", WAVE[:100])
    flawed = [whole[:n] + bytes([whole[n] ^ 2]) + whole[n + 1 :] for n in range(44)]
    flawed += [whole[:43], whole[:44], whole[:-1], whole[:-2], whole + b"\0", whole + LIST]
    flawed += [saved("WAV", "PCM_16", WAVE[:100], rate=50), saved("WAV", "PCM_16", WAVE[:0])]
    outcomes = list(map(outcome, flawed))
    monkeypatch.setattr(audio, "plain_wav", lambda *_: None)
    assert outcomes == list(map(outcome, flawed))


def test_a_plain_wav_that_shrinks_while_it_is_read_is_refused(tmp_path):
    with open_recording(file := write(tmp_path / "a.wav", WAVE)) as recording:
        file.write_bytes(file.read_bytes()[:1000])
        with pytest.raises(ClipError, match="cut short"):
            recording.read()


def test_windows_gets_no_descriptor_to_leak(decode, monkeypatch):
    monkeypatch.setattr(headers, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(decoders, "os", SimpleNamespace())
    np.testing.assert_array_equal(decode(saved("WAV"))[0][:, 0], WAVE)


def test_a_flac_of_unknown_length(decode):
    content = bytearray(saved("FLAC"))
    content[22:42] = bytes(20)
    samples, note = decode(content)
    np.testing.assert_array_equal(samples[:, 0], WAVE)
    assert note is None


@pytest.mark.parametrize(
    "make",
    [
        *(lambda kind=kind: saved(kind) for kind in ("WAV", "AIFF", "FLAC", "OGG", "MP3")),
        lambda: saved("OGG", "OPUS"),
        lambda: ID3 + saved("MP3") + b"TAG" + b" " * 125,
        lambda: muxed("webm", "libopus", 48_000, live="1"),
        lambda: muxed("ipod", "aac"),
        lambda: muxed("mp4", "aac", movflags="empty_moov+frag_keyframe"),
        lambda: muxed("ipod", "alac"),
    ],
)
def test_compressed_files_alone_and_joined(decode, make):
    content = make()
    alone, note = decode(content)
    assert note is None
    assert len(WAVE) <= len(alone) < len(WAVE) + 2500
    assert np.correlate(alone[:4000, 0], WAVE[:1900]).max() > 0.8 * np.sum(WAVE[:1900] ** 2)
    joined, note = decode(content * 3)
    np.testing.assert_array_equal(joined, np.tile(alone, (3, 1)))
    assert note.kind == "incomplete"


def test_a_later_part_at_another_rate_keeps_its_duration(decode):
    samples, note = decode(saved("OGG") + saved("OGG", wave=np.stack([WAVE] * 2, 1), rate=8000))
    assert samples.shape == (6 * RATE, 1)
    assert note.kind == "incomplete"


@pytest.mark.parametrize("kind", ["FLAC", "MP3", "OGG"])
def test_sound_after_damage_is_heard(decode, kind):
    wave = hum("long", 20)
    content = bytearray(saved(kind, wave=wave))
    content[len(content) // 2 : len(content) // 2 + 1500] = seeded(0).bytes(1500)
    samples, note = decode(content)
    assert 16 * RATE < len(samples) <= 20.2 * RATE
    assert note


def test_a_stretch_that_the_container_skips_is_noted(decode):
    content = bytearray(muxed("webm", "libopus", 48_000, live="1", cluster_time_limit="300"))
    whole, _ = decode(content)
    content[len(content) // 3 : len(content) // 2] = bytes(len(content) // 2 - len(content) // 3)
    samples, note = decode(content)
    assert 0.4 * len(whole) < len(samples) < 0.8 * len(whole)
    assert note.kind == "incomplete"


@pytest.mark.parametrize(
    ("kind", "codec"),
    [
        ("mpeg", "mp2"),
        ("mpegts", "aac"),
        ("asf", "wmav2"),
        ("matroska", "flac"),
        ("mov", "pcm_s16le"),
        ("avi", "pcm_s16le"),
        ("nut", "pcm_s16le"),
    ],
)
def test_the_containers_of_cameras_and_dictaphones(decode, kind, codec):
    samples, note = decode(muxed(kind, codec))
    assert abs(len(samples) - len(WAVE)) < 2500
    assert note is None


def test_a_part_that_does_not_decode_hides_no_later_one(decode):
    whole = saved("OGG")
    samples, note = decode(whole + whole[:58] + seeded(0).bytes(10_000) + whole)
    assert len(samples) == 2 * len(WAVE)
    assert (note.kind, "10058" in note) == ("incomplete", True)  # the bytes that were lost


def test_blocks_join_up(decode, tmp_path):
    whole, _ = decode(saved("MP3"))
    with open_recording(tmp_path / "sound.wav") as recording:
        np.testing.assert_array_equal(
            np.concatenate([recording.read(999) for _ in range(40)]), whole
        )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (saved("WAV", wave=WAVE[:0]), "no samples"),
        (muxed("ipod", "aac")[:3000], "damaged"),
        (b"not audio at all" * 9, "neither"),
        (b"<!DOCTYPE html><p>404", "neither"),
        (b"ffconcat version 1.0\nfile other.wav\n", "neither"),
        (b"#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.wav\n#EXT-X-ENDLIST\n", "neither"),
        (saved("RAW", "PCM_16"), "no sample rate"),
        (b"\xff\xff" + seeded(0).normal(0, 300, 200_000).astype("<i2").tobytes(), "no sample rate"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_sound_is_refused_by_cause(decode, tmp_path, monkeypatch, content, cause):
    monkeypatch.chdir(write(tmp_path / "other.wav", WAVE).parent)
    with pytest.raises(ClipError, match=cause):
        decode(content)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs the ffmpeg command")
def test_the_advised_command_works(decode, tmp_path):
    with pytest.raises(ClipError) as caught:
        decode(saved("RAW", "PCM_16"))
    advice = re.sub(r".*convert it with: ", "", str(caught.value))
    command = shlex.split(advice.replace("FILE", shlex.quote(str(tmp_path / "sound.wav"))))
    subprocess.run(command, check=True, capture_output=True)
    np.testing.assert_array_equal(soundfile.read(command[-1])[0], WAVE)


def test_the_size_that_is_held_at_once_is_limited(decode, monkeypatch):
    monkeypatch.setattr(audio, "MAX_VALUES", 1000)
    with pytest.raises(ClipError, match="too many to decode"):
        decode(saved("WAV"))


@pytest.mark.filterwarnings("ignore::asdpool.AsdpoolWarning")
@pytest.mark.parametrize("foreseen", [True, False])
def test_a_recording_too_large_for_the_memory_stops_no_other(tmp_path, monkeypatch, foreseen):
    for name, seconds in (("a", 1), ("large", 5), ("z", 1)):
        write(tmp_path / f"data/normal/{name}.wav", hum(name, seconds))
    encode = LogMel.encode
    if foreseen:
        monkeypatch.setattr(recordings, "_SMALL_BYTES", 0)
        monkeypatch.setattr(recordings, "resident", lambda: 0)
        monkeypatch.setattr(recordings, "default_limit", lambda: 500_000)
    else:
        monkeypatch.setattr(
            LogMel, "encode", lambda self, w: encode(self, w) if w.size == RATE else np.ones(2**58)
        )
    done = extract_frames(tmp_path / "data", tmp_path / "cache", skip_bad=True)
    assert done.extracted == 2
    assert "too large for the free memory" in done.skipped["normal/large.wav"]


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
