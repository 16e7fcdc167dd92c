"""The frame cache: one interface to Zarr and HDF5. docs/formats.md#cache gives the format."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
