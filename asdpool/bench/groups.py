"""The benchmark's groups by name, for the command line to list without importing them."""

GROUPS = {
    "pooling": "pooling.in_memory",
    "shapes": "pooling.other_shapes",
    "cache": "pooling.from_cache",
    "scoring": "scoring.dcase_size",
    "scorers": "scorers.many_scorers",
    "startup": "sweeps.start_up",
    "sweep": "sweeps.whole_sweep",
    "trials": "sweeps.trials",
    "large": "scoring.large",
    "extraction": "extraction.extraction",
    "encoders": "extraction.encoders",
}
DEFAULT_GROUPS = ("pooling", "shapes", "cache", "scoring", "startup", "sweep", "trials")
