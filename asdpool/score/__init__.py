"""Vectors to anomaly scores, thresholds and metrics. Higher always means more anomalous."""

import lazy_loader

from asdpool.score.pickles import register_former_modules

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
register_former_modules()
