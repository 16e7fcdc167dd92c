"""The benchmark's groups by name, for the command line to list without importing them."""

GROUPS = {
    "pooling": "pooling.in_memory",
    "shapes": "pooling.other_shapes",
    "cache": "pooling.from_cache",
    "scoring": "scoring.dcase_size",
    "scorers": "scorers.many_scorers",
    "startup": "startup.start_up",
    "sweep": "sweeps.whole_sweep",
    "scaling": "sweeps.many_sections",
    "large": "scoring.large",
    "encoders": "extraction.encoders",
    "layers": "extraction.layers",
    "spectra": "extraction.spectra",
    "growth": "extraction.growth",
    "unchanged": "files.nothing_to_extract",
    "fit": "files.fit",
    "watch": "watching.day_and_night",
}
DEFAULT_GROUPS = ("pooling", "shapes", "cache", "scoring", "startup", "sweep")
