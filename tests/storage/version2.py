"""The content of the version 2 caches in layered/, which are never to be written again.

Each began as a cache of layer 2, and had layers 0 and 11 added. The Zarr cache is float32 and the
HDF5 cache float16.
"""

from pathlib import Path

from tests.storage import version1

FIXTURES = Path(__file__).parent / "layered"
CACHES = {"float32": FIXTURES / "v2.zarr", "float16": FIXTURES / "v2.h5"}
CLIPS, LAYERS = version1.CLIPS, [0, 2, 11]


def frames_of(entry, layer):
    return version1.frames_of(entry) + layer
