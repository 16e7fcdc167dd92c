"""From scores to the official figures: ground truth, metrics and DCASE submissions."""

from asdpool.evaluation.evaluate import evaluate_submission
from asdpool.evaluation.rules import Rule, combine_terms, metric_rule, section_terms
from asdpool.evaluation.submissions import submission_files
from asdpool.evaluation.summary import (
    Metrics,
    PartMetrics,
    ScoredSection,
    SectionMetrics,
    summarise,
)
from asdpool.evaluation.truth import Truth, load_truth

__all__ = [
    "Metrics",
    "PartMetrics",
    "Rule",
    "ScoredSection",
    "SectionMetrics",
    "Truth",
    "combine_terms",
    "evaluate_submission",
    "load_truth",
    "metric_rule",
    "section_terms",
    "submission_files",
    "summarise",
]
