"""Folders of generated recordings."""

import io
from pathlib import Path

import soundfile

from asdpool.bench.workload import noise, section_names

RATE = 16_000


def write_recordings(folder: Path, count: int, samples: int) -> Path:
    """A DCASE folder in which every clip is the same noise."""
    buffer = io.BytesIO()
    soundfile.write(buffer, noise((samples,)), RATE, format="WAV")
    for split in ("train", "test"):
        (folder / "machine" / split).mkdir(parents=True)
    for name in section_names("machine", count, count // 6):
        (folder / name).write_bytes(buffer.getvalue())
    return folder
