"""Training-free anomalous sound detection: extract embeddings once, score them many times."""

from asdpool.common.errors import AsdpoolError, AsdpoolWarning

__version__ = "0.1.0"
__all__ = ["AsdpoolError", "AsdpoolWarning"]
