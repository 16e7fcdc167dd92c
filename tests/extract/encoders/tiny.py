"""Tiny checkpoints in the official layouts, for any test that needs a neural encoder."""

import gzip
import hashlib
import io
from dataclasses import replace

import h5py
import numpy as np
import pytest

from asdpool.common.errors import AsdpoolError
from asdpool.encoders.catalog import BUILT_IN
from asdpool.extract import load_encoder
from tests.extract.encoders.standins import Size, standin_tensors, write_standin

NAMES = ("beats", "eat-large", "eat-base", "dasheng", "openl3")
TRANSFORMERS = NAMES[:-1]
WIDTH, DEPTH = 128, 2


def tiny_tensors(name, seed=0):
    return standin_tensors(name, Size(16 if name == "openl3" else WIDTH, DEPTH), seed)


def write_tiny(name, folder, seed=0):
    """The path of a new checkpoint, for ``load_encoder(name, weights=path)``."""
    return write_standin(name, folder, tiny_tensors(name, seed))


def take_for_official(name, file, monkeypatch):
    """Put a tiny checkpoint's width and hash in the catalogue."""
    listed = BUILT_IN[name]
    source = listed.weights
    if source.sha256:
        source = replace(source, sha256=hashlib.sha256(file.read_bytes()).hexdigest())
    if source.git_ids:
        blob = b"blob %d\0" % file.stat().st_size + file.read_bytes()
        source = replace(source, git_ids=(hashlib.sha1(blob).hexdigest(),))
    width = 16 if name == "openl3" else WIDTH
    monkeypatch.setitem(BUILT_IN, name, replace(listed, channels=width, weights=source))


def write_keras(path, layers):
    """A Keras 2 weight file from ``{layer: {weight name: array}}``, packed if named ``*.gz``."""
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        file.attrs["layer_names"] = [name.encode() for name in layers]
        for name, arrays in layers.items():
            group = file.create_group(name)
            group.attrs["weight_names"] = list(arrays)
            for key, array in arrays.items():
                group[key] = array
    content = buffer.getvalue()
    path.write_bytes(gzip.compress(content, 1) if path.suffix == ".gz" else content)
    return path


def noise(samples, clips=1, seed=0):
    """Waves (clips, samples), each at its own level."""
    waves = np.random.default_rng(seed).uniform(-0.5, 0.5, (clips, samples))
    return (waves / 4.0 ** np.arange(clips)[:, None]).astype(np.float32)


def refusal(name, **options):
    """The message with which loading fails, which must be a single line."""
    with pytest.raises(AsdpoolError) as caught:
        load_encoder(name, **options)
    assert "\n" not in str(caught.value)
    return str(caught.value)
