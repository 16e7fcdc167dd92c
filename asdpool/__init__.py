"""Training-free anomalous sound detection: extract embeddings once, score them many times.

The stages are `asdpool.extract`, `asdpool.storage`, `asdpool.pool` and `asdpool.score`. The names
here join them, and each is imported on first use.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.1.0"
