"""The content of the version 1 caches in fixtures/, which are never to be written again.

Each holds one section that can be scored, a clip that was replaced, a clip that was removed and a
supplemental clip that was skipped. The Zarr cache is float32 and the HDF5 cache float16; the
frames are multiples of 1/64, which both hold exactly.
"""

import hashlib
from pathlib import Path

import numpy as np

from asdpool.common.clips import Entry

FIXTURES = Path(__file__).parent / "fixtures"
CACHES = {"float32": FIXTURES / "v1.zarr", "float16": FIXTURES / "v1.h5"}


def _entry(split, domain, label, number, note=""):
    path = f"fan/{split}/section_00_{domain}_{split}_{label}_{number:04}{note}.wav"
    labels = {"split": split, "domain": domain, "label": label, "part": "dev"}
    return Entry(path=path, machine="fan", section="00", **labels)


CLIPS = sorted(
    [
        *(_entry("train", "source", "normal", number) for number in range(8)),
        *(_entry("train", "target", "normal", number, "_ポンプ") for number in range(2)),
        *(
            _entry("test", domain, label, number)
            for domain in ("source", "target")
            for label in ("normal", "anomaly")
            for number in range(2)
        ),
    ],
    key=lambda entry: entry.path,
)
SKIPPED = Entry(
    path="fan/supplemental/caf\udce9.wav", machine="fan", section="00", split="supplemental"
)


def frames_of(entry):
    """Noise in [0, 4) that depends on no random generator; 8 higher in an anomaly."""
    noise = hashlib.shake_128(entry.path.encode()).digest(7 * 8)
    frames = np.frombuffer(noise, np.uint8).reshape(7, 2, 4)[: 4 + noise[0] % 4] / 64
    return (frames + 8 * (entry.label == "anomaly")).astype(np.float32)
