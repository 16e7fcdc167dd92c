"""From scores to the official figures: ground truth, metrics and DCASE submissions."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
