from .common.errors import AsdpoolError as AsdpoolError
from .common.errors import AsdpoolWarning as AsdpoolWarning
from .common.threads import use_threads as use_threads
from .detector.detector import Detector as Detector
from .evaluation import evaluate_submission as evaluate_submission
from .evaluation import official_metrics as official_metrics
from .experiment.run import run as run
from .experiment.scoring import score_cache as score_cache
from .experiment.study import Study as Study
from .experiment.vectors import pool_cache as pool_cache
from .fetch.job import download as download
from .reproduction.job import reproduce as reproduce
from .search.compare import compare as compare
from .search.sweeping import sweep as sweep
from .watch.watcher import Watcher as Watcher

__version__: str
