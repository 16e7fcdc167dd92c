"""Vectors to anomaly scores, thresholds and metrics. Higher always means more anomalous."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
