"""Training-free anomalous sound detection: extract embeddings once, score them many times.

The stages are `asdpool.extract`, `asdpool.storage`, `asdpool.pool` and `asdpool.score`. The names
here join them, and each is imported on first use.
"""

from typing import TYPE_CHECKING

from asdpool.common.errors import AsdpoolError, AsdpoolWarning
from asdpool.common.lazy import lazy_exports

if TYPE_CHECKING:
    from asdpool.common.threads import use_threads
    from asdpool.detector.detector import Detector
    from asdpool.evaluation import evaluate_submission
    from asdpool.experiment.run import run
    from asdpool.experiment.scoring import score_cache
    from asdpool.experiment.vectors import pool_cache
    from asdpool.search.sweeping import sweep

__version__ = "0.1.0"
__all__ = [
    "AsdpoolError",
    "AsdpoolWarning",
    "Detector",
    "evaluate_submission",
    "pool_cache",
    "run",
    "score_cache",
    "sweep",
    "use_threads",
]
__getattr__ = lazy_exports(
    __name__,
    {
        "Detector": "detector.detector",
        "evaluate_submission": "evaluation",
        "pool_cache": "experiment.vectors",
        "run": "experiment.run",
        "score_cache": "experiment.scoring",
        "sweep": "search.sweeping",
        "use_threads": "common.threads",
    },
)
