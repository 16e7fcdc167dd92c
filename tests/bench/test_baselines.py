import numpy as np
import pytest

from asdpool.bench import baselines
from asdpool.common.errors import AsdpoolError
from asdpool.pool import register_operator
from tests.pool.formulas import assert_close, expected

SPECS = ["mean", "max", "gwrp:r=0", "gwrp:r=0.9", "gem:p=10", "gem:p=2.5", "rdp", "rdp-gem"]
BASELINES = [baselines.numpy_pool, baselines.torch_pool]


@pytest.mark.parametrize("spec", SPECS)
@pytest.mark.parametrize("pool", BASELINES)
def test_baselines_compute_the_formulas(pool, spec, monkeypatch):
    stacked = np.random.default_rng(0).standard_normal((5, 9, 2, 6), dtype=np.float32)
    stacked.flags.writeable = False
    for name in ("NUMPY_BATCH_BYTES", "TORCH_BATCH_BYTES"):
        monkeypatch.setattr(baselines, name, 2 * stacked[0].nbytes)
    ragged = [clip[: 1 + 2 * i] for i, clip in enumerate(stacked)]
    for clips in (stacked, ragged, stacked.astype(np.float16)):
        vectors = pool(clips, spec)
        assert vectors.dtype == np.float32
        for vector, clip in zip(vectors, clips, strict=True):
            assert_close(vector, expected(clip, spec), clip)


@pytest.mark.parametrize("pool", BASELINES)
def test_a_users_operator_has_no_baseline(pool):
    register_operator("first-frame", lambda frames: frames[0])
    with pytest.raises(AsdpoolError, match="no baseline for first-frame"):
        pool(np.ones((1, 2, 3), np.float32), "first-frame")
