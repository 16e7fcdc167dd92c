"""The hyperparameter search over caches, and the paper's tables that it ends in."""
