"""The tables and plots of `sweep`."""
