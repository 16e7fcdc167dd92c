"""Pooling as a step of a scikit-learn pipeline."""

import math
from dataclasses import KW_ONLY, dataclass
from typing import Self

from asdpool.common.estimator import Estimator
from asdpool.pool.engine import pool_frames
from asdpool.pool.inputs import ClipsLike, Floats
from asdpool.pool.operators import Pooling, parse_pooling
from asdpool.pool.preprocessing import Preprocessing, parse_preprocessing


@dataclass(eq=False, repr=False)
class PoolingTransformer(Estimator):
    """Turns clips into a matrix with one row per clip. It learns nothing, and needs no `fit`.

    The parameters are those of `pool_frames`. Bands are concatenated, since the later steps of a
    pipeline expect two axes.
    """

    _transformer = True

    pooling: str | Pooling = "rdp-gem:gamma=9,p=3"
    _: KW_ONLY
    preprocessing: str | Preprocessing = "none"
    band_weights: bool = False

    def fit(self, clips: ClipsLike, y: object = None) -> Self:
        """Check the parameters."""
        parse_pooling(self.pooling)
        parse_preprocessing(self.preprocessing)
        return self

    def transform(self, clips: ClipsLike) -> Floats:
        """The pooled clips, as float32 ``(N, values)``."""
        vectors = pool_frames(
            clips, self.pooling, preprocessing=self.preprocessing, band_weights=self.band_weights
        )
        return vectors.reshape(len(vectors), math.prod(vectors.shape[1:]))

    def fit_transform(self, clips: ClipsLike, y: object = None) -> Floats:
        """The same as `transform`."""
        return self.transform(clips)

    def __sklearn_is_fitted__(self) -> bool:
        return True
