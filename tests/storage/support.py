"""Small caches whose right content follows from each clip's name and fingerprint."""

import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np

from asdpool.common.clips import Entry
from asdpool.storage import Encoded, Provenance, log, open_cache, open_writer

PROVENANCE = Provenance(encoder="test", bands=2, channels=8, settings={"hop": 512})
NAMES = [f"clip{number:02}" for number in range(12)]
ROOT = Path(__file__).resolve().parents[2]


def frames_of(name, fingerprint="v1"):
    random = np.random.default_rng(zlib.crc32(ascii((name, fingerprint)).encode()))
    return random.standard_normal((random.integers(1, 9), 2, 8), dtype=np.float32)


def encoded(names, fingerprint="v1"):
    return [Encoded(name, fingerprint, 16000, 1, frames_of(name, fingerprint)) for name in names]


def entries(names):
    return [Entry(path=name) for name in names]


def fill(location, names=NAMES, *, changed=(), shared=False, per_part=4):
    """Do as an extraction does. Return the clips that had to be committed."""
    wanted = {name: "v2" if name in changed else "v1" for name in names}
    with open_writer(location, PROVENANCE, shared=shared) as writer:
        current = {n for n, clip in writer.stored.items() if clip.fingerprint == wanted.get(n)}
        current -= writer.damaged(current)
        writer.set_listing(entries(names), edition=None)
        due = [name for name in names if name not in current]
        for start in range(0, len(due), per_part):
            part = due[start : start + per_part]
            writer.commit([encoded([name], wanted[name])[0] for name in part])
    return due


def assert_holds(location, names=NAMES, *, changed=()):
    forget()
    with open_cache(location) as cache:
        assert [clip.path for clip in cache.clips] == sorted(names)
        assert not cache.absent
        for name, frames in zip(sorted(names), cache.view(range(len(cache))), strict=True):
            assert np.array_equal(frames, frames_of(name, "v2" if name in changed else "v1"))
        assert cache.verify() == []


def forget():
    """Make this process know no more about any cache than a new process would."""
    log._remembered.clear()


def snapshot(folder):
    files = (file for file in sorted(folder.rglob("*")) if file.is_file() and file.name != "lock")
    return {file: (file.read_bytes(), file.stat().st_mtime_ns) for file in files}


def root_of(path):
    return path if path.suffix == ".zarr" else Path(f"{path}.parts")


def records(path):
    return sorted(file.stem for file in (root_of(path) / "log").glob("0*.json"))


def spare_file(path, name):
    return root_of(path) / "log" / f"{name}.json"


def native_file(path, name):
    return root_of(path) / (f"parts/{name}/zarr.json" if path.suffix == ".zarr" else f"{name}.h5")


def frames_file(path, name):
    """The file with a part's frames, and where in it they start."""
    if path.suffix == ".zarr":
        return path / "parts" / name / "c.0.0.0", 0
    return native_file(path, name), 4096


def flip(file, position, bit=1):
    content = bytearray(file.read_bytes())
    content[position] ^= bit
    file.write_bytes(content)


def start_python(code, *arguments):
    """A child process that has this module's names, and talks through its stdin and stdout."""
    program = f"import os, sys\nfrom tests.storage.support import *\n{code}"
    command = [sys.executable, "-u", "-c", program, *map(str, arguments)]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=ROOT, text=True, stdin=pipe, stdout=pipe, stderr=pipe)


def run_python(code, *arguments):
    child = start_python(code, *arguments)
    output, errors = child.communicate(timeout=300)
    assert (child.returncode, errors) == (0, "")
    return output
