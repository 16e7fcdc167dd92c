"""Thresholds from the references' held-out scores."""
