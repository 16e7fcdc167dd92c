import gc
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Idle BLAS and OpenMP threads would spin, on cores that other workers need.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
# No test may download from Zenodo or GitHub, even one that forgets to name its stand-in.
os.environ["ASDPOOL_MIRROR"] = str(Path(__file__).with_name("no-mirror"))
# torch, Transformers and Numba make millions of lasting objects. A collection of garbage among them
# takes most of a second, so it is made rare, and the hooks below set those objects aside.
gc.set_threshold(100_000)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """One worker starts by compiling the pooling kernels, and the others find them on disk."""
    items.sort(key=lambda item: not item.nodeid.startswith("tests/pool/"))


def pytest_collection_finish():
    gc.freeze()


def pytest_sessionfinish():
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def shared():
    """Real recordings and reference outputs, which may not be redistributed with the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the reference material is not beside the checkout, in ../shared")
    return folder
