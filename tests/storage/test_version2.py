"""Format version 2: the caches of several layers that every release must open."""

import re
import shutil

import h5py
import numpy as np
import pytest
import zarr

from asdpool.storage import cache_layers, open_cache
from asdpool.storage.location import Address
from asdpool.storage.writer import LayerWriters
from tests.storage import version2
from tests.storage.support import ROOT, root_of


@pytest.mark.parametrize("dtype", version2.CACHES)
def test_every_layer_opens(dtype):
    assert cache_layers(version2.CACHES[dtype]) == version2.LAYERS
    for layer in version2.LAYERS:
        with open_cache(version2.CACHES[dtype], layer=layer) as cache:
            made = cache.provenance
            assert (cache.version, made.layer, made.dtype, cache.verify()) == (2, layer, dtype, [])
            for frames, entry in zip(cache.view(range(len(cache))), version2.CLIPS, strict=True):
                assert np.array_equal(frames, version2.frames_of(entry, layer))


def example(function):
    """A function that one of the manual's examples defines."""
    manual = (ROOT / "docs/formats.md").read_text(encoding="utf-8")
    [code] = re.findall(rf"^def {function}\(.*?\n(?=\n\n|```)", manual, re.S | re.M)
    exec(f"import json\n{code}", names := {})
    return names[function]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("source", version2.CACHES.values(), ids=version2.CACHES)
def test_the_examples_read_a_renamed_fixture(source, tmp_path):
    by_layer, clip_table = example("by_layer"), example("clip_table")
    path = tmp_path / f"renamed{source.suffix}"
    shutil.copytree(root_of(source), root_of(path))
    if source.is_file():
        shutil.copy(source, path)
        made = open_cache(path, layer=0).provenance
        with LayerWriters(Address.of(path, None), made, shared=False, any_layer=True):
            root = h5py.File(path, "r")  # the writer has renamed the links
    else:
        root = zarr.open_group(path, mode="r")
    assert (root.attrs["version"], sorted(by_layer(root))) == (2, version2.LAYERS)
    for layer, group in by_layer(root).items():
        parts = {name: group["parts"][name] for name in group["parts"].keys()}  # noqa: SIM118
        if source.is_file():
            table = clip_table((name, node["record"][:].tobytes()) for name, node in parts.items())
            parts = {name: node.get("frames") for name, node in parts.items()}
        else:
            table = clip_table((name, node.attrs["record"]) for name, node in parts.items())
        for row, entry in zip(table, version2.CLIPS, strict=True):
            assert np.array_equal(parts[row["node"]][row["rows"]], version2.frames_of(entry, layer))


def test_writers_that_add_layers_together_lose_none(tmp_path):
    path = shutil.copytree(version2.CACHES["float32"], tmp_path / "cache.zarr")
    zarr.open_group(path).attrs["note"] = "mine"
    made, address = open_cache(path, layer=0).provenance, Address.of(path, None)
    first, second = (LayerWriters(address, made, shared=True, any_layer=True) for _ in range(2))
    with first, second:
        first[5], second[7]
    attributes = zarr.open_group(path).attrs
    assert (attributes["layers"], attributes["note"]) == ([0, 5, 7, 11], "mine")
