"""The public names for ground truth, which is read in `asdpool.data`."""

from asdpool.data.truth.matching import Truth, load_truth

__all__ = ["Truth", "load_truth"]
