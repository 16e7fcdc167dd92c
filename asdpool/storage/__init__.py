"""The frame cache: one interface, with Zarr and HDF5 behind it. docs/cache.md gives the format."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
