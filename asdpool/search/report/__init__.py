"""The tables, plots and pages of `sweep` and `compare`."""
