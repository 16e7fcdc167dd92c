"""Vectors to anomaly scores, thresholds and metrics. Higher always means more anomalous."""

from asdpool.score.calibration import p_values, threshold
from asdpool.score.estimator import KnnScorer
from asdpool.score.model import Explanation, GridScores, ReferenceModel, score_grid
from asdpool.score.settings import ROBUST, Scoring

__all__ = [
    "ROBUST",
    "Explanation",
    "GridScores",
    "KnnScorer",
    "ReferenceModel",
    "Scoring",
    "p_values",
    "score_grid",
    "threshold",
]
