"""Temporal pooling: frames in, one vector per clip out.

Numba is imported when the first clip is pooled, not before.
"""

from asdpool.pool.engine import pool_frames, pool_many, weighted_gem
from asdpool.pool.operators import Parameter, register_operator
from asdpool.pool.preprocessing import Preprocessing, parse_preprocessing
from asdpool.pool.ranges import expand_numbers
from asdpool.pool.spec import Pooling, expand_poolings, parse_pooling
from asdpool.pool.transformer import PoolingTransformer

__all__ = [
    "Parameter",
    "Pooling",
    "PoolingTransformer",
    "Preprocessing",
    "expand_numbers",
    "expand_poolings",
    "parse_pooling",
    "parse_preprocessing",
    "pool_frames",
    "pool_many",
    "register_operator",
    "weighted_gem",
]
