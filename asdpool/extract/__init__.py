"""Filling a cache with the frames of recordings, or with arrays made elsewhere."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
