"""Temporal pooling: frames in, one vector per clip out.

Numba is imported when the first clip is pooled, not before.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
